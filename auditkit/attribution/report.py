"""Attributions as metrics, reasons and exhibits."""

from collections.abc import Sequence

import numpy as np

from auditkit import wording
from auditkit.attribution.scores import Contrast
from auditkit.errors import NotApplicable
from auditkit.evidence.annex import Reason
from auditkit.evidence.exhibits import Bar, Bars, Estimate, Exhibit, Table
from auditkit.evidence.records import Metric
from auditkit.subject.data import Dataset
from auditkit.subject.subject import Subject

LEAST_CASES = 10
_BARS = 12
_LABELLED_METRICS = 3


def require_enough_cases(data: Dataset) -> None:
    if len(data) < LEAST_CASES:
        raise NotApplicable(
            f"It needs at least {LEAST_CASES} test cases: a summary of fewer would give them away."
        )


def series(names: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def is_positive(effect: Estimate) -> bool:
    return (effect.value if effect.low is None else effect.low) > 0


def by_column(columns: Sequence[str], sizes: Sequence[Estimate]) -> dict[str, Estimate]:
    """A size is never below zero, whatever its interval says."""
    return {
        column: size.model_copy(update={"low": size.low and max(size.low, 0.0)})
        for column, size in zip(columns, sizes, strict=True)
    }


def ranked(importance: dict[str, Estimate]) -> list[str]:
    return sorted(importance, key=lambda column: -importance[column].value)


def importance_answer(subject: Subject, importance: dict[str, Estimate]) -> str:
    top = [column for column in ranked(importance)[:3] if is_positive(importance[column])]
    if not top:
        return "No column was shown to move the model's decisions on the cases examined."
    share = sum(importance[c].value for c in top) / sum(e.value for e in importance.values())
    return (
        f"The model leans most on {series([subject.words.column(c) for c in top])}, "
        f"which {'carry' if len(top) > 1 else 'carries'} {share:.0%} of the measured effect of its "
        f"{wording.count(len(importance), 'column')}."
    )


def importance_metrics(
    subject: Subject, importance: dict[str, Estimate], unit: str
) -> dict[str, Metric]:
    return {
        f"importance.{column}": Metric(
            **importance[column].model_dump(),
            label=f"Mean effect of {subject.words.column(column)} ({unit})"
            if place < _LABELLED_METRICS
            else None,
        )
        for place, column in enumerate(ranked(importance))
    }


def importance_exhibits(
    subject: Subject, importance: dict[str, Estimate], unit: str
) -> list[Exhibit]:
    named = [(subject.words.column(c), importance[c]) for c in ranked(importance)]
    axis = f"Mean size of effect ({unit})"
    exhibits: list[Exhibit] = [
        Bars(
            title="The columns that move decisions most",
            caption="How far each column moves a decision on average, in either direction. "
            "The lines are 95% intervals.",
            axis=axis,
            bars=[Bar(label=name, **size.model_dump()) for name, size in named[:_BARS]],
        )
    ]
    if len(named) > _BARS:
        rows: list[list[str | int | float | Estimate | None]] = [[*row] for row in named]
        exhibits.append(
            Table(
                title="The effect of every column", columns=["Column", axis], rows=rows, detail=True
            )
        )
    return exhibits


def reasons(about: Sequence[str], effects: Sequence[Estimate]) -> list[Reason]:
    """From the strongest push toward the decision to the strongest against it."""
    unsorted = [Reason(about=a, **e.model_dump()) for a, e in zip(about, effects, strict=True)]
    return sorted(unsorted, key=lambda reason: -reason.value)


def reason_labels(subject: Subject, case: str, found: Sequence[Reason]) -> dict[str, str]:
    """A column is shown with the case's value, which is personal."""
    if subject.kind != "table":
        return {reason.about: reason.about for reason in found}
    data, row = subject.locate(case)
    words, cells = subject.words, data.inputs.take(np.array([row]))
    return {c: f"{words.column(c)}: {words.value(c, cells[c].iloc[0])}" for c in cells.columns}


def reason_summary(subject: Subject, found: Sequence[Reason], contrast: Contrast) -> str:
    decision, versus = map(subject.class_name, contrast)
    sure = [r.about for r in found if is_positive(r)][:3]
    if not sure:
        return f"Nothing was shown to push this case toward {decision} rather than {versus}."
    names = [subject.words.column(about) for about in sure] if subject.kind == "table" else sure
    return f"The strongest push toward {decision} rather than {versus} came from {series(names)}."


def reason_bars(
    subject: Subject, case: str, found: Sequence[Reason], contrast: Contrast, unit: str, basis: str
) -> Bars:
    decision, versus = map(subject.class_name, contrast)
    labels = reason_labels(subject, case, found)
    largest = sorted(found, key=lambda reason: -abs(reason.value))[: _BARS - 2]
    return Bars(
        title="What pushed the decision",
        caption=f"Bars to the right pushed toward {decision}, and bars to the left toward "
        f"{versus}, {basis}.",
        personal=True,
        axis=f"Effect ({unit})",
        bars=[
            Bar(label=labels[reason.about], **reason.model_dump(exclude={"about"}))
            for reason in found
            if reason in largest
        ],
    )
