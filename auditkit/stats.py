"""95% intervals that methods share. Cases of one person count as one draw."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from auditkit.evidence.exhibits import Estimate
from auditkit.subject.arrays import Floats, Indices

Flags = NDArray[np.bool_]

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


def share(hits: Flags, people: Indices | None = None) -> Estimate:
    """The Clopper-Pearson interval, widened where people repeat."""
    rate = float(np.mean(hits))
    size = effective_people(len(hits), people)
    spread = max(variance((hits - rate) / len(hits), people), rate * (1 - rate) / len(hits))
    return bounded(rate, spread * size / (size + 1), size)


def weighted_share(hits: Flags, weights: Floats, people: Indices | None = None) -> Estimate:
    """`share`, where some cases count for more than others."""
    weights = weights / weights.sum()
    rate = min(float(weights[hits].sum()), 1.0)
    size = 1 / variance(weights, people)
    spread = max(variance((hits - rate) * weights, people), rate * (1 - rate) * variance(weights))
    return bounded(rate, spread * size / (size + 1), size)


def ends(estimate: Estimate) -> tuple[float, float]:
    """Those of its interval, or the value twice where it has none."""
    if estimate.low is None or estimate.high is None:
        return estimate.value, estimate.value
    return estimate.low, estimate.high


def variance(contributions: Floats, people: Indices | None = None) -> float:
    """Of an estimate whose error is the sum of the cases' `contributions`."""
    totals = contributions if people is None else np.bincount(people, weights=contributions)
    return float(np.square(totals).sum())


def effective_people(cases: int, people: Indices | None = None) -> float:
    """How many equally weighted people the cases are worth (Kish)."""
    return cases if people is None else cases**2 / float(np.square(np.bincount(people)).sum())


def bounded(value: float, spread: float, size: float, tail: float = TAIL) -> Estimate:
    """For an average of `size` draws that lie between 0 and 1, with the variance `spread`.

    Each end allows for one more draw at that extreme, so a perfect score keeps a wide interval.
    This is Gaffke's bound, read from the beta distribution with the same two moments.
    """

    def lower_end(centre: float) -> float:
        first = centre * size / (size + 1)
        second = (centre**2 + spread) * size / (size + 2)
        if second >= first or first < 1e-12:
            return 0.0
        weight = (first - second) / (second - first**2)
        return float(special.betaincinv(first * weight, (1 - first) * weight, tail))

    low, high = lower_end(value), 1 - lower_end(1 - value)
    return Estimate(value=value, low=min(low, value), high=max(high, value))


@dataclass(frozen=True)
class Auc:
    value: float
    spread: float
    """DeLong's variance, summed by person (Obuchowski)."""
    size: float
    """One over the most that a typical person of the rarest class can move it."""
    chance_spread: float
    """The most that its variance would be if the scores said nothing about the labels."""

    def estimate(self, tail: float = TAIL) -> Estimate:
        return bounded(self.value, self.spread, self.size, tail)


def placements(scores: Floats, members: Flags) -> Floats:
    """For each case, the share of the other side that it is rightly ranked against. Ties: half."""
    levels, level = np.unique(scores, return_inverse=True)
    inside = np.bincount(level[members], minlength=len(levels)) / members.sum()
    outside = np.bincount(level[~members], minlength=len(levels)) / (~members).sum()
    beaten, beating = outside.cumsum() - outside / 2, 1 - inside.cumsum() + inside / 2
    return np.where(members, beaten[level], beating[level])


def auc(scores: Floats, labels: Indices | Flags, people: Indices | None = None) -> Auc | None:
    """The area under the ROC curve, or None if only one class has cases.

    `scores` is one number a case, higher for label 1, or ``[cases, classes]``, which gives the
    mean over the classes present of each against the rest.
    """
    present = np.unique(labels).astype(int)
    if len(present) < 2:
        return None
    columns = {1: scores} if scores.ndim == 1 else {label: scores[:, label] for label in present}
    contributions, areas, sizes = np.zeros(len(labels)), [], []
    for label, column in columns.items():
        members = labels == label
        placed, counts = placements(column, members), (members.sum(), (~members).sum())
        areas.append(placed[members].mean())
        contributions += (placed - areas[-1]) / np.where(members, *counts)
        sizes.append(
            [
                effective_people(count, None if people is None else people[side])
                for count, side in zip(counts, (members, ~members), strict=True)
            ]
        )
    inside, outside = 1 / np.array(sizes).T
    classes = len(columns)
    if classes == 1:
        weight, chance = max(inside[0], outside[0]), (inside[0] + outside[0]) / 12
    else:
        weight = (inside + outside.sum() - outside).max() / classes
        chance = (inside + outside).sum() / 12 / (classes * (classes - 1))
    value = float(np.clip(np.mean(areas), 0, 1))
    return Auc(value, variance(contributions / classes, people), 1 / weight, chance)
