"""A linear head under squared error, where leaving a case out has a closed form.

The objective is ``Σ wᵢ·errorᵢ²/2 + l2/2·θ² + damping/2·(θ − θ₀)²``. At its optimum, leaving out a
case with inputs x, error e and leverage h moves the weights by ``H⁻¹x·w·e / (1 − h)``.
"""

from functools import partial

import numpy as np

from auditkit.plugin import Floats, Indices, NotApplicable, Objective, batches
from auditkit_influence import solvers
from auditkit_influence.head.estimator import head_design, layers_before_the_head
from auditkit_influence.head.inverses import invert_in_place
from auditkit_influence.head.optimum import Optimum
from auditkit_influence.settings import InfluenceContext

_MOST_PARAMETERS = 8_000
_REFITS_AT_ONCE = 32
LARGEST_GAP = 0.05
ROUNDING = 1e-3
"""Both are shares of the amounts' standard deviation."""
# Shares of a column's variation. The first only makes collinear columns solvable.
_TRACE_OF_A_PENALTY = 1e-7
_DAMPING_OFF_THE_OPTIMUM = 0.01


class LeastSquares:
    def __init__(self, context: InfluenceContext) -> None:
        head, self._recorded = context.subject.model.head, context.train.labels
        if head is None:
            raise NotApplicable(
                "For an amount it needs least squares, ridge regression, or a network that ends in "
                "a linear layer. Other models give no formula for leaving a training case out."
            )
        if head.weight.size > _MOST_PARAMETERS:
            raise NotApplicable(f"For an amount it takes at most {_MOST_PARAMETERS:,} parameters.")
        self.context, self.design = context, context.shared(head_design)
        self.left_out = layers_before_the_head(context)
        design, cases = self.design, self.design.cases
        unknown = Objective(np.ones(cases), l2=0.0, converges=False)
        objective = head.objective(self._recorded) if head.objective else unknown
        self.seeks_optimum, self._weights = objective.converges, objective.case_weights
        self._start = design.arrange(head.weight, head.bias)[0]

        hessian, sums = design.gram(self._weights), self._sums(self._weights)
        variation = hessian.diagonal() - design.bias * sums**2 / self._weights.sum()
        is_weight = design.arrange(np.ones_like(head.weight), 0.0)[0]
        # A constant column has no variation but rounding.
        varies = variation > 1e-12 * hessian.diagonal()
        scales = np.where(varies, variation, hessian.diagonal().clip(min=1))
        self._l2 = is_weight * (objective.l2 or _TRACE_OF_A_PENALTY * scales)
        self._l2 += (1 - is_weight) * objective.bias_l2
        damping = context.settings.damping
        if damping is None:
            typical = np.mean(variation.clip(min=0)) / cases
            damping = 0.0 if self.seeks_optimum else _DAMPING_OFF_THE_OPTIMUM * typical
        self.l2, self.damping = objective.l2 / cases, float(damping)
        """Both of the mean loss."""
        self._damping = is_weight * self.damping * cases
        hessian[np.diag_indices(design.width)] += self._l2 + self._damping
        self._inverse = invert_in_place(hessian)

        self._optimum = self._start + self._fit(self._start, self._weights[None])[0]
        shards = context.map(
            lambda block: block.quadratic_forms(self._inverse),
            design.blocks,
            "Leaving out each training case",
        )
        leverages = self._weights * np.concatenate(shards)
        room = (1 - leverages).clip(min=1e-12)
        self.left_out_errors: Floats = (self._times(self._optimum) - self._recorded) / room
        """Each training case's error under a fit without it."""
        penalty = is_weight * objective.l2 + (1 - is_weight) * objective.bias_l2
        self.optimum = self._measure(penalty, leverages)

    def _measure(self, penalty: Floats, leverages: Floats) -> Optimum:
        spread, errors = self.context.subject.regression.spread, self._times(self._start)
        errors -= self._recorded
        slope = self._sums(self._weights * errors) + penalty * self._start
        # The floor keeps rounding from counting as unfitted where the fit is perfect.
        own = (self._weights * leverages) @ np.maximum(errors**2, (ROUNDING * spread) ** 2)
        unfitted = float(slope @ self._inverse @ slope / max(own, 1e-300))
        gap = float(np.sqrt(np.mean(self._times(self._optimum - self._start) ** 2))) / spread
        return Optimum(round(unfitted, 6), float(leverages.sum()), round(gap, 6), LARGEST_GAP)

    def features(self, cases: list[str]) -> Floats:
        places = map(self.context.subject.locate, cases)
        each = (self.context.outputs(data).embeddings[[row]] for data, row in places)  # type: ignore[index]
        return np.vstack([self.design.arrange(embedding, 1.0) for embedding in each])

    def effects(self, features: Floats) -> Floats:
        """``[cases, training cases]``: the change in the prediction if that one is left out."""
        return self._times(features @ self._inverse) * self._weights * self.left_out_errors

    def refits(self, cases: Indices) -> Floats:
        """The change in the weights from solving anew, on the data, without each case in turn."""

        def fit(some: Indices) -> Floats:
            weights = np.tile(self._weights, (len(some), 1))
            weights[np.arange(len(some)), some] = 0
            return self._fit(self._optimum, weights)

        return np.concatenate(self.context.map(fit, batches(cases, _REFITS_AT_ONCE), "Refitting"))

    def _fit(self, start: Floats, weights: Floats) -> Floats:
        """For each row of case weights, the step from `start` to the optimum."""
        slopes = self._sums(weights * (self._times(start) - self._recorded))
        slopes += self._l2 * start + self._damping * (start - self._start)
        product = partial(self._product, weights)
        iterations = min(self.context.settings.iterations, 30)
        return solvers.conjugate_gradients(
            product, -slopes, lambda vectors: vectors @ self._inverse, 1e-8, iterations
        )

    def _product(self, weights: Floats, vectors: Floats) -> Floats:
        penalty: Floats = (self._l2 + self._damping) * vectors
        return self._sums(weights * self._times(vectors)) + penalty

    def _times(self, vectors: Floats) -> Floats:
        return np.concatenate([block.times(vectors) for block in self.design.blocks], axis=-1)

    def _sums(self, weights: Floats) -> Floats:
        parts = [block.weighted_sums(weights[..., block.rows]) for block in self.design.blocks]
        total: Floats = np.sum(parts, axis=0)
        return total
