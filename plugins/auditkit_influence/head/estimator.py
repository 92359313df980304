"""Influence on a linear head, and the refits that test it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from auditkit.plugin import (
    LARGEST,
    Floats,
    Indices,
    InputError,
    Matrix,
    NotApplicable,
    Result,
    batches,
)
from auditkit.wording import count
from auditkit_influence import solvers
from auditkit_influence.estimator import Estimator, OwnInfluence
from auditkit_influence.head import refit
from auditkit_influence.head.baseline import find_baseline
from auditkit_influence.head.design import Design
from auditkit_influence.head.inverses import FactoredInverse, FullInverse
from auditkit_influence.head.penalty import settle_penalty
from auditkit_influence.head.problem import Kept, Problem
from auditkit_influence.settings import InfluenceContext, describe_estimator
from auditkit_influence.targets import Targets

_EXACT_BY_DEFAULT_UP_TO = 5200
_EXACT_BY_DEFAULT_UP_TO_PRODUCTS = 1.5e11
_EXACT_UP_TO = 20_000
_NUMBERS_IN_A_BATCH = 1 << 24


def head_design(context: InfluenceContext) -> Design:
    head, features = context.subject.model.head, context.outputs(context.train).embeddings
    if head is None or features is None:
        raise NotApplicable(
            "It needs the inputs of the model's last stage, and they are not numbers."
        )
    for data in context.subject.splits.values():
        values = context.outputs(data).embeddings
        if values is not None and max(float(values.max()), -float(values.min())) > LARGEST:
            raise NotApplicable(f"The {data.split} data holds a number beyond {LARGEST:g}.")
    return Design(features, head.bias is not None)


def layers_before_the_head(context: InfluenceContext) -> str | None:
    head, network = context.subject.model.head, context.subject.model.network
    if head is None or network is None:
        return None
    own = head.weight.size + (0 if head.bias is None else head.bias.size)
    has_more = sum(parameter.numel() for parameter in network.module.parameters()) > own
    return "the layers before the last" if has_more else None


class HeadEstimator(Estimator):
    def __init__(self, context: InfluenceContext) -> None:
        self.context, head, labels = context, context.subject.model.head, context.train.labels
        assert head is not None
        objective = head.objective(labels) if head.objective else None
        self.problem = problem = Problem(head, context.shared(head_design), labels, objective)
        penalty = settle_penalty(problem, objective, context.settings.damping)
        self.name = context.settings.estimator or _default_estimator(problem)
        size = int(problem.active.sum())
        if self.name == "exact" and max(size, problem.design.width) > _EXACT_UP_TO:
            raise InputError(
                f'methods.influence.estimator: "exact" takes at most {_EXACT_UP_TO:,} parameters, '
                f'and this head has {len(problem.start):,}; use "cg"'
            )
        self.inverse = FullInverse(problem) if self.name == "exact" else FactoredInverse(problem)
        self._errors, self._shifts, self._self_influence = self.inverse.leave_out(context.map)
        covered = f"The head {head.layer!r}" if head.layer else "The linear model"
        self.scope = Result(
            procedure={
                "Estimator": describe_estimator(self.name, context.settings),
                "Curvature": "The Hessian of the training objective, at the model's own weights",
                "Parameters covered": f"{covered}, with {count(size, 'free parameter')}",
                "Parameters left out": "All before it, such as earlier layers and preprocessing",
                **penalty.procedure,
            }
        )
        self.left_out = layers_before_the_head(context)
        own, is_recorded = float(self._self_influence.sum()), objective is not None
        baseline = find_baseline(problem, penalty, self.inverse, own, is_recorded)
        self.scope += baseline.scope
        self.optimum, self.refits_are_exact = baseline.optimum, baseline.is_exact
        self.baseline = baseline.change
        """The change in the weights that gives the fit on all cases."""
        self._tilt = refit.slope(problem, self.baseline)
        self._refitted: dict[bytes, Floats] = {}

    def estimate(self, targets: Targets) -> Floats:
        parts = batches(len(targets), self._at_once(copies=8))
        return np.concatenate([self._scores(self._gradients(targets[at])) for at in parts])

    def summed_effects(self, targets: Targets, weights: Floats) -> Floats:
        """``weights @ effects(targets)``, at the cost of one target for each row of weights."""
        problem, sums = self.problem, np.zeros((len(weights), len(self.problem.start)))
        for at in batches(len(targets), max(1, _NUMBERS_IN_A_BATCH // 8 // problem.design.width)):
            pulls = weights[:, None, at] * (targets[at].directions() @ problem.class_basis).T
            sums += (pulls @ self._features(targets[at])).reshape(sums.shape)
        parts = batches(len(sums), self._at_once(copies=8))
        return np.concatenate([self._scores(sums[at] * problem.active) for at in parts])

    def own(self) -> OwnInfluence:
        problem = self.problem
        logits = problem.model_logits + problem.class_basis @ self._shifts
        return OwnInfluence(logits.T, self._self_influence * problem.design.cases)

    def newton_steps(self, removals: Sequence[Indices]) -> Floats:
        """The change in the weights after one Newton step without each set of cases."""
        problem = self.problem

        def step(kept: Kept) -> Floats:
            # From the baseline, as a refit is. A loose fit's own gradient would swamp the group's.
            start = np.tile(self.baseline, (len(kept), 1))
            slopes = refit.steepest(problem, start, problem.evaluate(start, kept)[1] - self._tilt)
            return solvers.conjugate_gradients(
                partial(problem.product, kept=kept),
                -slopes * problem.active,
                self.inverse,
                tolerance=1e-5,
                iterations=self.context.settings.iterations,
            )

        return np.concatenate(self.context.map(step, self._batches(removals), "Leaving out groups"))

    def refits(self, removals: Sequence[Indices]) -> Floats:
        """What leaving out each set of cases really changes in the weights.

        That is a fit without them, less a fit with them by the same solver. It is NaN where the
        fit did not converge.
        """

        problem, baseline, tilt, inverse = self.problem, self.baseline, self._tilt, self.inverse

        def fit(kept: Kept) -> Floats:
            changes, converged = refit.minimise(problem, kept, baseline, tilt, inverse)
            return np.where(converged[:, None], changes - baseline, np.nan)

        new = {key: cases for cases in removals if (key := cases.tobytes()) not in self._refitted}
        parts = self.context.map(fit, self._batches(list(new.values())), "Refitting")
        self._refitted.update(zip(new, (change for part in parts for change in part), strict=True))
        return np.stack([self._refitted[cases.tobytes()] for cases in removals])

    def logits_after(self, changes: Floats, targets: Targets) -> Floats:
        """``[changes, targets, classes]``."""
        problem, weights = self.problem, self.problem.shaped(changes).transpose(0, 2, 1)
        parts = batches(len(targets), max(1, _NUMBERS_IN_A_BATCH // 8 // problem.design.width))
        moves = np.concatenate([self._features(targets[at]) @ weights for at in parts], axis=1)
        return targets.logits + moves @ problem.class_basis.T

    def _at_once(self, copies: int) -> int:
        return int(np.clip(_NUMBERS_IN_A_BATCH // (copies * len(self.problem.start)), 1, 64))

    def _batches(self, removals: Sequence[Indices]) -> list[Kept]:
        kept = np.ones((len(removals), self.problem.design.cases), dtype=bool)
        for cases, removed in zip(kept, removals, strict=True):
            cases[removed] = False
        return [kept[at] for at in batches(len(kept), self._at_once(copies=4 * refit.HISTORY))]

    def _features(self, targets: Targets) -> Floats:
        design = self.problem.design
        features = np.empty((len(targets), design.width))
        for data, at in targets.by_split().items():
            embeddings: Matrix = self.context.outputs(data).embeddings
            features[at] = design.arrange(embeddings[targets.rows[at]], 1.0)
        return features

    def _gradients(self, targets: Targets) -> Floats:
        pulls = targets.directions() @ self.problem.class_basis
        outer = pulls[:, :, None] * self._features(targets)[:, None]
        return outer.reshape(len(targets), -1) * self.problem.active  # type: ignore[no-any-return]

    def _scores(self, gradients: Floats) -> Floats:
        solved = self.problem.shaped(self._solve(gradients))
        return np.hstack(
            [
                np.einsum("mrn,rn->mn", block.times(solved), self._errors[:, block.rows])
                for block in self.problem.design.blocks
            ]
        )

    def _solve(self, wanted: Floats) -> Floats:
        if self.name == "ekfac":
            return self.inverse(wanted)
        product, settings = self.problem.product, self.context.settings
        if self.name == "exact":
            solved = self.inverse(wanted)
        elif self.name == "cg":
            solved = solvers.conjugate_gradients(
                product, wanted, self.inverse, 1e-7, settings.iterations
            )
        else:
            solved = solvers.lissa(
                product, wanted, self.inverse, 1e-4, settings.iterations, settings.lissa_scale
            )
        self.accept_residual(solvers.relative_residual(product, solved, wanted))
        return solved


def _default_estimator(problem: Problem) -> str:
    design = problem.design
    rare_pairs = float((np.diff(design.rare.indptr).astype(np.float64) ** 2).sum())
    # A product of two rare entries costs about as much as 200 in a dense matrix.
    products = (
        design.dense.size * design.dense.shape[1] + 200 * rare_pairs
    ) * problem.free_logits**2
    is_small = max(problem.active.sum(), design.width) <= _EXACT_BY_DEFAULT_UP_TO
    return "exact" if is_small and products <= _EXACT_BY_DEFAULT_UP_TO_PRODUCTS else "cg"
