"""Put a sample of the test cases through the model under each change."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from auditkit.plugin import Batch, Context, Floats, Indices, Subject, batches
from auditkit_robustness.change import Change

if TYPE_CHECKING:
    from auditkit.plugin import Network

_MOST_CASES = {"table": 5000, "image": 1000, "text": 1000}
_CASES_IN_A_SHARD = {"table": 5000, "image": 32, "text": 256}
_FEWEST_CASES = 30
_CASES_OF_AN_OPAQUE_MODEL = {"image": 100, "text": 200}
# The sample is sized by arithmetic and not by the clock, so that every run draws the same one.
_OPERATIONS = 4e12
_OPERATIONS_TO_EDIT_A_PIXEL = 5000
_OPERATIONS_TO_MOVE_A_VALUE = 100
_CONTROLS = 8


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


def run_trials(context: Context[Any], changes: list[Change]) -> Trials:
    subject, test = context.subject, context.test
    order = context.rng("sample").permutation(len(test))
    wanted = context.settings.cases or _affordable(subject, order[:1], len(changes))
    rows = np.sort(order[:wanted])
    # Noise is drawn shard by shard, so the shards must not follow the model's batch size.
    size = _CASES_IN_A_SHARD[subject.kind]
    parts = context.map(partial(_trial, context, changes), batches(rows, size), "Changing cases")
    decisions = dict(zip([c.name for c in changes], np.concatenate(parts, axis=1), strict=True))
    controls = order[:_CONTROLS]
    again = _predictions(subject, _seen(subject, controls))
    error = np.abs(again - context.outputs(test).predictions[controls]).max()
    error /= subject.regression.spread if subject.is_regression else 1
    return Trials(rows, decisions, len(controls), float(error))


def _trial(context: Context[Any], changes: list[Change], rows: Indices) -> NDArray[Any]:
    subject, decisions = context.subject, []
    batch = _seen(subject, rows)
    for change in changes:
        changed = change.apply(batch, context.rng(f"{change.name}/{rows[0]}"))
        size = subject.model.batch_size
        predictions = np.concatenate(
            [_predictions(subject, changed[at : at + size]) for at in range(0, len(rows), size)]
        )
        answered = np.isfinite(predictions).all(axis=1)
        if subject.is_regression:
            decisions.append(np.where(answered, predictions[:, 0], np.nan))
        else:
            decisions.append(np.where(answered, subject.task.decide(predictions), -1))
    return np.array(decisions)


def _seen(subject: Subject, rows: Indices) -> Batch:
    """Pictures at the size that the model sees, since shrinking them would undo a change."""
    batch = subject.test.inputs.take(rows)
    network = subject.model.network if subject.kind == "image" else None
    return network.view(batch) if network else batch


def _predictions(subject: Subject, batch: Batch) -> Floats:
    network = subject.model.network if subject.kind == "image" else None
    if network is None:
        return subject.model.predictions(batch)
    import torch

    with torch.no_grad():
        encoded = network.laid_out(network.encode_view(batch))
        return network.forward(encoded).double().softmax(1).cpu().numpy()


def _affordable(subject: Subject, probe: Indices, changes: int) -> int:
    most, network = _MOST_CASES[subject.kind], subject.model.network
    if subject.kind == "table":
        return most
    operations = _operations(network) if network else 0
    if not operations:
        most = _CASES_OF_AN_OPAQUE_MODEL[subject.kind]
    if subject.kind == "image":
        (picture,) = _seen(subject, probe)
        operations += _OPERATIONS_TO_EDIT_A_PIXEL * picture.width * picture.height
    return int(np.clip(_OPERATIONS / (changes * operations or 1), _FEWEST_CASES, most))


def _operations(network: "Network") -> float:
    """Roughly, for one case. Slim networks spend their time moving values, not multiplying them."""
    import torch

    total = 0.0
    for name, shape in network.layers.items():
        layer, values = network.layer(name), math.prod(shape)
        if next(layer.children(), None) is None:
            total += _OPERATIONS_TO_MOVE_A_VALUE * values
        if not isinstance(layer, torch.nn.Embedding):
            weights = [w for w in layer.parameters(recurse=False) if w.ndim > 1]
            total += sum(2 * values * weight[0].numel() for weight in weights)
    return total
