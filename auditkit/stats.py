"""95% intervals that methods share. Cases of one person count as one draw."""

import numpy as np
from scipy import special

from auditkit.evidence.exhibits import Estimate
from auditkit.subject.arrays import Floats, Indices

TAIL = 0.025


def standard_error(deviations: Floats, people: Indices | None) -> tuple[float, int]:
    """For a mean, from each case's deviation from it. Also returns the degrees of freedom."""
    totals = deviations
    if people is not None:
        totals = np.bincount(np.unique(people, return_inverse=True)[1], weights=deviations)
    freedom = len(totals) - 1
    if freedom < 1:
        return np.inf, 0
    return float(np.sqrt((totals**2).sum() * len(totals) / freedom) / len(deviations)), freedom


def mean(values: Floats, people: Indices | None = None) -> Estimate:
    """Student's interval. A single person gives none."""
    centre = float(np.mean(values, dtype=np.float64))
    error, freedom = standard_error(values - centre, people)
    if not freedom:
        return Estimate(value=centre)
    reach = special.stdtrit(freedom, 1 - TAIL) * error
    return Estimate(value=centre, low=centre - reach, high=centre + reach)


def share(hits: "np.typing.NDArray[np.bool_]", people: Indices | None = None) -> Estimate:
    """The Clopper-Pearson interval, on the effective number of cases (Korn and Graubard)."""
    rate, size = float(np.mean(hits)), float(len(hits))
    if people is not None:
        error, freedom = standard_error(hits - rate, people)
        size = min(size, rate * (1 - rate) / error**2) if 0 < error < np.inf else freedom + 1
    hit, missed = rate * size, (1 - rate) * size
    low = special.betaincinv(hit, missed + 1, TAIL) if hit else 0.0
    high = special.betaincinv(hit + 1, missed, 1 - TAIL) if missed else 1.0
    return Estimate(value=rate, low=low, high=high)
