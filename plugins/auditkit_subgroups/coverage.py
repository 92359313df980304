"""Who could be judged, and whom that leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

from auditkit import wording
from auditkit.grouping import LEAST_PEOPLE_SHOWN, Group, Grouping
from auditkit.plugin import Examination, Result
from auditkit_subgroups.gaps import Study
from auditkit_subgroups.groups import comparable, judged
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

    That is of those tested, or of those in training. For a rate by class, the note holds only what
    it adds to that of the error rate.
    """
    column, least = study.name(grouping), study.min_people
    people, is_large = measure.people_in(grouping), comparable(grouping, least)
    is_judged = is_large & (people >= LEAST_PEOPLE_SHOWN)
    is_left_out = ~is_judged & (people > 0)
    left_out = people[is_left_out].sum()
    if (unhidden := grouping.unhidden) and not grouping.groups[-1].is_pool:
        left_out += measure.people_in(unhidden)[unhidden.people < LEAST_PEOPLE_SHOWN].sum()
    is_lone = is_judged.sum() < 2 and is_left_out.any()
    is_partial = is_lone or left_out > _MOST_LEFT_OUT * people.sum()
    untested = _untested_share(grouping, least)

    extent: Extent = "partial" if is_partial or untested > _MOST_LEFT_OUT else "full"
    if not is_large.any():
        note = f"{column} could not be judged: no two of its known groups have {least} people each."
        return Coverage("partial", " ".join([note, *_unknown_and_absent(column, grouping)]))
    notes, rate = [], measure.label.lower()
    if measure.name not in CLASS_RATES:
        notes = [*_too_small(column, grouping, least), *_unknown_and_absent(column, grouping)]
        if untested > _MOST_LEFT_OUT and not is_partial:
            share = f"{untested:.0%}"
            notes.append(f"The groups left out make up {share} of the people in the training data.")
    elif thin := list(compress(grouping.groups, is_left_out & is_large)):
        notes = [f"In {column}, the {rate} of {_listed(thin)} rests on too few cases to judge."]
    elif is_partial and coverage(study, grouping, study.errors).extent == "full":
        notes = [f"In {column}, the {rate} was not judged for over 5% of the people concerned."]
    return Coverage(extent, " ".join(notes))


def _untested_share(grouping: Grouping, least: int) -> float:
    """Of the people in training whose group is known, those whose group the test cannot judge."""
    known = {g.keys: size for g, size in grouping.trained.items() if not g.is_unrecorded}
    tested = (known.get(g.keys, 0) for g in compress(grouping.groups, judged(grouping, least)))
    untested = sum(known.values()) - sum(tested)
    return untested / sum(known.values()) if untested >= LEAST_PEOPLE_SHOWN else 0.0


def _too_small(column: str, grouping: Grouping, least: int) -> list[str]:
    is_small = ~judged(grouping, least) & [not g.is_unrecorded for g in grouping.groups]
    named = [group for group in compress(grouping.groups, is_small) if not group.is_pool]
    who = [_listed(named)] if named else []
    if grouping.unhidden:
        who.append(f"any group of fewer than {LEAST_PEOPLE_SHOWN} people")
    verb = "are" if len(named) + bool(grouping.unhidden) > 1 else "is"
    share = grouping.people[is_small].sum() / grouping.people.sum()
    size = f" ({wording.percent(share)} of the people tested)" if share else ""
    return [f"In {column}, {' and '.join(who)} {verb} too small to judge{size}."] if who else []


def _unknown_and_absent(column: str, grouping: Grouping) -> list[str]:
    notes = []
    if unknown := grouping.people[[group.is_unrecorded for group in grouping.groups]].sum():
        notes.append(
            f"{column} is not recorded for {wording.percent(unknown / grouping.people.sum())} of "
            "the people tested, so they could not be judged with their own group."
        )
    every = grouping.unhidden or grouping
    tested = {group.keys for group in compress(every.groups, every.people)}
    if absent := [
        group
        for group, size in grouping.trained.items()
        if size >= LEAST_PEOPLE_SHOWN and group.keys not in tested and not group.is_unrecorded
    ]:
        notes.append(
            f"In {column}, {_listed(absent)} had training cases but no test cases to judge."
        )
    return notes


def _listed(groups: Sequence[Group]) -> str:
    return listed([group.value for group in groups], "groups")


def listed(names: Sequence[str], plural: str) -> str:
    names = [f"“{name}”" for name in names]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more {plural}"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def examinations(study: Study, crosses: bool) -> Result:
    """One for each column, and another for each rate by class that leaves out further people."""
    uncrossed = (
        "Combinations of two groups were not examined." if not crosses and study.columns[1:] else ""
    )
    measured = [rate for rate in MEASURE_OF.values() if rate in study.measures]
    examined, notes = [], []
    for grouping in study.columns:
        overall = coverage(study, grouping, study.errors)
        parts = {"Gaps between groups": (overall, measured)}
        for measure in (study.measures[rate] for rate in CLASS_RATES if rate in measured):
            found = coverage(study, grouping, measure)
            if found.note and found != overall:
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
        "refusal_rate": ("Adverse impact", "[vocabulary] refusal names the unwelcome decision"),
        "selection_rate": ("Uneven selection", "[model] positive names the class that is selected"),
    }
    return [
        Examination(
            sought=sought,
            covers=_resting_on([rate], [grouping.columns[0] for grouping in study.columns]),
            cases=0,
            extent="none",
            note=f"This is measured only if the audit file's {setting}.",
        )
        for rate, (sought, setting) in settings.items()
        if rate not in study.measures and not study.subject.is_regression
    ]
