"""The chapter's picture and tables."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from auditkit.grouping import LEAST_PEOPLE_SHOWN, Group, Grouping
from auditkit.plugin import Bar, Bars, Estimate, Subject, Table
from auditkit_subgroups.gaps import Comparison, judged
from auditkit_subgroups.measures import Measure
from auditkit_subgroups.proxies import Proxy

_MOST_BARS = 14
_MOST_ROWS = 40
_BLANKS = "Figures that could reveal the decisions on a few people are blank here; see the annex."

Cell = str | int | float | Estimate | None


def error_bars(groupings: Sequence[Grouping], errors: Measure, min_people: int) -> Bars:
    bars = [
        Bar(label=group.shown if enough else f"{group.shown} (not judged)", **rate.model_dump())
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
        noun = "rates" if errors.is_rate else "errors"
        caption += f" Of {len(bars)} groups, these have the most surely high {noun}."
        kept = sorted(range(len(bars)), key=lambda at: -(bars[at].low or 0))[:_MOST_BARS]
        bars = [bars[at] for at in sorted(kept)]
    axis = f"{errors.label} ({errors.unit})" if errors.unit else errors.label
    return Bars(title=f"{errors.label} by group", caption=caption, axis=axis, bars=bars)


def group_tables(
    subject: Subject,
    grouping: Grouping,
    measures: Mapping[str, Measure],
    gaps: Sequence[Comparison],
    min_people: int,
    withheld: Collection[Group],
    number: int,
) -> list[Table]:
    """With a tiny group the whole table goes to the annex: subtraction would reveal it.

    So it does where a group is withheld, and then a single column also gets a copy with blanks.
    """
    is_open = grouping.people.min() >= LEAST_PEOPLE_SHOWN and len(grouping.groups) <= _MOST_ROWS
    has_blanks = any(group in withheld for group in grouping.groups)
    personal = has_blanks or not is_open
    members, enough = grouping.members(), judged(grouping, min_people)
    tables = []
    for topic, (caption, names) in _topics(subject).items():
        rows: list[list[Cell]] = []
        blanked: list[list[Cell]] = []
        for group, cases, is_judged in zip(grouping.groups, members, enough, strict=True):
            worse = [
                _short(g.measure) for g in gaps if g.group == group and g.measure.name in names
            ]
            note = f"Gap: {', '.join(worse)}" if worse else "" if is_judged else "Not judged"
            figures = {name: measures[name].within(cases) for name in names}
            rows.append([group.value, len(cases), *figures.values(), note])
            if group in withheld:
                figures |= {name: None for name in names if measures[name].tells_classes}
            blanked.append([group.value, len(cases), *figures.values(), note])
        title = f"{topic} by {' and '.join(map(subject.words.column, grouping.columns))}"
        columns = ["Group", "Cases", *(measures[name].label for name in names), "Note"]
        table = partial(Table, columns=columns, detail=True)
        if is_open and has_blanks and len(grouping.columns) == 1:
            tables.append(table(title=title, caption=f"{caption} {_BLANKS}", rows=blanked))
            title += ", in full"
        tables.append(
            table(
                title=title,
                caption=caption if number == 1 or personal else "",
                rows=rows,
                personal=personal,
                export=f"{topic.lower()}_{number}" if personal else None,
            )
        )
    return tables


def _topics(subject: Subject) -> dict[str, tuple[str, list[str]]]:
    """Three intervals are as many as fit across a page."""
    small = f"A rate over fewer than {LEAST_PEOPLE_SHOWN} people is left out."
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
            f"positives: the share of the others that it takes for {positive}. {small}",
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


def proxy_table(subject: Subject, proxies: Sequence[Proxy]) -> Table:
    strongest = sorted(proxies, key=lambda proxy: -proxy.auc.value)[:8]
    return Table(
        title="The inputs that say most about a group",
        caption="How well each input alone tells the group from everyone else: an AUC of 0.5 is "
        "guessing, and 1 is certainty.",
        columns=["Input", "Group", "AUC"],
        rows=[[subject.words.column(p.column), p.group.shown, p.auc] for p in strongest],
        detail=True,
    )
