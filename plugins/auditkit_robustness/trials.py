"""Put a sample of the test cases through the model under each change."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from auditkit.plugin import Batch, Context, Floats, Indices, Subject, batches, on_all_cores
from auditkit_robustness.change import Change

if TYPE_CHECKING:
    from auditkit_robustness.networks import Screen

_MOST_CASES = {"table": 5000, "image": 1000, "text": 1000}
_CASES_IN_A_SHARD = {"table": 5000, "image": 32, "text": 256}
_FEWEST_CASES = 30
_CASES_OF_AN_OPAQUE_MODEL = {"image": 100, "text": 200}
# The sample is sized by arithmetic and not by the clock, so that every run draws the same one.
_OPERATIONS = 4e12
_OPERATIONS_TO_EDIT_A_PIXEL = 5000
_CASES_COUNTED = {"image": 1, "text": 8}
_CONTROLS = 8
_CASES_TO_TRY_A_SCREEN = 4
_CASES_WORTH_A_SCREEN = 24


@dataclass(frozen=True, eq=False)
class Trials:
    rows: Indices
    decisions: dict[str, NDArray[Any]]
    """Classes or amounts under each change, by its name. No answer is −1 or NaN."""
    control_cases: int
    control_error: float
    """How far the predictions moved for cases that took the same route unchanged.

    For amounts, as a share of their standard deviation.
    """
    margin: float | None
    """That of the bfloat16 screen, if its decisions stand."""
    errors: Floats
    """Of bfloat16, on the pictures that were scored again."""


def run_trials(context: Context[Any], changes: list[Change]) -> Trials:
    subject, test = context.subject, context.test
    order = context.rng("sample").permutation(len(test))
    cost = _cost(subject, order)
    wanted = context.settings.cases or _affordable(subject, order[:1], cost, len(changes))
    rows = np.sort(order[:wanted])
    # Noise is drawn shard by shard, so the shards must not follow the model's batch size.
    size = _CASES_IN_A_SHARD[subject.kind]
    screen = _screen(context, changes, order, cost) if len(rows) >= _CASES_WORTH_A_SCREEN else None
    shards = batches(rows, size)
    parts = context.map(partial(_trial, context, changes, screen), shards, "Changing cases")
    errors = np.concatenate([errors for _, errors in parts])
    if screen and not (errors <= screen.margin).all():
        screen = None
        parts = context.map(partial(_trial, context, changes, None), shards, "Again in float32")
    answers = np.concatenate([answers for answers, _ in parts], axis=1)
    decisions = dict(zip([change.name for change in changes], answers, strict=True))
    controls = order[:_CONTROLS]
    again = _predictions(subject, _seen(subject, controls))
    error = np.abs(again - context.outputs(test).predictions[controls]).max()
    error /= subject.regression.spread if subject.is_regression else 1
    margin = screen.margin if screen else None
    return Trials(rows, decisions, len(controls), float(error), margin, errors)


def _screen(
    context: Context[Any], changes: list[Change], order: Indices, cost: float
) -> "Screen | None":
    subject, usual = context.subject, context.outputs(context.test).logits
    network = subject.model.network if subject.kind == "image" else None
    if network is None or not network.preprocess or usual is None or not context.settings.bfloat16:
        return None
    from auditkit.plugin import gains_by_bfloat16
    from auditkit_robustness.networks import try_screen

    if not gains_by_bfloat16(network, cost):
        return None
    trial = _all_changed(context, changes, order[:_CASES_TO_TRY_A_SCREEN])
    return try_screen(network, subject.task, trial, usual)


def _changer(context: Context[Any], rows: Indices) -> Callable[[Change], Batch]:
    batch = _seen(context.subject, rows)
    return lambda change: change.apply(batch, context.rng(f"{change.name}/{rows[0]}"))


def _all_changed(context: Context[Any], changes: list[Change], rows: Indices) -> Batch:
    return list(chain(*on_all_cores(_changer(context, rows), changes)))


def _trial(
    context: Context[Any], changes: list[Change], screen: "Screen | None", rows: Indices
) -> tuple[NDArray[Any], Floats]:
    """``[changes, rows]``, and the errors that the screen measured."""
    subject, size = context.subject, context.subject.model.batch_size
    errors: Floats = np.zeros(0)
    if screen:
        before = np.tile(context.decisions(context.test)[rows], len(changes))
        predictions, errors = screen.probabilities(_all_changed(context, changes, rows), before)
    else:
        changed = map(_changer(context, rows), changes)  # one at a time, as pictures can be huge
        parts = (batch[at : at + size] for batch in changed for at in range(0, len(rows), size))
        predictions = np.concatenate([_predictions(subject, part) for part in parts])
    answered = np.isfinite(predictions).all(axis=1)
    if subject.is_regression:
        answers = np.where(answered, predictions[:, 0], np.nan)
    else:
        answers = np.where(answered, subject.task.decide(predictions), -1)
    return answers.reshape(len(changes), -1), errors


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
