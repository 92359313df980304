"""Find the groups that the model serves worse, corrected across all the comparisons."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from auditkit import stats, wording
from auditkit.grouping import Group, Grouping
from auditkit.plugin import Check, Finding, Subject
from auditkit_subgroups.measures import Measure

LEVEL = 0.05
TESTED = (
    "error_rate",
    "false_negative_rate",
    "false_positive_rate",
    "calibration",
    "mean_error",
    "bias",
)
# The plainest question, the error rate of a whole group, gets most of the 5%. Adding columns or
# measures then costs it little power.
_MAIN_SHARE = 0.75
_LEAST_DIFFERENCE, _LARGE_DIFFERENCE, _LEAST_BIAS = 0.02, 0.1, 0.05
_LEAST_SHARE_OF_THE_SPREAD = 0.1
_SHUFFLES, _MOST_ALARMS = 40, 8


@dataclass(frozen=True, eq=False)
class Comparison:
    grouping: Grouping
    group: Group
    measure: Measure
    own: float
    rest: float
    p_value: float

    @property
    def is_main(self) -> bool:
        return self.measure.is_main and len(self.grouping.columns) == 1

    def matters(self, ratio: float) -> bool:
        if not self.measure.is_rate:
            apart, spread = min(abs(self.own), abs(self.own - self.rest)), self.measure.spread
            least = _LEAST_BIAS if spread is None else _LEAST_SHARE_OF_THE_SPREAD * spread
            if self.measure.is_main:
                return apart >= least / 2 and self.own >= ratio * self.rest
            return apart >= least and abs(self.own) > abs(self.rest)
        difference = self.own - self.rest
        in_proportion = difference >= _LEAST_DIFFERENCE and self.own >= ratio * self.rest
        return in_proportion or difference >= _LARGE_DIFFERENCE

    def sentence(self, withheld: Collection[Group]) -> str:
        who = f"For the group “{self.group.shown}”"
        if self.measure.tells_classes and self.group in withheld:
            fault = "the stated probabilities are further off"
            if self.measure.is_rate:
                fault = f"the {self.measure.label.lower()} is higher"
            return f"{who} {fault} than for everyone else, by a margin that the annex gives"
        if self.measure.is_rate:
            return (
                f"{who} the {self.measure.label.lower()} is {_roughly(self.own)}, against "
                f"{_roughly(self.rest)} for everyone else"
            )
        if self.measure.spread is not None:
            own, rest = (wording.number(float(f"{abs(v):.2g}"), 2) for v in (self.own, self.rest))
            if self.measure.is_main:
                return (
                    f"{who} the model is off by about {own} {self.measure.unit} on average, "
                    f"against {rest} for everyone else"
                )
            return (
                f"{who} the predictions are about {own} {self.measure.unit} too "
                f"{'high' if self.own > 0 else 'low'} on average, unlike those for everyone else"
            )
        return (
            f"{who} the stated probabilities are {100 * abs(self.own):.0f} percentage points too "
            f"{'high' if self.own > 0 else 'low'} on average, unlike those for everyone else"
        )


def _roughly(share: float) -> str:
    """Whole percentages: exact ones, beside the tables, could expose a tiny intersection."""
    return "under 1%" if share < 0.005 else "over 99%" if share > 0.995 else f"{share:.0%}"


def judged(grouping: Grouping, min_people: int) -> stats.Flags:
    named = [not group.is_pool for group in grouping.groups]
    enough: stats.Flags = (grouping.people >= min_people) & named
    return enough


def compare(grouping: Grouping, measures: Sequence[Measure], min_people: int) -> list[Comparison]:
    comparisons = []
    for measure in measures:
        found = measure.contrast(grouping.codes, len(grouping.groups))
        comparisons += [
            Comparison(
                grouping, grouping.groups[at], measure, found.own[at], found.rest[at], p_value
            )
            for at in np.flatnonzero(judged(grouping, min_people))
            if not np.isnan(p_value := found.p_values[at])
        ]
    return comparisons


def supported(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Those that stand when the chance of any false alarm among them all is held to 5%."""
    counts = Counter(comparison.is_main for comparison in comparisons)
    shares = {True: _MAIN_SHARE, False: 1 - _MAIN_SHARE}
    weights = np.array([shares[c.is_main] / counts[c.is_main] for c in comparisons])
    corrected = stats.holm(np.array([c.p_value for c in comparisons]), weights)
    return [c for c, p_value in zip(comparisons, corrected, strict=True) if p_value < LEVEL]


def gap_findings(gaps: Sequence[Comparison], withheld: Collection[Group]) -> list[Finding]:
    """One for each column or pair. An intersection counts only where its parents show nothing."""
    whole = {(gap.group.keys[0], gap.measure.name) for gap in gaps if len(gap.group.keys) == 1}
    by_columns: dict[tuple[str, ...], list[Comparison]] = {}
    for gap in gaps:
        keys = gap.group.keys
        if len(keys) == 1 or not any((key, gap.measure.name) in whole for key in keys):
            by_columns.setdefault(gap.grouping.columns, []).append(gap)
    findings = []
    for columns, found in by_columns.items():
        found.sort(key=lambda gap: (not gap.measure.is_main, -abs(gap.own - gap.rest)))
        more = f" ({wording.count(len(found) - 1, 'more gap')} in the tables)" if found[1:] else ""
        findings.append(
            Finding(
                code="subgroups.gap",
                severity="warning",
                message=f"{found[0].sentence(withheld)}{more}.",
                action="Find the cause: too few such training cases, poorer records, or outcomes "
                "that differ in truth. Then correct it, or record why the gap is acceptable.",
                about=[*columns, *sorted({" & ".join(gap.group.keys) for gap in found})],
            )
        )
    return findings


def selection_findings(
    subject: Subject,
    groupings: Sequence[Grouping],
    found: Mapping[str, Measure],
    min_people: int,
    withheld: Collection[Group],
) -> list[Finding]:
    """Information only: any accurate model selects unevenly where the outcomes are uneven."""
    if subject.is_regression or subject.task.positive is None:
        return []
    every = [c for g in groupings for c in compare(g, [found["selection_rate"]], min_people)]
    sure = [c for c in supported(every) if c.own - c.rest >= 0.05]
    if not sure:
        return []
    top = max(sure, key=lambda comparison: comparison.own - comparison.rest)
    base = found["base_rate"].contrast(top.grouping.codes, len(top.grouping.groups))
    at = top.grouping.groups.index(top.group)
    truth = f"; the true shares are {_roughly(base.own[at])} and {_roughly(base.rest[at])}"
    return [
        Finding(
            code="subgroups.selection_differs",
            severity="info",
            message="Selection rates differ: at the widest, the model decides "
            f"“{subject.class_name(subject.task.positive)}” for {_roughly(top.own)} of the group "
            f"“{top.group.shown}” and {_roughly(top.rest)} of everyone else"
            f"{'' if top.group in withheld else truth}.",
            action="Decide whether these differences are justified for the intended use.",
            about=list(dict.fromkeys(comparison.grouping.columns[0] for comparison in sure)),
        )
    ]


def shuffle_check(
    groupings: Sequence[Grouping], errors: Measure, min_people: int, rng: np.random.Generator
) -> Check:
    """Deal the groups out to people at random: the test should then stay quiet."""
    people = np.arange(len(errors.values)) if errors.people is None else errors.people
    _, first, person = np.unique(people, return_index=True, return_inverse=True)
    alarms = 0
    for _ in range(_SHUFFLES):
        donor = rng.permutation(first)[person]
        shuffled = [Grouping(g.columns, g.groups, g.codes[donor], g.people) for g in groupings]
        alarms += bool(supported([c for g in shuffled for c in compare(g, [errors], min_people)]))
    tested = "error rates" if errors.is_rate else "errors"
    return Check(
        name="shuffled_groups",
        passed=alarms <= _MOST_ALARMS,
        message=f"With the groups dealt out at random, the test of {tested} raised an alarm in "
        f"{alarms} of {_SHUFFLES} trials; up to 2 are expected, and {_MOST_ALARMS} allowed.",
        value=alarms,
        limit=_MOST_ALARMS,
    )
