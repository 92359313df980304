"""What the dossier says about the discovered patterns."""

from typing import Any

import numpy as np

from auditkit import wording
from auditkit.plugin import (
    Bar,
    Bars,
    Check,
    Examination,
    Example,
    Gallery,
    Metric,
    Result,
    Shelf,
    Table,
)
from auditkit_tcav.discovery import LEAST_CORRELATION, Discovery, Pattern
from auditkit_tcav.settings import TcavContext

_LEAST_SHARE_FOUND_AGAIN = 0.3
_PATTERNS_SHOWN = 10
_PATTERNS_A_CLASS = 3
_SOUGHT = "Recurring patterns that nobody named"
_COVERS = ["patterns", "pattern_decisions_kept"]


def no_patterns(why: str) -> Result:
    return Result(examined=[Examination(sought=_SOUGHT, covers=_COVERS, extent="none", note=why)])


def report_discovery(context: TcavContext, discovery: Discovery) -> Result:
    subject, patterns = context.subject, discovery.patterns
    sought = len(discovery.factors.parts)
    check = Check(
        name="patterns_recur",
        passed=len(patterns) / sought >= _LEAST_SHARE_FOUND_AGAIN,
        message=f"A separate search in other pictures found {len(patterns)} of {sought} patterns "
        f"again (a correlation of {LEAST_CORRELATION} or more across patches); at least "
        f"{_LEAST_SHARE_FOUND_AGAIN:.0%} must recur. Only those are shown.",
        value=len(patterns) / sought,
        limit=_LEAST_SHARE_FOUND_AGAIN,
    )
    if not check.passed:
        unstable = "A search for unnamed concepts gave no stable result."
        return no_patterns(unstable) + Result(answer=unstable, checks=[check])
    gallery, pictures = _gallery(context, discovery)
    support = patterns[0].support[patterns[0].favours]
    return Result(
        answer=f"A search for unnamed concepts found "
        f"{wording.count(len(patterns), 'recurring pattern')}. Inside the model, the "
        f"strongest adds {wording.number(support.value, 2)} to the log-odds of "
        f"“{subject.class_name(patterns[0].favours)}” in that class's own cases.",
        metrics={
            "patterns": Metric(value=len(patterns), label="Recurring patterns found"),
            "pattern_decisions_kept": Metric(
                **discovery.decisions_kept.model_dump(),
                label="Decisions that the search's patterns alone reproduce",
            ),
        },
        checks=[check],
        examined=[Examination(sought=_SOUGHT, covers=_COVERS, cases=discovery.measured)],
        limits=[
            "A discovered pattern has no name and no test of significance. Someone must look at "
            "its pictures and judge whether it is a sound reason."
        ],
        procedure={
            "Discovery": f"Non-negative factorisation of the patches of layer "
            f"{discovery.layer.name} in {discovery.searched:,} pictures; each pattern then "
            f"taken out of {discovery.measured:,} other pictures, of "
            f"{wording.count(len(discovery.classes), 'class', 'classes')}"
        },
        exhibits=[_bars(context, patterns), gallery, _by_class(context, discovery)],
        pictures=pictures,
    )


def _title(context: TcavContext, number: int, pattern: Pattern) -> str:
    return f"Pattern {number} → {context.subject.class_name(pattern.favours)}"


def _bars(context: TcavContext, patterns: list[Pattern]) -> Bars:
    return Bars(
        title="What each discovered pattern does for a class",
        caption="What the class's own cases lose when the pattern is taken out inside the model. "
        "Each pattern stands with the class that it helps most.",
        axis="Log-odds of the class",
        bars=[
            Bar(label=_title(context, number, p), **p.support[p.favours].model_dump())
            for number, p in enumerate(patterns[:_PATTERNS_SHOWN], 1)
        ],
        detail=bool(context.settings.concepts),
    )


def _gallery(context: TcavContext, discovery: Discovery) -> tuple[Gallery, dict[str, Any]]:
    test, shown = context.test, discovery.patterns[:_PATTERNS_SHOWN]
    rows = sorted({row for pattern in shown for row, _ in pattern.sightings})
    pictures = {
        test.case(row): discovery.layer.network.view(test.inputs.take(np.array([row])))[0]
        for row in rows
    }
    shelves = [
        Shelf(
            title=_title(context, number, pattern),
            examples=[
                Example(case=test.case(row), picture=test.case(row), box=box)
                for row, box in pattern.sightings
            ],
        )
        for number, pattern in enumerate(shown, 1)
    ]
    caption = "The box marks where the pattern is strongest. The model also sees what is around it."
    return Gallery(title="The discovered patterns", caption=caption, shelves=shelves), pictures


def _by_class(context: TcavContext, discovery: Discovery) -> Table:
    numbered = list(enumerate(discovery.patterns, 1))
    return Table(
        title="The patterns that matter most to each class",
        caption="Above zero, the pattern helps the class in its own cases; below, it hinders.",
        columns=["Class", "Pattern", "Log-odds"],
        rows=[
            [context.subject.class_name(position), number, pattern.support[position]]
            for position in discovery.classes
            for number, pattern in sorted(
                numbered, key=lambda pair: -abs(pair[1].support[position].value)
            )[:_PATTERNS_A_CLASS]
        ],
        detail=True,
    )
