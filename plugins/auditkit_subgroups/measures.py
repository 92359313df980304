"""What is measured in each group, and the widest gap between groups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditkit import stats
from auditkit.grouping import LEAST_PEOPLE_SHOWN, Grouping, count_people
from auditkit.plugin import Estimate, Floats, Indices, Subject

CLASS_RATES = ("false_negative_rate", "false_positive_rate")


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
        return self.name in (*CLASS_RATES, "base_rate", "calibration")

    @property
    def is_two_sided(self) -> bool:
        """Whether a group stands out by a low value as much as by a high one."""
        return self.name in ("selection_rate", "calibration", "bias")

    @property
    def scale(self) -> float:
        return self.spread or 1.0

    def within(
        self, rows: Indices, tail: float = stats.TAIL, least: int = LEAST_PEOPLE_SHOWN
    ) -> Estimate | None:
        """None for fewer than `least` people."""
        rows = rows[self.counted[rows]]
        people = None if self.people is None else pd.factorize(self.people[rows])[0]
        if (len(rows) if people is None else people.max(initial=-1) + 1) < least:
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

    def people_in(self, grouping: Grouping) -> Indices:
        """How many of each group's people it counts."""
        if self.counted.all():
            return grouping.people
        people = None if self.people is None else self.people[self.counted]
        return count_people(grouping.codes[self.counted], people, len(grouping.groups))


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
    if subject.words.refusal is not None:
        is_refused = decisions == subject.classes.index(subject.words.refusal)
        found["refusal_rate"] = ("Refusal rate", is_refused, everyone)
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


def widest_gap(
    measure: Measure, members: list[Indices], ratio: bool = False, pairs: int = 0
) -> Estimate | None:
    """The highest rate less the lowest; or, as a `ratio`, the lowest over the highest.

    Pairs of intervals are combined as Newcombe does. The end nearer to "no gap" is corrected for
    the number of pairs, since noise alone pushes the extremes apart. `pairs` gives that number
    where the members were picked from among more groups.
    """
    if len(members) < 2:
        return None

    def ends(tail: float) -> Floats:
        found = [measure.within(rows, tail, least=1) for rows in members]
        table = np.array([(rate.value, *stats.ends(rate)) for rate in found if rate]).T
        return np.log(table.clip(min=1e-12)) if ratio else table

    value, low, high = ends(stats.TAIL)
    gaps, different = value[:, None] - value, ~np.eye(len(members), dtype=bool)
    most = (gaps + np.hypot((high - value)[:, None], value - low))[different].max()
    _, low, high = ends(stats.TAIL / max(different.sum() / 2, pairs))
    least = max((gaps - np.hypot((value - low)[:, None], high - value))[different].max(), 0)
    if ratio:
        middle, lower, upper = np.exp([-gaps.max(), -most, -least]).round(10)
        return Estimate(value=middle, low=lower, high=upper)
    return Estimate(value=gaps.max(), low=least, high=min(most, 1) if measure.is_rate else most)
