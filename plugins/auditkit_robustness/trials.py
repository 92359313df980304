"""Put a sample of the test cases through the model under each change."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auditkit.plugin import Batch, Context, Floats, Indices, Subject, batches
from auditkit.similarity import case_seeds, shuffled_rows
from auditkit_robustness.change import Change, Edit, Seeds

_MOST_CASES = {"table": 5000, "image": 1000, "text": 1000}
_CASES_IN_A_SHARD = {"table": 5000, "image": 32, "text": 256}
_FEWEST_CASES = 30
_CASES_OF_AN_OPAQUE_MODEL = {"image": 100, "text": 200}
# The sample is sized by arithmetic and not by the clock, so that every run draws the same one.
_OPERATIONS = 4e12
_OPERATIONS_TO_EDIT_A_PIXEL = 5000
_CASES_COUNTED = {"image": 1, "text": 8}
_CONTROLS = 8


@dataclass(frozen=True, eq=False)
class Trials:
    rows: Indices
    decisions: dict[str, NDArray[Any]]
    """Classes or amounts under each change that alters a case. No answer is −1 or NaN."""
    stronger: dict[str, NDArray[Any]]
    """The same under `Change.stronger`, with the same random numbers."""
    control_cases: int
    control_error: float
    """How far the predictions moved for cases that took the same route unchanged.

    For amounts, as a share of their standard deviation.
    """


def run_trials(context: Context[Any], changes: list[Change]) -> Trials:
    subject, test = context.subject, context.test
    order = shuffled_rows(context, test, "sample")
    cost = _cost(subject, order)
    wanted = context.settings.cases or _affordable(subject, order[:1], cost, len(changes))
    rows = np.sort(order[:wanted])
    size = _CASES_IN_A_SHARD[subject.kind]
    usual = [(change.name, change.apply) for change in changes if change.reach]
    edits = usual + [(change.name, change.stronger) for change in changes if change.stronger]
    seeds = {name: case_seeds(context, test, name) for name, _ in edits}
    parts = context.map(
        partial(_trial, context, edits, seeds), batches(rows, size), "Changing cases"
    )
    answers = list(zip([name for name, _ in edits], np.concatenate(parts, axis=1), strict=True))
    decisions = dict(answers[: len(usual)])
    controls = order[:_CONTROLS]
    again = _predictions(subject, _seen(subject, controls))
    error = np.abs(again - context.outputs(test).predictions[controls]).max()
    error /= subject.regression.spread if subject.is_regression else 1
    return Trials(rows, decisions, dict(answers), len(controls), float(error))


def _trial(
    context: Context[Any], edits: list[tuple[str, Edit]], seeds: dict[str, Seeds], rows: Indices
) -> NDArray[Any]:
    """``[edits, rows]``."""
    subject, size = context.subject, context.subject.model.batch_size
    seen = _seen(subject, rows)
    # One at a time, as pictures can be huge.
    changed = (edit(seen, seeds[name][rows]) for name, edit in edits)
    parts = (batch[at : at + size] for batch in changed for at in range(0, len(rows), size))
    predictions = np.concatenate([_predictions(subject, part) for part in parts])
    answered = np.isfinite(predictions).all(axis=1)
    if subject.is_regression:
        answers = np.where(answered, predictions[:, 0], np.nan)
    else:
        answers = np.where(answered, subject.task.decide(predictions), -1)
    return answers.reshape(len(edits), -1)


def _seen(subject: Subject, rows: Indices) -> Batch:
    """Pictures at the size that the model sees, since shrinking them would undo a change."""
    batch = subject.test.inputs.take(rows)
    network = subject.model.network if subject.kind == "image" else None
    return network.view(batch) if network else batch


def _predictions(subject: Subject, batch: Batch) -> Floats:
    network = subject.model.network if subject.kind == "image" else None
    if network is None:
        return subject.model.predictions(batch)
    from auditkit_robustness.networks import probabilities

    return probabilities(network, batch)


def _cost(subject: Subject, order: Indices) -> float:
    """The operations for one picture or text; 0 where they cannot be counted."""
    if subject.kind == "table" or (network := subject.model.network) is None:
        return 0.0
    from auditkit.plugin import operations

    rows = order[: min(_CASES_COUNTED[subject.kind], network.batch_size)]
    return operations(network, subject.test.inputs.take(rows))


def _affordable(subject: Subject, probe: Indices, cost: float, changes: int) -> int:
    if subject.kind == "table":
        return _MOST_CASES["table"]
    most = (_MOST_CASES if cost else _CASES_OF_AN_OPAQUE_MODEL)[subject.kind]
    if subject.kind == "image":
        (picture,) = _seen(subject, probe)
        cost += _OPERATIONS_TO_EDIT_A_PIXEL * picture.width * picture.height
    return int(np.clip(_OPERATIONS / (changes * cost or 1), _FEWEST_CASES, most))
