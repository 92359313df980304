"""The chapter's picture and tables."""

from collections.abc import Mapping, Sequence

from auditkit.plugin import Bar, Bars, Estimate, Subject, Table
from auditkit_subgroups.gaps import Comparison, judged
from auditkit_subgroups.groups import LEAST_PEOPLE_SHOWN, Grouping
from auditkit_subgroups.measures import Measure
from auditkit_subgroups.proxies import Proxy

_MOST_BARS = 14
_MOST_ROWS = 40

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
    if len(bars) > _MOST_BARS:
        caption += f" Of {len(bars)} groups, these have the most surely high rates."
        kept = sorted(range(len(bars)), key=lambda at: -(bars[at].low or 0))[:_MOST_BARS]
        bars = [bars[at] for at in sorted(kept)]
    return Bars(title="Error rate by group", caption=caption, axis="Error rate", bars=bars)


def group_table(
    subject: Subject,
    grouping: Grouping,
    measures: Mapping[str, Measure],
    gaps: Sequence[Comparison],
    min_people: int,
    number: int,
) -> Table:
    """With a tiny group the whole table goes to the annex: subtraction would reveal it."""
    rows: list[list[Cell]] = []
    enough = judged(grouping, min_people)
    for at, (group, members) in enumerate(zip(grouping.groups, grouping.members(), strict=True)):
        worse = [_short(gap.measure) for gap in gaps if gap.group == group]
        note = f"Gap: {', '.join(worse)}" if worse else "" if enough[at] else "Not judged"
        rows.append(
            [group.value, len(members), *(m.within(members) for m in measures.values()), note]
        )
    personal = bool(grouping.people.min() < LEAST_PEOPLE_SHOWN or len(rows) > _MOST_ROWS)
    positive = subject.task.positive
    caption = (
        "Stated less actual: the model's mean confidence less the share that it gets right."
        if positive is None
        else f"Base rate: the share that truly is “{subject.class_name(positive)}”. Selection "
        "rate: the share that the model decides so. Stated less actual: its mean probability "
        "less the base rate."
    )
    return Table(
        title=f"Results by {' and '.join(map(subject.words.column, grouping.columns))}",
        caption=f"{caption} A rate over fewer than {LEAST_PEOPLE_SHOWN} people is left out.",
        columns=["Group", "Test cases", *(m.label for m in measures.values()), "Note"],
        rows=rows,
        personal=personal,
        export=f"groups_{number}" if personal else None,
        detail=True,
    )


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
