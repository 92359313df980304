"""95% intervals and tests that methods share. Cases of one person count as one draw."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from auditkit.evidence.exhibits import Estimate
from auditkit.subject.arrays import Floats, Indices

Flags = NDArray[np.bool_]

TAIL = 0.025
_HEAVIEST_TAIL = 1.25
_MOST_COUNTS = 500_000


def standard_error(deviations: Floats, people: Indices | None) -> tuple[float, int]:
    """For a mean, from each case's deviation from it. Also returns the degrees of freedom."""
    totals: NDArray[Any] = deviations
    if people is not None:
        totals = np.bincount(np.unique(people, return_inverse=True)[1], weights=deviations)
    freedom = len(totals) - 1
    if freedom < 1:
        return np.inf, 0
    return float(np.sqrt((totals**2).sum() * len(totals) / freedom) / len(deviations)), freedom


def mean(values: Floats, people: Indices | None = None, tail: float = TAIL) -> Estimate:
    """Student's interval. A single person gives none."""
    centre = float(np.mean(values, dtype=np.float64))
    error, freedom = standard_error(values - centre, people)
    if not freedom:
        return Estimate(value=centre)
    reach = special.stdtrit(freedom, 1 - tail) * error
    return Estimate(value=centre, low=centre - reach, high=centre + reach)


def mean_size(
    sizes: Floats, people: Indices | None = None, tail: float = TAIL, worst: float = 0.0
) -> Estimate:
    """For errors and the like, whose mean a few large ones drive.

    The interval allows for one more case as large as the largest, or as `worst`.
    """
    worst, centre = max(sizes.max(), worst), sizes.mean()
    if not worst:
        return Estimate(value=0.0, low=0.0, high=0.0)
    spread = variance((sizes - centre) / worst / len(sizes), people)
    scaled = bounded(min(centre / worst, 1), spread, effective_people(len(sizes), people), tail)
    return Estimate(value=centre, low=(scaled.low or 0) * worst, high=(scaled.high or 0) * worst)


def unseen_extreme(sizes: Floats) -> float:
    """A size that forty such samples would hold once, going by the tail of this one (Hill).

    Under a heavy tail, most samples lack the few huge values that drive the true mean.
    """
    count = int(np.sqrt(len(sizes)))
    tail = np.sort(sizes)[-count - 1 :]
    if count < 2 or tail[0] <= 0:
        return float(sizes.max())
    heaviness = min(np.log(tail[1:] / tail[0]).mean(), _HEAVIEST_TAIL)
    return float(max(tail[0] * (count / TAIL) ** heaviness, tail[-1]))


def share(hits: Flags, people: Indices | None = None, tail: float = TAIL) -> Estimate:
    """The Clopper-Pearson interval, widened where people repeat."""
    rate = float(np.mean(hits))
    size = effective_people(len(hits), people)
    spread = max(variance((hits - rate) / len(hits), people), rate * (1 - rate) / len(hits))
    return bounded(rate, spread * size / (size + 1), size, tail)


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


@dataclass(frozen=True, eq=False)
class Auc:
    value: float
    spread: float
    """DeLong's variance, summed by person (Obuchowski)."""
    size: float
    """One over the most that a typical person of the rarest class can move it."""
    chance_spread: float
    """The most that its variance would be if the scores said nothing about the labels."""
    contributions: Floats
    """Each case's part of the sampling error."""

    def estimate(self, tail: float = TAIL) -> Estimate:
        return bounded(self.value, self.spread, self.size, tail)


def placements(scores: Floats, members: Flags) -> Floats:
    """For each case, the share of the other side that it is rightly ranked against. Ties: half."""
    levels, level = np.unique(scores, return_inverse=True)
    inside = np.bincount(level[members], minlength=len(levels)) / members.sum()
    outside = np.bincount(level[~members], minlength=len(levels)) / (~members).sum()
    beaten, beating = outside.cumsum() - outside / 2, 1 - inside.cumsum() + inside / 2
    placed: Floats = np.where(members, beaten[level], beating[level])
    return placed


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
    contributions /= classes
    return Auc(value, variance(contributions, people), 1 / weight, chance, contributions)


def holm(p_values: Floats, weights: Floats | None = None) -> Floats:
    """P-values corrected for their number. A test of more weight is corrected less."""
    weights = np.ones(len(p_values)) if weights is None else weights
    order = np.argsort(p_values / weights, kind="stable")
    remaining = weights[order][::-1].cumsum()[::-1]
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate((p_values / weights)[order] * remaining)
    return corrected.clip(max=1)


def bands(amounts: Floats, most: int) -> Floats:
    """Edges that cut amounts into up to so many bands of about equal size, none of them empty.

    `numpy.searchsorted` then gives an amount's band. Equal amounts stay together.
    """
    values, counts = np.unique(amounts, return_counts=True)
    aims = np.arange(1, most) * len(amounts) / most
    if len(values) < 2:
        return values[:0]
    edges: Floats = values[np.unique(np.abs(counts.cumsum()[:-1, None] - aims).argmin(axis=0))]
    return edges


def numbers_in(column: pd.Series) -> Floats | None:
    """A column of quantities or dates as floats, NaN where missing. None for categories."""
    if pd.api.types.is_datetime64_any_dtype(column):
        column = (column - column.min()).dt.total_seconds()
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        return None
    numbers: Floats = column.to_numpy(float, na_value=np.nan)
    return numbers


def column_scores(column: pd.Series, labels: Indices, folds: Indices) -> tuple[Floats, Indices]:
    """What one column says about the labels: ``[cells, classes]`` scores, and each case's cell.

    A cell is a category, or a band of numbers, in one fold. Its scores are the shares of the
    classes at that value in the other folds, so a column of ids says nothing.
    """
    numbers = numbers_in(column)
    if numbers is not None and len(known := np.sort(numbers[~np.isnan(numbers)])):
        bands = np.clip(len(known) // 15, 2, 200)
        edges = np.unique(known[np.arange(1, bands) * len(known) // bands])
        # An edge that many cases share, such as zero, is a band of its own.
        common = edges[np.searchsorted(known, edges, "right") - np.searchsorted(known, edges) > 2]
        edges = np.union1d(edges, np.nextafter(common, np.inf))
        values = np.where(np.isnan(numbers), 0, 1 + np.searchsorted(edges, numbers, "right"))
    else:
        values = pd.factorize(column, use_na_sentinel=False)[0]
        # With very many categories and classes, the rarest categories share a cell.
        rank = np.argsort(np.argsort(-np.bincount(values), stable=True))
        values = rank[values].clip(max=_MOST_COUNTS // (int(labels.max()) + 1))
    shape = (folds.max() + 1, values.max() + 1, labels.max() + 1)
    cells = folds * shape[1] + values
    counts = np.bincount(cells * shape[2] + labels, minlength=np.prod(shape)).reshape(shape)
    others = counts.sum(axis=0) - counts + np.bincount(labels) / len(labels)
    return (others / others.sum(axis=2, keepdims=True)).reshape(-1, shape[2]), cells


def column_aucs(column: pd.Series, labels: Indices, folds: Indices) -> Floats:
    """For each class against the rest, the AUC of `column_scores`; 0.5 if it has no cases."""
    scores, cells = column_scores(column, labels, folds)
    inside = np.bincount(cells * scores.shape[1] + labels, minlength=scores.size)
    inside = inside.reshape(scores.shape)
    areas = np.full(scores.shape[1], 0.5)
    totals = inside.sum(axis=1)
    for label in np.flatnonzero(inside.any(axis=0) & (inside.sum(axis=0) < len(labels))):
        level = np.unique(scores[:, label], return_inverse=True)[1]
        members = np.bincount(level, inside[:, label])
        rest = np.bincount(level, totals) - members
        areas[label] = members @ (rest.cumsum() - rest / 2) / (members.sum() * rest.sum())
    return areas


def person_folds(cases: int, people: Indices | None, rng: np.random.Generator) -> Indices:
    """One of five folds for each case, the same for all cases of one person."""
    return (
        rng.permutation(cases) % 5
        if people is None
        else rng.permutation(people.max() + 1)[people] % 5
    )


def tells_labels(values: Floats, labels: Indices) -> bool:
    """Whether one number a case picks out some class of 20 or more, at an AUC beyond 0.75."""
    sizes, ordered = np.bincount(labels), np.sort(values)
    ranks = (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2
    others, judged = len(labels) - sizes, (sizes >= 20) & (sizes < len(labels))
    wins = np.bincount(labels, ranks) - sizes**2 / 2
    return bool((np.abs(wins[judged] / (sizes * others)[judged] - 0.5) > 0.25).any())
