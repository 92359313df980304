"""Shapley values of a picture's regions or a text's words."""

from collections.abc import Callable, Sequence

import numpy as np

from auditkit.attribution.solver import Fit, intervals
from auditkit.attribution.tables import Masks
from auditkit.plugin import Check, Floats, Metric
from auditkit_shap.checks import precision_check
from auditkit_shap.leverage import design, reaches
from auditkit_shap.sampled_solver import SOLVER


class ShapleyFitter:
    description = SOLVER

    def fit(
        self, score: Callable[[Masks], Floats], parts: int, runs: int, rng: np.random.Generator
    ) -> Fit:
        plan = design(parts, runs // 2 - 1, rng)
        scores = score(plan.masks)
        values, reach = plan.values(scores), reaches(plan, scores)
        size = float(np.linalg.norm(values))
        errors = float(np.linalg.norm(reach)) / 2  # an interval reaches about two errors
        return Fit(intervals(values, reach), {"noise": errors / size if size > 1e-9 else 0.0})

    def checks(self, fits: Sequence[Fit]) -> list[Check]:
        return [precision_check(float(np.mean([fit.quality["noise"] for fit in fits])))]

    def metrics(self, fits: Sequence[Fit]) -> dict[str, Metric]:
        return {}
