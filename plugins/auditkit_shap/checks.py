"""SHAP's tests of itself. That sampled values add up holds by construction, so it is not one."""

import numpy as np

from auditkit import wording
from auditkit.attribution.solver import NEGLIGIBLE
from auditkit.plugin import Check, Floats

_STANDARD_ERRORS_ALLOWED = 4.0
_GREATEST_NOISE = 0.5
_GREATEST_ERROR = 1e-3


def exactness_check(name: str, compared: str, error: float) -> Check:
    shown = "less than 0.001%" if error < 1e-5 else f"{error:.3%}"
    return Check(
        name=name,
        passed=error <= _GREATEST_ERROR,
        value=round(error, 5),
        limit=_GREATEST_ERROR,
        message=f"{compared} differ by {shown}. The limit is {_GREATEST_ERROR:.1%}.",
    )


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


def precision_check(noise: float) -> Check:
    return Check(
        name="precision",
        passed=noise <= _GREATEST_NOISE,
        value=noise,
        limit=_GREATEST_NOISE,
        message=f"Sampling noise is {noise:.0%} of the size of the values. "
        f"The limit is {_GREATEST_NOISE:.0%}.",
    )
