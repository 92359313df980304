"""The chapter's picture and tables."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from auditkit.grouping import LEAST_PEOPLE_SHOWN, Group, Grouping
from auditkit.plugin import Bar, Bars, Estimate, Exhibit, Indices, Result, Subject, Table
from auditkit_subgroups.gaps import Study
from auditkit_subgroups.groups import POOL, is_rare, judged
from auditkit_subgroups.measures import Measure

_MOST_BARS = 14
_MOST_ROWS = 40
_MOST_RARE_VALUES = 200
_BLANKS = "Figures that could reveal the decisions on a few people are blank here; see the annex."

Cell = str | int | float | Estimate | None


def exhibits(study: Study) -> Result:
    shown: list[Exhibit] = [_error_bars(study.columns, study.errors, study.min_people)]
    for number, grouping in enumerate((*study.columns, *study.crossed), 1):
        if len(grouping.groups) > 1:
            shown += _group_tables(study, grouping, number, is_first=len(shown) == 1)
        if len(grouping.columns) == 1:
            shown += _small_group_tables(study, grouping, number)
    return Result(exhibits=shown)


def _error_bars(groupings: Sequence[Grouping], errors: Measure, min_people: int) -> Bars:
    bars = [
        Bar(
            label=group.shown if enough else f"{group.shown} (not judged)",
            **rate.model_dump(),
        )
        for grouping in groupings
        for group, rows, enough in zip(
            grouping.groups, grouping.members(), judged(grouping, min_people), strict=True
        )
        if len(grouping.groups) > 1 and (rate := errors.within(rows))
    ]
    caption = "The share of each group's test cases that the model decides wrongly."
    if not errors.is_rate:
        caption = "How far the model's predictions are from the recorded amounts in each group."
    if len(bars) > _MOST_BARS:
        noun = "error rates" if errors.is_rate else "errors"
        caption += (
            f" The chart has room for {_MOST_BARS} groups, and shows those with the highest {noun} "
            "after allowing for chance."
        )
        kept = sorted(range(len(bars)), key=lambda at: -(bars[at].low or 0))[:_MOST_BARS]
        bars = [bars[at] for at in sorted(kept)]
    axis = f"{errors.label} ({errors.unit})" if errors.unit else errors.label
    return Bars(title=f"{errors.label} by group", caption=caption, axis=axis, bars=bars)


def _group_tables(study: Study, grouping: Grouping, number: int, is_first: bool) -> list[Table]:
    """With a tiny group the whole table goes to the annex: subtraction would reveal it.

    So it does where a group is withheld, and then a single column also gets a copy with blanks.
    """
    is_open = grouping.people.min() >= LEAST_PEOPLE_SHOWN and len(grouping.groups) <= _MOST_ROWS
    blanks = [group in study.withheld for group in grouping.groups]
    listed = list(
        zip(grouping.groups, grouping.members(), judged(grouping, study.min_people), strict=True)
    )
    tables = []
    for topic, (caption, measures) in _topics(study, grouping).items():
        rows = [_row(study, *each, measures) for each in listed]
        title = f"{topic} by {' and '.join(map(study.subject.words.column, grouping.columns))}"
        table = partial(Table, columns=_headings(measures), detail=True)
        secret = [False, False, *(measure.tells_classes for measure in measures), False]
        personal = not is_open or (any(blanks) and any(secret))
        if personal and is_open and len(grouping.columns) == 1:
            blanked = [
                [
                    None if is_blank and hide else cell
                    for cell, hide in zip(row, secret, strict=True)
                ]
                for row, is_blank in zip(rows, blanks, strict=True)
            ]
            tables.append(table(title=title, caption=f"{caption} {_BLANKS}", rows=blanked))
            title += ", in full"
        tables.append(
            table(
                title=title,
                caption=caption if is_first or personal else "",
                rows=rows,
                personal=personal,
                export=f"{topic.lower()}_{number}" if personal else None,
            )
        )
    return tables


def _small_group_tables(study: Study, grouping: Grouping, number: int) -> list[Table]:
    """For the annex: the pools that were tested, and each rare value under its name."""
    [column] = grouping.columns
    listed: dict[Group, Indices] = {}
    if (is_small := ~judged(grouping, study.min_people)).sum() > 1:
        listed[Group((f"{column}={POOL}",), POOL, POOL)] = np.flatnonzero(is_small[grouping.codes])
    if (unhidden := grouping.unhidden) and is_rare(unhidden).sum() <= _MOST_RARE_VALUES:
        members = unhidden.members()
        listed |= {unhidden.groups[at]: members[at] for at in np.flatnonzero(is_rare(unhidden))}
    listed |= {
        gap.group: gap.rows
        for gap in study.material
        if gap.grouping.columns == grouping.columns and (gap.is_nameless or gap.is_code)
    }
    kind = "single values" if grouping.unbanded else "small groups"
    return [
        Table(
            title=f"{topic} by {study.subject.words.column(column)}, for {kind}",
            columns=_headings(measures),
            rows=[_row(study, group, rows, False, measures) for group, rows in listed.items()],
            detail=True,
            personal=True,
            export=f"{topic.lower()}_{number}_small",
        )
        for topic, (_, measures) in _topics(study, grouping).items()
        if listed
    ]


def _headings(measures: Sequence[Measure]) -> list[str]:
    return ["Group", "Cases", *(measure.label for measure in measures), "Note"]


def _row(
    study: Study, group: Group, cases: Indices, is_judged: bool, measures: Sequence[Measure]
) -> list[Cell]:
    names = [measure.name for measure in measures if measure.name != "selection_rate"]
    worse = [
        _short(gap.measure)
        for gap in study.material
        if gap.group.keys == group.keys and gap.measure.name in names
    ]
    note = f"Gap: {', '.join(worse)}" if worse else "" if is_judged else "Not judged"
    return [group.value, len(cases), *(m.within(cases, least=1) for m in measures), note]


def _topics(study: Study, grouping: Grouping) -> dict[str, tuple[str, list[Measure]]]:
    topics = _topics_of_task(study.subject)
    words = study.subject.words
    # With two classes the selection rate says the same, which is enough for intersections.
    if words.refusal and (len(grouping.columns) == 1 or len(study.subject.classes) > 2):
        caption = f"The share that the model decides “{words.class_name(words.refusal)}”."
        topics["Refusals"] = (caption, ["refusal_rate"])
    return {
        topic: (caption, [study.measures[name] for name in names])
        for topic, (caption, names) in topics.items()
    }


def _topics_of_task(subject: Subject) -> dict[str, tuple[str, list[str]]]:
    """Three intervals are as many as fit across a page."""
    if subject.is_regression:
        caption = f"In {subject.unit}. Above zero in the last figure, the model predicts too much."
        return {"Errors": (caption, ["recorded", "mean_error", "bias"])}
    if subject.task.positive is None:
        caption = (
            "Stated less actual: the model's mean confidence less the share that it gets right."
        )
        return {"Errors": (caption, ["error_rate", "calibration"])}
    positive = f"“{subject.class_name(subject.task.positive)}”"
    return {
        "Errors": (
            f"False negatives: the share of the {positive} cases that the model misses. False "
            f"positives: the share of the others that it takes for {positive}.",
            ["error_rate", "false_negative_rate", "false_positive_rate"],
        ),
        "Decisions": (
            f"Base rate: the share that truly is {positive}. Selection rate: the share that the "
            "model decides so. Stated less actual: its mean probability less the base rate.",
            ["base_rate", "selection_rate", "calibration"],
        ),
    }


def _short(measure: Measure) -> str:
    return measure.name.removesuffix("_rate").replace("_", " ") + "s" * measure.is_rate
