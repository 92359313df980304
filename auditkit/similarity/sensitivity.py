"""How much a table model's output moves when one column changes."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from auditkit.similarity.columns import Categories, ColumnSpace, place
from auditkit.similarity.matches import runs
from auditkit.subject.arrays import Floats, Indices
from auditkit.subject.data import Dataset
from auditkit.subject.model import Model

if TYPE_CHECKING:
    from auditkit.engine.context import Context

_PROBED_CELLS = 1_000_000
_PROBED_CASES = (32, 512)
_LEAST_WEIGHT = 0.01
"""Keeps a column whose effect the probe missed, or the model lacks, as a tie-breaker."""


def swapped_predictions(
    model: Model, cases: pd.DataFrame, donors: pd.DataFrame, names: Sequence[str]
) -> Floats:
    """``[names, cases, outputs]``, where each case takes that one column from its donor."""
    both, own = pd.concat([cases, donors], ignore_index=True), np.arange(len(cases))
    rows = np.tile(own, len(names))
    swapped = both.take(rows).reset_index(drop=True)
    for at, name in enumerate(names):
        mixed = rows.copy()
        mixed[at * len(cases) + own] += len(cases)
        swapped[name] = both[name].take(mixed).reset_index(drop=True)
    return model.predictions(swapped).reshape(len(names), len(cases), -1)


def swap_each_column(
    context: "Context[Any]", cases: pd.DataFrame, donors: pd.DataFrame, names: Sequence[str]
) -> Floats:
    model = context.subject.model
    at_once = max(min(model.batch_size, _PROBED_CELLS // cases.shape[1]) // len(cases), 1)
    shards = [[names[at] for at in some] for some in runs(np.arange(len(names)), at_once)]
    swap = partial(swapped_predictions, model, cases, donors)
    return np.concatenate(context.map(swap, shards, "Changing one column at a time"))


def column_weights(context: "Context[Any]", space: ColumnSpace, data: Dataset) -> dict[str, float]:
    """Such that a column's mean part in the squared distance follows its mean squared effect."""
    names = list(space.columns)
    size = int(np.clip(_PROBED_CELLS // len(names) ** 2, *_PROBED_CASES))
    rows, donors = context.rng("weights").integers(len(data), size=(2, size))
    swapped = swap_each_column(context, data.inputs.take(rows), data.inputs.take(donors), names)
    usual = context.outputs(data).predictions[rows]
    # A wild cell can give a wild amount, which must not take all the weight.
    low, high = np.quantile(usual, [0.01, 0.99], axis=0, method="nearest")
    span = float((high - low).max()) or 1.0
    effects = np.square(np.nan_to_num(swapped - usual).clip(-span, span) / span).sum(axis=(1, 2))
    gaps = np.zeros(len(names))
    for at, column in enumerate(space.columns.values()):
        if isinstance(column, Categories):
            levels = column.levels[data.split]
            gaps[at] = np.count_nonzero(levels[rows] != levels[donors])
        else:
            own, theirs = (place([column], data.split, side) for side in (rows, donors))
            gaps[at] = np.square(own - theirs).sum()
    if not effects.any() or not gaps.any():
        return dict.fromkeys(names, 1.0)
    weights = np.divide(effects, gaps, out=np.zeros(len(names)), where=gaps > 0)
    weights = weights * gaps.sum() / effects.sum() + _LEAST_WEIGHT
    return dict(zip(names, weights.tolist(), strict=True))


class WeightedSpace:
    """A table's columns, each counting as much as the model's output depends on it."""

    description = "the model's input columns, each weighted by how much the model uses it"

    def __init__(self, context: "Context[Any]", columns: ColumnSpace, data: Dataset) -> None:
        self._columns, weights = columns, column_weights(context, columns, data)
        widths = [column.width for column in columns.columns.values()]
        scales = np.repeat(np.sqrt(list(weights.values())), widths).astype(np.float32)
        self._scales = scales if len(scales) else np.float32(1)

    def points(self, data: Dataset, rows: Indices) -> Floats:
        points = self._columns.points(data, rows)
        points *= self._scales
        return points
