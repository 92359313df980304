"""An input that gives the outcome away."""

from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.plugin import (
    Context,
    Estimate,
    Examination,
    Finding,
    Floats,
    Indices,
    Metric,
    Result,
    SpoiledTest,
)

_MOST_CASES = 30_000
_MOST_CLASSES = 100
_STRONG = 0.95
_LEAST_CASES = 25
"""Of the second class. With fewer, even a perfect AUC is not surely high."""
# In an easy task several honest columns are this strong, and one may pass the limit by luck.
_SURE_MARGIN, _SURE_MARGIN_IF_ALONE = 0.02, 0.13
_examination = partial(
    Examination,
    sought="An input that gives the outcome away",
    covers=["target_leak", "strong_input", "strongest_input_auc"],
)


@dataclass(frozen=True, eq=False)
class _Screen:
    """Every column's AUC for each class, in a sample of the cases."""

    columns: list[pd.Series]
    classes: Indices
    labels: Indices
    """Positions in `classes`."""
    people: Indices | None
    folds: Indices
    areas: Floats
    """``[columns, classes]``."""


def leaks(
    context: Context[Any], frame: pd.DataFrame, keys: Indices, redundant: stats.Flags
) -> Result:
    """`frame` holds the inputs of both splits, and `keys` put its rows in an order of their own.

    `redundant` rows are left out, since any column predicts the label of a repeated row.
    """
    subject, splits = context.subject, list(context.subject.splits.values())
    labels = np.concatenate([data.labels for data in splits])
    outcome, told = "class", "predicts the outcome"
    if subject.is_regression:
        labels = np.searchsorted(stats.bands(labels, 2), labels)
        outcome, told = "amount", "tells the higher amounts from the lower"
    known = [data.people for data in splits if data.people is not None]
    common = np.argsort(-np.bincount(labels), stable=True)[:_MOST_CLASSES]
    rows = np.flatnonzero(~redundant)
    rows = context.rng("leaks").permutation(rows[np.argsort((keys + labels)[rows])])
    rows = rows[np.isin(labels[rows], common)]
    screen = partial(_screen, context, frame, labels, np.concatenate(known) if known else None)
    if (both := screen(rows)) is None:
        note = f"Leaks could not be examined, since all cases have the same {outcome}."
        return Result(examined=[_examination(extent="none", note=note)])
    found, screens = _strong_columns(context, both), [both]
    leaking = _leaking(context, found, _SURE_MARGIN, _SURE_MARGIN_IF_ALONE)
    # A column may be filled in for the old cases only, or the new.
    in_first = rows < len(splits[0])
    for own in (rows[in_first], rows[~in_first]) if len(splits) == 2 else ():
        if (alone := screen(own)) is not None:
            screens.append(alone)
            strong = _strong_columns(context, alone)
            leaking = _leaking(context, strong, _SURE_MARGIN / 2, 0.03) | leaking
    of_a_class = {}
    if not leaking and len(both.classes) > 2:
        of_a_class = _leaks_of_one_class(context, both)
        leaking = {name: auc for name, (_, auc) in of_a_class.items()}
    found |= leaking
    top = max(found, key=lambda name: found[name].value)
    few = np.sort(np.bincount(both.labels))[-2] < _LEAST_CASES
    examination = _examination(
        about=list(frame),
        cases=len(both.labels),
        extent="partial" if few else "full",
        note="There are too few cases to be sure of finding a leak." if few else "",
    )
    part = Result(examined=[examination], metrics=_column_metrics(screens))
    label = "AUC of the strongest single input"
    label += ", for higher against lower amounts" * subject.is_regression
    part.metrics["strongest_input_auc"] = Metric(**found[top].model_dump(), label=label)
    for name, auc in found.items():
        does = told
        if name in of_a_class:
            does = f"tells “{subject.class_name(of_a_class[name][0])}” from the other classes"
        stated = (
            f"The input “{subject.words.column(name)}” alone {does} with an AUC of "
            f"{wording.estimate(auc)}"
        )
        if name in leaking:
            code, severity = "data.target_leak", "critical"
            message = f"{stated}, as it would if it were recorded after the outcome."
        elif name == top and auc.value >= _STRONG and (auc.low or 0) > 0.75:
            code, severity, message = "data.strong_input", "info", f"{stated}."
        else:
            continue
        part.findings.append(
            (SpoiledTest if name in leaking else Finding)(
                code=code,
                severity=severity,
                message=message,
                action="Find out when this input is recorded. If it is not known at the time of "
                "the decision, remove it and train again; if it is, list it in [methods.data] "
                "known_beforehand.",
                about=[name],
                metrics=[f"input_auc.{name}"],
            )
        )
    return part


def _leaking(
    context: Context[Any], found: dict[str, Estimate], margin: float, margin_if_alone: float
) -> dict[str, Estimate]:
    limit = context.settings.leak_auc
    alone = sum(auc.value >= min(_STRONG, limit) for auc in found.values()) == 1
    sure = max(limit - (margin_if_alone if alone else margin), 0.5)
    return {
        name: auc
        for name, auc in found.items()
        if auc.value >= limit
        and (auc.low or 0) >= sure
        and name not in context.settings.known_beforehand
    }


def _leaks_of_one_class(context: Context[Any], screen: _Screen) -> dict[str, tuple[int, Estimate]]:
    """The mean over the classes hides these. An easy class has several strong inputs, not one."""
    strong, found = screen.areas >= min(_STRONG, context.settings.leak_auc), {}
    for at in np.flatnonzero(strong.sum(axis=0) == 1):
        column = screen.columns[strong[:, at].argmax()]
        auc = _auc(column, (screen.labels == at).astype(int), screen.people, screen.folds)
        if _leaking(context, {column.name: auc}, _SURE_MARGIN, _SURE_MARGIN):
            found[column.name] = int(screen.classes[at]), auc
    return found


def _screen(
    context: Context[Any],
    frame: pd.DataFrame,
    labels: Indices,
    people: Indices | None,
    rows: Indices,
) -> _Screen | None:
    rows = rows[:_MOST_CASES]
    classes, labels = np.unique(labels[rows], return_inverse=True)
    if len(classes) < 2:
        return None
    people = None if people is None else pd.factorize(people[rows])[0]
    folds = stats.person_folds(len(rows), people, context.rng("folds"))
    columns = [column for _, column in frame.take(rows).items()]
    measure = partial(stats.column_aucs, labels=labels, folds=folds)
    areas = np.array(context.map(measure, columns, "Looking for leaks"))
    return _Screen(columns, classes, labels, people, folds, areas)


def _strong_columns(context: Context[Any], screen: _Screen) -> dict[str, Estimate]:
    """The AUC of each column that is strong, and of the strongest in any case."""
    areas = screen.areas.mean(axis=1)
    strong = areas >= min(areas.max(), _STRONG - 0.03, context.settings.leak_auc - 0.03)
    return {
        column.name: _auc(column, screen.labels, screen.people, screen.folds)
        for column in compress(screen.columns, strong)
    }


def _column_metrics(screens: list[_Screen]) -> dict[str, Metric]:
    """Each column's highest AUC for any class, in the splits together or alone.

    An AUC's variance is at most A(1 − A) over the size of the smaller side (Van Dantzig).
    """
    sizes: list[float] = []
    for screen in screens:
        counts = np.bincount(screen.labels)
        worth = stats.effective_people(len(screen.labels), screen.people) / len(screen.labels)
        sizes.extend(np.minimum(counts, counts.sum() - counts) * worth)
    size = np.array(sizes)
    areas = np.hstack([screen.areas for screen in screens])
    # Drawn toward chance, so that a class of three cases does not set every column's figure.
    areas = (areas * size + 1) / (size + 2)
    errors = np.sqrt(areas * (1 - areas) / (size + 2))
    return {
        f"input_auc.{column.name}": Metric(value=own.max(), standard_error=error[own.argmax()])
        for column, own, error in zip(screens[0].columns, areas, errors, strict=True)
    }


def _auc(column: pd.Series, labels: Indices, people: Indices | None, folds: Indices) -> Estimate:
    """Bands lose a little of a number's power, so a plain threshold on it is tried as well."""
    scores, cells = stats.column_scores(column, labels, folds)
    readings = [scores[cells, 1] if labels.max() == 1 else scores[cells]]
    if labels.max() == 1 and (numbers := stats.numbers_in(column)) is not None:
        readings += [np.nan_to_num(sign * numbers, nan=-np.inf) for sign in (1, -1)]
    measured = [auc for reading in readings if (auc := stats.auc(reading, labels, people))]
    return max(measured, key=lambda auc: auc.value).estimate()
