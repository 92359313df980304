"""The `subgroups` method."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from pydantic import Field

from auditkit import stats
from auditkit.grouping import (
    LEAST_PEOPLE_JUDGED,
    LEAST_PEOPLE_SHOWN,
    Grouping,
    by_column,
    read_numbers,
)
from auditkit.plugin import Context, InputError, Method, NotApplicable, Result, Settings
from auditkit_subgroups import findings, gaps
from auditkit_subgroups.codes import compare_codes
from auditkit_subgroups.coverage import examinations
from auditkit_subgroups.exhibits import exhibits
from auditkit_subgroups.gaps import Comparison, Study
from auditkit_subgroups.groups import intersections, small_groups, withheld_groups
from auditkit_subgroups.measures import Measure, amount_measures, measures
from auditkit_subgroups.metrics import MEASURE_OF, widest_gaps
from auditkit_subgroups.proxies import stand_ins
from auditkit_subgroups.sizes import gap_sizes

# Each is a finding of its own, with its own chance of a false alarm.
_QUESTIONS = (gaps.ERRORS, ("refusal_rate",), ("selection_rate",))


class SubgroupSettings(Settings):
    min_people: int = Field(default=LEAST_PEOPLE_JUDGED, ge=LEAST_PEOPLE_SHOWN)
    """A group with fewer people among the test cases can be found worse, but is never cleared."""
    gap_ratio: float = Field(default=1.25, ge=1)
    """How many times everyone else's rate of errors is large enough to warn of."""
    proxy_auc: float = Field(default=0.8, gt=0.5, le=1)
    bands: dict[str, list[float]] = {}
    """Where to cut a numeric column, as in ``{ age = [25, 62] }``. The default is its quartiles.

    An empty list makes each number a group, for codes such as those of sites.
    """
    intersections: bool = True


class Subgroups(Method[SubgroupSettings]):
    name = "subgroups"
    position = 15
    title = "Groups"
    question = "Does the model serve some groups worse, and does any input stand in for a group?"
    tasks = ("classification", "regression")
    settings = SubgroupSettings
    metrics = (
        *(name + suffix for name in (*MEASURE_OF, "proxy_auc") for suffix in ("", ".*")),
        "group.*",
        "excess.*",
    )
    shares = (
        *(f"{name}*" for name, measure in MEASURE_OF.items() if measure.endswith("_rate")),
        "proxy_auc*",
        "group.*_rate.*",
    )
    findings = ("gap", "adverse_impact", "proxy", "direct_input", "selection_differs")
    of_positive = ("false_*", "group.false_*", "excess.false_*", "selection_rate_ratio*")
    scores_decisions = True

    def possible_metrics(self, context: Context[SubgroupSettings]) -> list[str]:
        columns = context.test.groups
        return [
            *(name.replace("*", c) for name in self.metrics[:-2] for c in columns),
            *(name for c in columns for name in (f"proxy_auc.{c}.*", f"group.*.{c}=*")),
            "excess.*",
        ]

    def validate(self, context: Context[SubgroupSettings]) -> None:
        test = context.test
        for column, edges in context.settings.bands.items():
            where = f"methods.subgroups.bands.{column}"
            if column not in test.groups:
                raise InputError(f"{where}: that column is not in [data] groups")
            if np.isnan(read_numbers(pd.Series(test.table[column].unique()))[0]).all():
                raise InputError(f"{where}: that column does not hold numbers")
            if edges != sorted(set(edges)):
                raise InputError(f"{where}: list the edges in rising order")
        if not test.groups:
            raise NotApplicable("No groups were named in [data] groups, so none were compared.")

    def run(self, context: Context[SubgroupSettings]) -> Result:
        study = _study(context)
        rng = context.rng("shuffle")
        own = Result(
            checks=[gaps.shuffle_check(study.columns, study.errors, study.min_people, rng)],
            limits=[
                "A gap does not show its cause, and finding none does not show fairness: a small "
                "group can hide a large gap, and the labels may themselves be biased."
            ],
            procedure=_procedure(study),
        )
        return (
            own
            + findings.error_gaps(study)
            + findings.adverse_impact(study)
            + examinations(study, context.settings.intersections)
            + exhibits(study)
            + widest_gaps(study)
            + stand_ins(context, study)
            + findings.uneven_selection(study)
            + gap_sizes(study)
        )


def _study(context: Context[SubgroupSettings]) -> Study:
    subject, test, settings = context.subject, context.test, context.settings
    least = settings.min_people
    columns = [by_column(subject, c, settings.bands.get(c)) for c in dict.fromkeys(test.groups)]
    crossed = intersections(columns, test.people) if settings.intersections else []
    if subject.is_regression:
        found = amount_measures(subject, context.amounts(test))
    else:
        found = measures(subject, context.outputs(test).probabilities)
    tested = [found[name] for names in _QUESTIONS for name in names if name in found]
    shards: list[tuple[Grouping, stats.Flags | None]] = [(g, None) for g in (*columns, *crossed)]
    shards += [each for grouping in columns for each in small_groups(subject, grouping, least)]
    parts = context.map(partial(_compare, measures=tested, least=least), shards, "Comparing")
    if not (comparisons := [comparison for part in parts for comparison in part]):
        raise NotApplicable(
            "No group has enough people among the test cases to be tested, and "
            f"{LEAST_PEOPLE_SHOWN} others to compare with."
        )
    for numbers in filter(None, (grouping.unbanded for grouping in columns)):
        comparisons += compare_codes(numbers, tested, least)
    clear = [
        comparison
        for names in _QUESTIONS
        for comparison in gaps.supported([c for c in comparisons if c.measure.name in names])
    ]
    errors = next(measure.values for measure in tested if measure.is_main)
    withheld = {g for each in (*columns, *crossed) for g in withheld_groups(subject, each, errors)}
    material = [comparison for comparison in clear if comparison.matters(settings.gap_ratio)]
    return Study(subject, columns, crossed, found, least, withheld, comparisons, clear, material)


def _compare(
    shard: tuple[Grouping, stats.Flags | None], measures: Sequence[Measure], least: int
) -> list[Comparison]:
    return gaps.compare(shard[0], measures, least, only=shard[1])


def _procedure(study: Study) -> dict[str, str]:
    tests = sum(comparison.measure.name in gaps.ERRORS for comparison in study.comparisons)
    procedure = {
        "Comparisons": f"{tests:,}, each of one group against everyone else. The chance of any "
        "false alarm among them is held to 5% (weighted Holm).",
        "Small groups": f"A group of fewer than {study.min_people} people is tested alone, and "
        "together with the other small ones. It can be found to fare worse, but is never cleared.",
        "Rare values": f"A group of fewer than {LEAST_PEOPLE_SHOWN} people is not named. Such "
        "groups are shown together as “rare values”, or with the largest group if still too few.",
    }
    if banded := [
        study.name(grouping)
        for grouping in study.columns
        if any(group.band for group in grouping.groups)
    ]:
        procedure["Cut into ranges at the quartiles"] = ", ".join(banded)
    if any(grouping.unbanded for grouping in study.columns):
        procedure["Single numbers"] = (
            f"A whole number that {LEAST_PEOPLE_SHOWN} people share is also tested alone, in case "
            "it is a code."
        )
    return procedure
