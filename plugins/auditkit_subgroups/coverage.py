"""Who could be judged, and whom that leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from auditkit import stats, wording
from auditkit.grouping import LEAST_PEOPLE_SHOWN, Grouping
from auditkit.plugin import Examination, Result
from auditkit_subgroups.gaps import Study
from auditkit_subgroups.groups import judged
from auditkit_subgroups.measures import CLASS_RATES, Measure
from auditkit_subgroups.metrics import MEASURE_OF

Extent = Literal["full", "partial"]

_MOST_LEFT_OUT = 0.05
_MOST_NAMED = 3
_FINDING_OF = {"selection_rate": "selection_differs", "refusal_rate": "adverse_impact"}


@dataclass(frozen=True)
class Coverage:
    extent: Extent
    note: str


def coverage(study: Study, grouping: Grouping, measure: Measure) -> Coverage:
    """It is partial if no two groups can be compared, or over 5% of the people are left out.

    For a rate by class, the note holds only what it adds to that of the error rate.
    """
    column, least = study.name(grouping), study.min_people
    people, is_large = measure.people_in(grouping), judged(grouping, least)
    is_judged = is_large & (people >= LEAST_PEOPLE_SHOWN)
    is_left_out = ~is_judged & (people > 0)
    left_out = people[is_left_out].sum()
    if (unhidden := grouping.unhidden) and not grouping.groups[-1].is_pool:
        left_out += measure.people_in(unhidden)[unhidden.people < LEAST_PEOPLE_SHOWN].sum()
    is_lone = is_judged.sum() < 2 and is_left_out.any()
    is_partial = is_large.sum() < 2 or is_lone or left_out > _MOST_LEFT_OUT * people.sum()

    extent: Extent = "partial" if is_partial else "full"
    if is_large.sum() < 2:
        return Coverage(extent, f"{column} could not be judged: no two groups have {least} people.")
    note, rate = "", measure.label.lower()
    if measure.name in CLASS_RATES:
        if (is_thin := is_left_out & is_large).any():
            note = f"In {column}, too few cases to judge the {rate}: {_listed(grouping, is_thin)}."
        elif is_partial:
            note = f"In {column}, small groups hold too many cases to judge the {rate}."
    elif not is_large.all() or unhidden:
        is_named = np.array([not group.is_pool for group in grouping.groups])
        small = _listed(grouping, ~is_large & is_named, ["rare values"] if unhidden else [])
        share = grouping.people[~is_large].sum() / grouping.people.sum()
        size = f" ({wording.percent(share)} of the people)" if share else ""
        note = f"In {column}, too small to judge{size}: {small}."
    return Coverage(extent, note)


def _listed(grouping: Grouping, meant: stats.Flags, others: Sequence[str] = ()) -> str:
    names = [f"“{grouping.groups[at].value}”" for at in np.flatnonzero(meant)]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more groups"]
    return ", ".join([*names, *others])


def examinations(study: Study, crosses: bool) -> Result:
    """One for each column, and another for each rate by class that leaves out further people."""
    uncrossed = "Intersections were not examined." if not crosses and study.columns[1:] else ""
    measured = [rate for rate in MEASURE_OF.values() if rate in study.measures]
    examined, notes = [], []
    for grouping in study.columns:
        overall = coverage(study, grouping, study.errors)
        parts = {"Gaps between groups": (overall, measured)}
        for measure in (study.measures[rate] for rate in CLASS_RATES if rate in measured):
            found = coverage(study, grouping, measure)
            if found != overall and (found.note or found.extent == "partial"):
                parts[f"Gaps in the {measure.label.lower()}"] = (found, [measure.name])
        examined += [
            Examination(
                sought=f"{sought} by {study.name(grouping)}",
                covers=_resting_on(rates, grouping.columns),
                about=list(grouping.columns),
                cases=len(grouping.codes) if found is overall else None,
                extent=found.extent,
                note=f"{found.note} {uncrossed * (found is overall)}".strip(),
            )
            for sought, (found, rates) in parts.items()
        ]
        notes += [found.note for found, _ in parts.values()]
    answer = " ".join(filter(None, [*notes, uncrossed]))
    return Result(answer=answer, examined=[*examined, *_without_a_setting(study)])


def _resting_on(rates: Sequence[str], columns: Sequence[str]) -> list[str]:
    """The findings and metrics that come from these measures in these columns."""
    names = [name for name, rate in MEASURE_OF.items() if rate in rates]
    findings = dict.fromkeys(_FINDING_OF.get(rate, "gap") for rate in rates)
    return [*findings, *names, *(f"{name}.{column}" for name in names for column in columns)]


def _without_a_setting(study: Study) -> list[Examination]:
    """Which decision is unwelcome, or which class is selected, is never guessed."""
    settings = {
        "refusal_rate": ("Adverse impact", "[vocabulary] refusal to the unwelcome class, if any"),
        "selection_rate": ("Uneven selection", "[model] positive to the class that is selected"),
    }
    return [
        Examination(
            sought=sought,
            covers=_resting_on([rate], [grouping.columns[0] for grouping in study.columns]),
            extent="none",
            note=f"{sought} was not looked for: set {setting}.",
        )
        for rate, (sought, setting) in settings.items()
        if rate not in study.measures and not study.subject.is_regression
    ]
