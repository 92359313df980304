"""Influence on a linear head, and the refits that test it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse, special

from auditkit.plugin import Check, Context, Floats, Indices, InputError, Matrix, Metric, batches
from auditkit.wording import count, number
from auditkit_influence import solvers
from auditkit_influence.estimator import (
    Estimator,
    OwnInfluence,
    Scope,
    SolverFailure,
    Targets,
)
from auditkit_influence.head import refit
from auditkit_influence.head.inverses import FactoredInverse, FullInverse
from auditkit_influence.head.penalty import settle_penalty
from auditkit_influence.head.problem import Kept, Problem
from auditkit_influence.settings import ESTIMATOR_NAMES, InfluenceSettings

_EXACT_BY_DEFAULT_UP_TO = 5200
_EXACT_BY_DEFAULT_UP_TO_PRODUCTS = 1.5e11
_EXACT_UP_TO = 20_000
_NUMBERS_IN_A_BATCH = 1 << 24
_LARGEST_GAP = 0.03
_LARGEST_SURPRISE = 0.7


class HeadEstimator(Estimator):
    def __init__(self, context: Context[InfluenceSettings]) -> None:
        self.context, head, train = context, context.subject.model.head, context.train
        assert head is not None
        objective = head.objective(train.labels) if head.objective else None
        self.problem = problem = Problem(
            head, context.outputs(train).embeddings, train.labels, objective
        )
        penalty = settle_penalty(problem, objective, context.settings.damping)
        self.name = context.settings.estimator or _default_estimator(problem)
        size = int(problem.active.sum())
        if self.name == "exact" and size > _EXACT_UP_TO:
            raise InputError(
                f'methods.influence.estimator: "exact" takes at most {_EXACT_UP_TO:,} parameters, '
                f'and this head has {size:,}; use "cg"'
            )
        self.inverse = FullInverse(problem) if self.name == "exact" else FactoredInverse(problem)
        self._errors, self._shifts, self._self_influence = self.inverse.leave_out(context.map)
        self.scope = Scope(
            {
                "Estimator": ESTIMATOR_NAMES[self.name]
                + ("" if context.settings.estimator else "; chosen from the model's size"),
                "Curvature": "The Hessian of the training objective, at the model's own weights",
                "Parameters covered": f"{head.layer or 'The linear model'}: "
                + count(size, "free parameter"),
                **penalty,
            }
        )
        self._baseline = self._find_baseline(objective is not None and objective.converges)
        self._tilt = self._slope(self._baseline)

    def estimate(self, targets: Targets) -> Floats:
        problem, effects = self.problem, np.empty((len(targets), self.problem.design.cases))
        for at in batches(
            len(targets), max(1, min(64, _NUMBERS_IN_A_BATCH // (8 * len(problem.start))))
        ):
            solved = problem.shaped(self._solve(self._gradients(targets[at])))
            for block in problem.design.blocks:
                errors = self._errors[:, block.rows]
                effects[at, block.rows] = np.einsum("mrn,rn->mn", block.times(solved), errors)
        return effects

    def own(self) -> OwnInfluence:
        problem = self.problem
        logits = problem.model_logits + problem.class_basis @ self._shifts
        return OwnInfluence(logits.T, self._self_influence * problem.design.cases)

    def newton_steps(self, removals: Sequence[Indices]) -> Floats:
        """The change in the weights after one Newton step without each set of cases."""
        problem, steps = self.problem, []
        for kept in self._batches(removals):
            steps.append(
                solvers.conjugate_gradients(
                    partial(problem.product, kept=kept),
                    problem.loss_gradients(~kept) * problem.active,
                    self.inverse,
                    tolerance=1e-4,
                    iterations=self.context.settings.iterations,
                )
            )
        return np.concatenate(steps)

    def refits(self, removals: Sequence[Indices]) -> Floats:
        """What leaving out each set of cases really changes in the weights.

        That is a fit without them, less a fit with them by the same solver.
        """

        def fit(kept: Kept) -> Floats:
            changes, converged = refit.minimise(
                self.problem, kept, self._baseline, self._tilt, self.inverse
            )
            if not converged.all():
                raise SolverFailure(
                    "A refit did not converge, so the scores cannot be checked. A model with no "
                    "penalty may have no optimum; a larger damping gives it one."
                )
            return changes - self._baseline

        return np.concatenate(self.context.map(fit, self._batches(removals), "Refitting"))

    def logits_after(self, changes: Floats, targets: Targets) -> Floats:
        """``[changes, targets, classes]``."""
        return targets.logits + self.problem.logit_changes(changes, self._features(targets))

    def _batches(self, removals: Sequence[Indices]) -> list[Kept]:
        kept = np.ones((len(removals), self.problem.design.cases), dtype=bool)
        for cases, removed in zip(kept, removals, strict=True):
            cases[removed] = False
        size = _NUMBERS_IN_A_BATCH // (4 * refit.HISTORY * len(self.problem.start))
        return [kept[at] for at in batches(len(kept), int(np.clip(size, 1, 64)))]

    def _features(self, targets: Targets) -> Matrix:
        outputs = self.context.outputs
        if len(set(targets.data)) == 1:
            return outputs(targets.data[0]).embeddings[targets.rows]
        pairs = zip(targets.data, targets.rows, strict=True)
        rows = [sparse.csr_array(outputs(data).embeddings[[row]]) for data, row in pairs]
        return sparse.vstack(rows, format="csr")

    def _gradients(self, targets: Targets) -> Floats:
        inputs = self.problem.design.arrange(self._features(targets), 1.0)
        outer = (targets.directions() @ self.problem.class_basis)[:, :, None] * inputs[:, None]
        return outer.reshape(len(targets), -1) * self.problem.active  # type: ignore[no-any-return]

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
        self.residual = max(solvers.relative_residual(product, solved, wanted), self.residual or 0)
        return solved

    def _slope(self, change: Floats) -> Floats:
        everyone = np.ones((1, self.problem.design.cases), dtype=bool)
        gradient = self.problem.evaluate(change[None], everyone)[1]
        return refit.steepest(self.problem, change[None], gradient)[0]  # type: ignore[no-any-return]

    def _find_baseline(self, should_be_optimal: bool) -> Floats:
        """Measure how far the model is from the optimum, and choose the fit that refits start from.

        Near the optimum, that is the optimum. Otherwise it is the model as it stands, and the
        gradient that its training left is held constant, which makes the model the optimum.
        """
        problem, scope, unmoved = self.problem, self.scope, np.zeros_like(self.problem.start)
        everyone = np.ones((1, problem.design.cases), dtype=bool)
        [optimum], _ = refit.minimise(problem, everyone, unmoved, unmoved, self.inverse)
        shaped = problem.shaped(optimum[None])[0]
        moved = problem.basis @ np.hstack([block.times(shaped) for block in problem.design.blocks])
        differences = special.softmax(problem.logits + moved, axis=0) - problem.probabilities
        gap = float(np.abs(differences).sum(axis=0).mean() / 2)
        # On cases that a model never saw, gᵀH⁻¹g is at least the sum of their self-influences.
        surprise = float(-self._slope(unmoved) @ optimum / max(self._self_influence.sum(), 1e-300))
        scope.metrics["optimum_gap"] = Metric(
            value=gap, label="Distance from the exact fit (probability)"
        )
        scope.metrics["unfitted_share"] = Metric(value=surprise)
        is_near = gap <= _LARGEST_GAP and surprise <= _LARGEST_SURPRISE
        measured = (
            f"An exact fit to the training data differs from the model by {number(gap, 2)} in "
            "probability on average"
        )
        if should_be_optimal:
            message = (
                f"{measured} (at most {_LARGEST_GAP} is allowed). The model has {number(surprise, 2)} "
                f"times as much left to learn from this data as it would from new data (at most "
                f"{_LARGEST_SURPRISE})."
            )
            if not is_near:
                message += " So it was trained on other data or with case weights, or its training stopped early."
            scope.checks.append(
                Check(
                    name="fitted_to_this_data",
                    passed=is_near,
                    message=message,
                    value=gap,
                    limit=_LARGEST_GAP,
                )
            )
        if is_near:
            scope.procedure["Refits"] = "Exact fits with and without the cases are compared"
            return optimum  # type: ignore[no-any-return]
        scope.procedure["Refits"] = (
            "From the model as it stands, with the gradient that its training left held constant"
        )
        scope.limits.append(
            f"{measured}, and the model is not that fit. Scores and refits show how the model would "
            "respond from where it stands, not what training it afresh would give. They assume that "
            "it was trained on this data."
        )
        return unmoved


def _default_estimator(problem: Problem) -> str:
    design = problem.design
    rare_pairs = float((np.diff(design.rare.indptr).astype(np.float64) ** 2).sum())
    # A product of two rare entries costs about as much as 200 in a dense matrix.
    products = (
        design.dense.size * design.dense.shape[1] + 200 * rare_pairs
    ) * problem.free_logits**2
    is_small = max(problem.active.sum(), design.width) <= _EXACT_BY_DEFAULT_UP_TO
    return "exact" if is_small and products <= _EXACT_BY_DEFAULT_UP_TO_PRODUCTS else "cg"
