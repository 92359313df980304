"""Attributions as metrics, reasons and exhibits."""

from collections.abc import Sequence

from auditkit import stats, wording
from auditkit.attribution.scores import Contrast
from auditkit.attribution.solver import NEGLIGIBLE
from auditkit.evidence.annex import Reason
from auditkit.evidence.exhibits import Bar, Bars, Estimate, Exhibit, Table
from auditkit.evidence.records import Examination, Metric
from auditkit.subject.subject import Subject

_BARS = 12
_LABELLED_METRICS = 3


def series(names: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def is_positive(effect: Estimate) -> bool:
    return (effect.value if effect.low is None else effect.low) > 0


def never_negative(sizes: dict[str, Estimate]) -> dict[str, Estimate]:
    return {name: at_least_zero(size) for name, size in sizes.items()}


def at_least_zero(size: Estimate) -> Estimate:
    """A size is never below zero, whatever its interval says."""
    return size.model_copy(update={"low": size.low and max(size.low, 0.0)})


def ranked(sizes: dict[str, Estimate]) -> list[str]:
    return sorted(sizes, key=lambda name: -sizes[name].value)


def answer_noun(subject: Subject) -> str:
    return "prediction" if subject.is_regression else "decision"


def importance_answer(sizes: dict[str, Estimate], shown: dict[str, str], noun: str) -> str:
    top = [column for column in ranked(sizes)[:3] if is_positive(sizes[column])]
    if not top:
        return f"No column was shown to move the model's {noun}s on the cases examined."
    share = sum(sizes[column].value for column in top) / sum(e.value for e in sizes.values())
    return (
        f"On the cases examined, the model leans most on {series([shown[c] for c in top])}: "
        f"{share:.0%} of the measured effect of its {wording.count(len(sizes), 'column')}."
    )


def importance_metrics(
    sizes: dict[str, Estimate], shown: dict[str, str], unit: str
) -> dict[str, Metric]:
    return {
        f"importance.{name}": Metric(
            **sizes[name].model_dump(),
            label=f"Mean effect of {shown[name]} ({unit})" if place < _LABELLED_METRICS else None,
        )
        for place, name in enumerate(ranked(sizes))
    }


def examination(sizes: dict[str, Estimate], part: str, cases: int) -> Examination:
    covers = [f"importance.{name}" for name in sizes]
    return Examination(sought=f"The {part}s that the model leans on", covers=covers, cases=cases)


def explain_nothing(effects: Sequence[Estimate]) -> bool:
    """Values that are all zero pass every check, and must still count toward no family."""
    return all(abs(effect.value) <= NEGLIGIBLE for effect in effects)


def importance_exhibits(
    sizes: dict[str, Estimate], shown: dict[str, str], unit: str, part: str, noun: str = "decision"
) -> list[Exhibit]:
    named = [(shown[name], sizes[name]) for name in ranked(sizes)]
    axis = f"Mean size of effect ({unit})"
    bars = Bars(
        title=f"The {part}s that move {noun}s most",
        caption=f"How far each {part} moves a {noun} on average, in either direction. "
        "The lines are 95% intervals.",
        axis=axis,
        bars=[Bar(label=name, **size.model_dump()) for name, size in named[:_BARS]],
    )
    table = Table(
        title=f"The effect of every {part}",
        columns=[part.capitalize(), axis],
        rows=[[name, size] for name, size in named],
        detail=True,
    )
    return [bars, table] if len(named) > _BARS else [bars]


def reasons(about: Sequence[str], effects: Sequence[Estimate]) -> list[Reason]:
    """From the strongest push toward the decision to the strongest against it."""
    unsorted = [Reason(about=a, **vars(e)) for a, e in zip(about, effects, strict=True)]
    return sorted(unsorted, key=lambda reason: -reason.value)


def _labels(subject: Subject, case: str, found: Sequence[Reason]) -> dict[str, str]:
    """A column is shown with the case's value, which is personal."""
    if subject.kind != "table":
        return {reason.about: reason.about for reason in found}
    data, row = subject.locate(case)
    words, columns = subject.words, [reason.about for reason in found]
    return {c: f"{words.column(c)}: {words.value(c, data.table[c].iloc[row])}" for c in columns}


def reason_summary(subject: Subject, found: Sequence[Reason], contrast: Contrast) -> str:
    if subject.is_regression:
        return _amount_summary(subject, found)
    decision, versus = map(subject.class_name, contrast)
    sure = [r.about for r in found if is_positive(r)][:3]
    if not sure:
        return f"Nothing was shown to push this case toward {decision} rather than {versus}."
    source = {
        "table": series([subject.words.column(about) for about in sure]),
        "image": "; ".join(sure),
        "text": series([f"“{about}”" for about in sure]),
    }[subject.kind]
    return f"The strongest push toward {decision} rather than {versus} came from {source}."


def _amount_summary(subject: Subject, found: Sequence[Reason]) -> str:
    sides = {
        "raised": [r for r in found if is_positive(r)],
        "lowered": [r for r in reversed(found) if stats.ends(r)[1] < 0],
    }
    said = [
        f"{verb} most by {series([subject.words.column(r.about) for r in sure[:3]])}"
        for verb, sure in sides.items()
        if sure
    ]
    if not said:
        return "Nothing was shown to move this prediction."
    return f"The prediction was {', and '.join(said)}."


def reason_bars(
    subject: Subject, case: str, found: Sequence[Reason], contrast: Contrast, unit: str, basis: str
) -> Bars:
    if subject.is_regression:
        right, left = "raised the prediction", "lowered it"
    else:
        decision, versus = map(subject.class_name, contrast)
        right, left = f"pushed toward {decision}", f"toward {versus}"
    largest = sorted(found, key=lambda reason: -abs(reason.value))[: _BARS - 2]
    labels = _labels(subject, case, largest)
    return Bars(
        title=f"What pushed the {answer_noun(subject)}",
        caption=f"Bars to the right {right}, and bars to the left {left}, {basis}.",
        personal=True,
        axis=f"Effect ({unit})",
        bars=[
            Bar(label=labels[reason.about], **reason.model_dump(exclude={"about"}))
            for reason in found
            if reason.about in labels
        ],
    )
