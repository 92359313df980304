"""Find the groups that stand out, corrected across all the comparisons."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from auditkit import stats
from auditkit.grouping import LEAST_PEOPLE_SHOWN, Group, Grouping, count_people
from auditkit.plugin import Check, Indices, Subject
from auditkit_subgroups.contrasts import contrast
from auditkit_subgroups.groups import POOL, judged
from auditkit_subgroups.measures import CLASS_RATES, Measure

LEVEL = 0.05
ERRORS = ("error_rate", *CLASS_RATES, "calibration", "mean_error", "bias")
FOUR_FIFTHS = 0.8
# The plainest question, the error rate of a whole group, gets most of the 5%. Adding columns,
# measures or small groups then costs it little power.
_SHARES = {"main": 0.75, "small": 0.1, "other": 0.12, "small intersection": 0.03, "code": 0.05}
_LEAST_DIFFERENCE, _LARGE_DIFFERENCE, _LEAST_BIAS = 0.02, 0.1, 0.05
_LEAST_SHARE_OF_THE_SPREAD = 0.1
_SHUFFLES, _MOST_ALARMS = 40, 8


@dataclass(frozen=True, eq=False)
class Comparison:
    grouping: Grouping
    at: int
    measure: Measure
    own: float
    rest: float
    p_value: float
    sure_excess: float
    standard_error: float
    people: int
    """Those that the measure counts on the smaller side."""
    is_judged: bool
    against: Group | None = None
    """The group that `rest` is of, if it is not everyone else."""
    is_code: bool = False
    """Whether the group is one whole number within a band."""

    @property
    def group(self) -> Group:
        return self.grouping.groups[self.at]

    @property
    def rows(self) -> Indices:
        return np.flatnonzero(self.grouping.codes == self.at)

    @property
    def is_crossed(self) -> bool:
        return len(self.grouping.columns) > 1

    @property
    def is_nameless(self) -> bool:
        """Whether it has so few people that only the annex may say who they are."""
        return bool(self.grouping.people[self.at] < LEAST_PEOPLE_SHOWN)

    @property
    def family(self) -> str:
        if self.is_code:
            return "code"
        if not self.is_judged:
            return "small intersection" if self.is_crossed else "small"
        is_plain = self.measure.is_main or self.measure.name == "refusal_rate"
        return "main" if is_plain and not self.is_crossed else "other"

    def matters(self, ratio: float) -> bool:
        difference = self.own - self.rest
        if self.measure.name == "refusal_rate":
            return 1 - self.own < FOUR_FIFTHS * (1 - self.rest) - 1e-12
        if self.measure.name == "selection_rate":
            return abs(difference) >= _LEAST_BIAS
        if not self.measure.is_rate:
            apart, spread = min(abs(self.own), abs(difference)), self.measure.spread
            least = _LEAST_BIAS if spread is None else _LEAST_SHARE_OF_THE_SPREAD * spread
            if self.measure.is_main:
                return apart >= least / 2 and self.own >= ratio * self.rest
            return apart >= least and abs(self.own) > abs(self.rest)
        in_proportion = difference >= _LEAST_DIFFERENCE and self.own >= ratio * self.rest
        return in_proportion or difference >= _LARGE_DIFFERENCE


@dataclass(frozen=True, eq=False)
class Study:
    """All that was compared, from which each part of the chapter is written."""

    subject: Subject
    columns: Sequence[Grouping]
    crossed: Sequence[Grouping]
    measures: Mapping[str, Measure]
    min_people: int
    withheld: Collection[Group]
    comparisons: Sequence[Comparison]
    clear: Sequence[Comparison]
    """Those that chance does not explain."""
    material: Sequence[Comparison]
    """Those of them that are large enough to report."""

    @property
    def errors(self) -> Measure:
        return next(measure for measure in self.measures.values() if measure.is_main)

    def name(self, grouping: Grouping) -> str:
        """Its columns as readers know them, in quotes."""
        return " and ".join(f"“{self.subject.words.column(c)}”" for c in grouping.columns)

    def is_secret(self, comparison: Comparison) -> bool:
        """Whether its figures could give away the results of a few people."""
        is_blank = comparison.group in self.withheld or comparison.group.value == POOL
        is_blank |= comparison.is_code
        return comparison.is_nameless or (comparison.measure.tells_classes and is_blank)


def compare(
    grouping: Grouping,
    measures: Sequence[Measure],
    min_people: int,
    only: stats.Flags | None = None,
) -> list[Comparison]:
    """`only` picks out small groups from a grouping that was made to test them."""
    comparisons, enough = [], judged(grouping, min_people) & (only is None)
    for measure in measures:
        people = measure.people_in(grouping)
        is_thin = people < LEAST_PEOPLE_SHOWN
        best, choices = None, 1
        if measure.name == "refusal_rate" and len(grouping.columns) == 1 and enough.any():
            best, choices = _least_refused(measure, grouping, enough), max(enough.sum() - 1, 1)
        is_small = is_thin | (grouping.people < min_people)
        found = contrast(measure, grouping.codes, people, is_small, best)
        comparisons += [
            Comparison(
                grouping,
                int(at),
                measure,
                found.own[at],
                found.rest[at],
                found.p_values[at] * choices,
                found.sure_excess[at],
                found.standard_errors[at],
                int(min(people[at], people.sum() - people[at])),
                is_judged=bool(enough[at] and not is_thin[at]),
                against=None if best is None else grouping.groups[best],
            )
            for at in np.flatnonzero(~np.isnan(found.p_values) & (True if only is None else only))
        ]
    return comparisons


def _least_refused(refusals: Measure, grouping: Grouping, enough: stats.Flags) -> int:
    """The four-fifths rule sets each group against the one that is treated best."""
    rates = np.bincount(grouping.codes, refusals.values) / np.bincount(grouping.codes)
    return int(np.lexsort((-grouping.people, rates, ~enough))[0])


def supported(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Those that stand when the chance of any false alarm among them all is held to 5%."""
    counts = Counter(comparison.family for comparison in comparisons)
    weights = np.array([_SHARES[c.family] / counts[c.family] for c in comparisons])
    corrected = stats.holm(np.array([c.p_value for c in comparisons]), weights)
    return [c for c, p_value in zip(comparisons, corrected, strict=True) if p_value < LEVEL]


def shuffle_check(
    groupings: Sequence[Grouping], errors: Measure, min_people: int, rng: np.random.Generator
) -> Check:
    """Deal the groups out to people at random: the test should then stay quiet.

    People and groups are put in order by their results, so neither rows nor names play a part.
    """
    people = np.arange(len(errors.values)) if errors.people is None else errors.people
    person = _ranks(np.unique(people, return_inverse=True)[1], errors)
    decks = []
    for grouping in groupings:
        rank, deck = _ranks(grouping.codes, errors), np.zeros(person.max() + 1, np.int64)
        np.maximum.at(deck, person, rank)
        code = np.zeros(len(grouping.groups), np.int64)
        code[rank] = grouping.codes
        decks.append(code[np.sort(deck)])
    alarms = 0
    for _ in range(_SHUFFLES):
        comparisons = []
        for grouping, deck in zip(groupings, decks, strict=True):
            sizes = count_people(deck, None, len(grouping.groups))
            dealt = Grouping(
                grouping.columns, grouping.groups, rng.permutation(deck)[person], sizes
            )
            comparisons += compare(dealt, [errors], min_people)
        alarms += bool(supported(comparisons))
    tested = "error rates" if errors.is_rate else "errors"
    return Check(
        name="shuffled_groups",
        passed=alarms <= _MOST_ALARMS,
        message=f"With people put into groups at random, the test of {tested} raised a false alarm "
        f"in {alarms} of {_SHUFFLES} trials. Up to 2 are expected, and {_MOST_ALARMS} allowed.",
        value=alarms,
        limit=_MOST_ALARMS,
    )


def _ranks(codes: Indices, errors: Measure) -> Indices:
    """Each case's code, numbered anew by the count and the total error of the cases with it."""
    order = np.lexsort((np.bincount(codes, errors.values), np.bincount(codes)))
    return np.argsort(order)[codes]
