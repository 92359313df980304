"""Shapley values of a picture's regions or a text's words."""

from collections.abc import Callable, Sequence

import numpy as np

from auditkit.attribution.draws import Draw
from auditkit.attribution.solver import Fit, intervals
from auditkit.attribution.tables import Masks
from auditkit.plugin import Check, Floats, Metric
from auditkit_shap.checks import precision_check
from auditkit_shap.leverage import design_on, enumeration, reaches
from auditkit_shap.sampled_solver import SOLVER

_SAFE_NOISE = 0.42


class ShapleyFitter:
    description = SOLVER

    def fit(self, score: Callable[[Masks], Floats], drawn: Draw) -> Fit:
        plan = enumeration(drawn.parts) if drawn.is_exhaustive else design_on(drawn.coalitions)
        scores = score(plan.masks)
        values, reach = plan.values(scores), reaches(plan, scores)
        size = float(np.linalg.norm(values))
        errors = float(np.linalg.norm(reach)) / 2  # an interval reaches about two errors
        return Fit(intervals(values, reach), {"noise": errors / size if size > 1e-9 else 0.0})

    def checks(self, fits: Sequence[Fit]) -> list[Check]:
        return [precision_check(_noise(fits))]

    def shortfall(self, fits: Sequence[Fit]) -> float:
        return max((_noise(fits) / _SAFE_NOISE) ** 2, 1.0)

    def metrics(self, fits: Sequence[Fit]) -> dict[str, Metric]:
        return {}


def _noise(fits: Sequence[Fit]) -> float:
    return sum(fit.quality["noise"] for fit in fits) / max(len(fits), 1)
