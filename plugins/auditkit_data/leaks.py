"""An input that gives the outcome away."""

from functools import partial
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
# In an easy task several honest columns are this strong, and one may pass the limit by luck.
_SURE_MARGIN, _SURE_MARGIN_IF_ALONE = 0.02, 0.13
_examination = partial(
    Examination,
    sought="An input that gives the outcome away",
    covers=["target_leak", "strong_input", "strongest_input_auc"],
)


def leaks(context: Context[Any], frame: pd.DataFrame) -> Result:
    """`frame` holds the inputs of both splits."""
    subject, splits = context.subject, list(context.subject.splits.values())
    labels = np.concatenate([data.labels for data in splits])
    outcome, told = "class", "predicts the outcome"
    if subject.is_regression:
        labels = np.searchsorted(stats.bands(labels, 2), labels)
        outcome, told = "amount", "tells the higher amounts from the lower"
    known = [data.people for data in splits if data.people is not None]
    people = np.concatenate(known) if known else None
    common = np.argsort(-np.bincount(labels), stable=True)[:_MOST_CLASSES]
    rows = context.rng("leaks").permutation(np.flatnonzero(np.isin(labels, common)))
    examine = partial(_strong_columns, context, frame, labels, people)
    found = examine(rows)
    if not found:
        note = f"Leaks could not be examined, since all cases have the same {outcome}."
        return Result(examined=[_examination(extent="none", note=note)])
    leaking = _leaking(context, found, _SURE_MARGIN, _SURE_MARGIN_IF_ALONE)
    if len(splits) == 2:
        # A column may be filled in for the old cases only, or the new.
        for alone in (rows[rows < len(splits[0])], rows[rows >= len(splits[0])]):
            leaking = _leaking(context, examine(alone), _SURE_MARGIN / 2, 0.03) | leaking
    of_a_class = {}
    if not leaking and len(np.unique(labels[rows])) > 2:
        of_a_class = _leaks_of_one_class(context, frame, labels, people, rows)
        leaking = {name: auc for name, (_, auc) in of_a_class.items()}
    found |= leaking
    top = max(found, key=lambda name: found[name].value)
    part = Result(examined=[_examination(about=list(frame), cases=min(len(rows), _MOST_CASES))])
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


def _leaks_of_one_class(
    context: Context[Any],
    frame: pd.DataFrame,
    labels: Indices,
    people: Indices | None,
    rows: Indices,
) -> dict[str, tuple[int, Estimate]]:
    """The mean over the classes hides these. An easy class has several strong inputs, not one."""
    rows = np.sort(rows[:_MOST_CASES])
    classes, labels = np.unique(labels[rows], return_inverse=True)
    people = None if people is None else people[rows]
    columns, folds, areas = _screen(context, frame.take(rows), labels, people)
    strong, found = areas >= min(_STRONG, context.settings.leak_auc), {}
    for at in np.flatnonzero(strong.sum(axis=0) == 1):
        column = columns[strong[:, at].argmax()]
        auc = _auc(column, (labels == at).astype(int), people, folds)
        if _leaking(context, {column.name: auc}, _SURE_MARGIN, _SURE_MARGIN):
            found[column.name] = int(classes[at]), auc
    return found


def _screen(
    context: Context[Any], frame: pd.DataFrame, labels: Indices, people: Indices | None
) -> tuple[list[pd.Series], Indices, Floats]:
    """The columns, each case's fold, and the AUCs as ``[columns, classes]``."""
    folds = stats.person_folds(len(frame), people, context.rng("folds"))
    columns = [column for _, column in frame.items()]
    screen = partial(stats.column_aucs, labels=labels, folds=folds)
    return columns, folds, np.array(context.map(screen, columns, "Looking for leaks"))


def _strong_columns(
    context: Context[Any],
    frame: pd.DataFrame,
    labels: Indices,
    people: Indices | None,
    rows: Indices,
) -> dict[str, Estimate]:
    """The AUC of each column that is strong, and of the strongest in any case."""
    rows = np.sort(rows[:_MOST_CASES])
    classes, labels = np.unique(labels[rows], return_inverse=True)
    if len(classes) < 2:
        return {}
    people = None if people is None else people[rows]
    columns, folds, by_class = _screen(context, frame.take(rows), labels, people)
    areas = by_class.mean(axis=1)
    strong = areas >= min(areas.max(), _STRONG - 0.03, context.settings.leak_auc - 0.03)
    return {
        columns[at].name: _auc(columns[at], labels, people, folds) for at in np.flatnonzero(strong)
    }


def _auc(column: pd.Series, labels: Indices, people: Indices | None, folds: Indices) -> Estimate:
    """Bands lose a little of a number's power, so a plain threshold on it is tried as well."""
    scores, cells = stats.column_scores(column, labels, folds)
    readings = [scores[cells, 1] if labels.max() == 1 else scores[cells]]
    if labels.max() == 1 and (numbers := stats.numbers_in(column)) is not None:
        readings += [np.nan_to_num(sign * numbers, nan=-np.inf) for sign in (1, -1)]
    measured = [auc for reading in readings if (auc := stats.auc(reading, labels, people))]
    return max(measured, key=lambda auc: auc.value).estimate()
