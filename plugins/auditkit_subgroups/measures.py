"""What is measured in each group, and how one group is tested against everyone else."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from auditkit import stats
from auditkit.grouping import LEAST_PEOPLE_SHOWN, count_people
from auditkit.plugin import Estimate, Floats, Indices, Subject


@dataclass(frozen=True, eq=False)
class Contrast:
    """For each group: its mean, everyone else's, and the chance of such a gap by luck."""

    own: Floats
    rest: Floats
    p_values: Floats
    """NaN where either side has too few people to be tested."""


@dataclass(frozen=True, eq=False)
class Measure:
    """The mean of `values` over the cases that are `counted`. A rate, if they are true or false."""

    name: str
    label: str
    values: Floats | stats.Flags
    counted: stats.Flags
    people: Indices | None
    spread: float | None = None
    """For amounts: the yardstick for a gap."""
    unit: str = ""

    @property
    def is_rate(self) -> bool:
        return bool(self.values.dtype == bool)

    @property
    def is_main(self) -> bool:
        """Whether it answers the plainest question: how wrong is the model here?"""
        return self.name in ("error_rate", "mean_error")

    @property
    def tells_classes(self) -> bool:
        """Whether it shows how a group's errors divide between the true classes."""
        return not self.is_main and self.name != "selection_rate"

    def within(self, rows: Indices, tail: float = stats.TAIL) -> Estimate | None:
        rows = rows[self.counted[rows]]
        people = None if self.people is None else pd.factorize(self.people[rows])[0]
        if (len(rows) if people is None else people.max(initial=-1) + 1) < LEAST_PEOPLE_SHOWN:
            return None
        if self.is_rate:
            return stats.share(self.values[rows].astype(bool), people, tail)
        if self.spread is not None:
            mean = stats.mean_size if self.is_main else stats.mean
            return mean(self.values[rows].astype(float), people, tail)
        # A difference of two probabilities lies between -1 and 1.
        halved = (self.values[rows] + 1.0) / 2
        spread = stats.variance((halved - halved.mean()) / len(rows), people)
        scaled = stats.bounded(halved.mean(), spread, stats.effective_people(len(rows), people))
        return Estimate(**{end: 2 * value - 1 for end, value in scaled.model_dump().items()})

    def contrast(self, codes: Indices, groups: int) -> Contrast:
        """Rates: Fisher's mid-p for "higher in the group". Otherwise a two-sided z-test."""
        codes, values = codes[self.counted], self.values[self.counted].astype(float)
        people = None if self.people is None else self.people[self.counted]
        inside = np.bincount(codes, minlength=groups)
        outside, sums = len(codes) - inside, np.bincount(codes, values, groups)
        own = sums / np.maximum(inside, 1)
        rest = (values.sum() - sums) / np.maximum(outside, 1)
        sizes, p_values = count_people(codes, people, groups), np.full(groups, np.nan)
        tested = np.minimum(sizes, sizes.sum() - sizes) >= LEAST_PEOPLE_SHOWN
        if not tested.any():
            return Contrast(own, rest, p_values)
        residuals = values - values.mean()
        alone = _gap_variance(residuals, codes, None, groups)
        together = alone if people is None else _gap_variance(residuals, codes, people, groups)
        inflation = np.maximum(together / np.maximum(alone, 1e-300), 1)[tested]
        if self.is_rate:
            counts = np.array([sums, inside, values.sum() - sums, outside])[:, tested]
            tables = np.rint(counts / inflation).astype(int).T
            p_values[tested] = [fisher_mid_p(*table) for table in tables]
        else:
            pooled = residuals.var() * (1 / inside[tested] + 1 / outside[tested])
            spread = np.maximum(pooled * inflation, together[tested]).clip(min=1e-300)
            p_values[tested] = 2 * special.ndtr(-np.abs(own - rest)[tested] / np.sqrt(spread))
        return Contrast(own, rest, p_values)


def fisher_mid_p(hits: int, size: int, other_hits: int, other_size: int) -> float:
    """The chance of more hits, and half that of as many. SciPy's takes 0.3 s to import."""
    total = hits + other_hits
    possible = np.arange(max(total - other_size, 0), min(total, size) + 1)
    cells = [possible, size - possible, total - possible, other_size - total + possible]
    chances = special.softmax(-special.gammaln(np.add(cells, 1)).sum(axis=0))
    return float(chances @ np.heaviside(possible - hits, 0.5))


def _gap_variance(residuals: Floats, codes: Indices, people: Indices | None, groups: int) -> Floats:
    """Of each group's mean less everyone else's, with residuals summed by person."""
    in_group, in_all = residuals, residuals
    if people is not None:
        pair = pd.factorize(people.astype(np.int64) * groups + codes)[0]
        in_group = np.bincount(pair, residuals)[pair].astype(float)
        in_all = np.bincount(people, residuals)[people].astype(float)
    inside = np.bincount(codes, minlength=groups)
    against = 1 / np.maximum(len(codes) - inside, 1)
    both = 1 / np.maximum(inside, 1) + against
    spread: Floats = (
        both**2 * np.bincount(codes, residuals * in_group, groups)
        - 2 * both * against * np.bincount(codes, residuals * in_all, groups)
        + against**2 * (residuals @ in_all)
    )
    return spread


def measures(subject: Subject, probabilities: Floats) -> dict[str, Measure]:
    test, positive = subject.test, subject.task.positive
    decisions, everyone = subject.task.decide(probabilities), np.ones(len(test), bool)
    found: dict[str, tuple[str, Floats | stats.Flags, stats.Flags]]
    found = {"error_rate": ("Error rate", decisions != test.labels, everyone)}
    if positive is None:
        excess = probabilities.max(axis=1) - (decisions == test.labels)
    else:
        is_so, said_so = test.labels == positive, decisions == positive
        excess = probabilities[:, positive] - is_so
        found |= {
            "base_rate": ("Base rate", is_so, everyone),
            "selection_rate": ("Selection rate", said_so, everyone),
            "false_negative_rate": ("False negative rate", ~said_so, is_so),
            "false_positive_rate": ("False positive rate", said_so, ~is_so),
        }
    found["calibration"] = ("Stated less actual", excess, everyone)
    return {name: Measure(name, *parts, test.people) for name, parts in found.items()}


def amount_measures(subject: Subject, predicted: Floats) -> dict[str, Measure]:
    test, spread = subject.test, subject.regression.spread
    found = {
        "mean_error": ("Mean absolute error", np.abs(predicted - test.labels)),
        "recorded": ("Mean recorded", test.labels),
        "bias": ("Predicted less recorded", predicted - test.labels),
    }
    everyone = np.ones(len(test), bool)
    return {
        name: Measure(name, *parts, everyone, test.people, spread, subject.unit)
        for name, parts in found.items()
    }


def widest_gap(measure: Measure, members: list[Indices], ratio: bool = False) -> Estimate | None:
    """The highest rate less the lowest; or, as a `ratio`, the lowest over the highest.

    Pairs of intervals are combined as Newcombe does. The end nearer to "no gap" is corrected for
    the number of pairs, since noise alone pushes the extremes apart.
    """
    members = [rows for rows in members if measure.within(rows)]
    if len(members) < 2:
        return None

    def ends(tail: float) -> Floats:
        found = [measure.within(rows, tail) for rows in members]
        table = np.array([(rate.value, rate.low, rate.high) for rate in found if rate]).T
        return np.log(table.clip(min=1e-12)) if ratio else table

    value, low, high = ends(stats.TAIL)
    gaps, different = value[:, None] - value, ~np.eye(len(members), dtype=bool)
    most = (gaps + np.hypot((high - value)[:, None], value - low))[different].max()
    _, low, high = ends(2 * stats.TAIL / different.sum())
    least = max((gaps - np.hypot((value - low)[:, None], high - value))[different].max(), 0)
    if ratio:
        middle, lower, upper = np.exp([-gaps.max(), -most, -least]).round(10)
        return Estimate(value=middle, low=lower, high=upper)
    return Estimate(value=gaps.max(), low=least, high=min(most, 1) if measure.is_rate else most)
