"""What each way of finding Shapley values returns, and the checks that they share."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from auditkit import wording
from auditkit.attribution.scores import Contrast
from auditkit.plugin import Check, Dataset, Estimate, Floats

NEGLIGIBLE = 1e-5
"""Relative to a case's largest value. Below it lies the model's rounding, which has no sign."""
ZERO = Estimate(value=0.0, low=0.0, high=0.0)
_STANDARD_ERRORS_ALLOWED = 4.0


@dataclass(frozen=True, eq=False)
class Values:
    """One estimate a column: a case's Shapley values, or their mean size over cases."""

    estimates: list[Estimate]
    unit: str
    checks: list[Check]
    procedure: dict[str, str]


class Solver(Protocol):
    def summary(self) -> Values: ...

    def decision(self, data: Dataset, row: int, contrast: Contrast) -> Values: ...


def without_rounding(values: Floats) -> Floats:
    """Zero what is negligible beside the largest value along the last axis."""
    floor = NEGLIGIBLE * np.abs(values).max(axis=-1, keepdims=True) + 1e-12
    return np.where(np.abs(values) > floor, values, 0.0)


def agreement_check(ours: Floats, walked: Floats) -> Check:
    """Compare ``[cases, rows, columns]`` values with those of an independent calculation."""
    differences = ours - walked
    noise = differences.var(axis=1, ddof=1).mean() / ours.shape[1]
    rounding = (10 * NEGLIGIBLE * (1 + np.abs(ours).max())) ** 2
    distance = float(np.sqrt(np.square(differences.mean(axis=1)).mean() / (noise + rounding)))
    return Check(
        name="agreement",
        passed=distance <= _STANDARD_ERRORS_ALLOWED,
        value=distance,
        limit=_STANDARD_ERRORS_ALLOWED,
        message="A second calculation, which adds the columns one at a time in random orders, "
        f"differs by {distance:.1f} times what sampling and rounding explain. "
        f"The limit is {wording.number(_STANDARD_ERRORS_ALLOWED, 1)}.",
    )
