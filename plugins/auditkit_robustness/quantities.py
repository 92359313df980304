"""Noise in a table's numbers.

No rule here turns on a share or a count for a whole column, since a fresh sample could cross it.
Each cell is treated by its own value, and a column's spread moves smoothly with its values.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from auditkit.plugin import Floats, Indices
from auditkit_robustness.change import Seeds, uniform

_MOST_WEIGHT_OF_A_VALUE = 0.02
_COMMON = 20
_LOWER, _UPPER = np.linspace(0.1, 0.4, 61), np.linspace(0.6, 0.9, 61)
_NORMAL_RANGE = 1.406
"""What `_spread` finds between the two windows of a standard normal distribution."""


@dataclass(frozen=True, eq=False)
class Quantity:
    values: Floats
    """Those that occur, in order. Zero is left out: it means "none", and is not mismeasured."""
    repeated: Floats
    edges: Floats
    """Between the values. A rare one gets little room, so that one cell cannot split a step."""
    spread: float
    error: float
    """The standard error of `spread`."""


def measure(numbers: Floats, folds: Indices) -> Quantity | None:
    """None if there is no other value for a cell to move to."""
    known = np.isfinite(numbers) & (numbers != 0)
    values, at, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if len(values) < 2:
        return None
    folds, spread = folds[known], _spread(values, counts)
    room = np.minimum(counts, _COMMON)
    lower = room[:-1] / (room[:-1] + room[1:])
    edges = values[:-1] * (1 - lower) + values[1:] * lower
    if not spread:
        return Quantity(values, values[counts > 1], edges, 0.0, 0.0)
    by_fold = [np.bincount(at[folds == fold], minlength=len(values)) for fold in np.unique(folds)]
    # A lone wild value can be all that a small fold holds.
    ratios = [min(_spread(values, own), 3 * spread) / spread for own in by_fold]
    error = np.std(ratios) / np.sqrt(max(len(ratios) - 1, 1))
    return Quantity(values, values[counts > 1], edges, spread, float(error) * spread)


def _spread(values: Floats, counts: Indices) -> float:
    """A smoothed quartile range. Neither a few huge values nor one common code can inflate it."""
    reached = np.minimum(counts, _MOST_WEIGHT_OF_A_VALUE * counts.sum()).cumsum()
    low, high = (values[np.searchsorted(reached, ends * reached[-1])] for ends in (_LOWER, _UPPER))
    return float((high / len(high) - low / len(low)).sum()) / _NORMAL_RANGE


def noisy(
    quantities: dict[str, Quantity],
    size: float,
    batch: pd.DataFrame,
    seeds: Seeds,
    errors: int = 0,
) -> pd.DataFrame:
    """With each spread raised by so many standard `errors`."""
    columns = dict(batch.items())
    for at, (name, quantity) in enumerate(quantities.items()):
        before, dtype = batch[name].to_numpy(float, na_value=np.nan), batch[name].dtype
        noise = (
            special.ndtri(uniform(seeds, at)) * size * (quantity.spread + errors * quantity.error)
        )
        after = _possible(quantity, before, before + noise)
        if dtype.kind in "iu":  # the other split may hold numbers that this type cannot
            limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
            after = after.round().clip(limits.min, limits.max)
        columns[name] = pd.Series(after, batch.index).astype(dtype)
    return pd.DataFrame(columns)


def _possible(quantity: Quantity, before: Floats, after: Floats) -> Floats:
    """A value that repeats is a step on a scale, or a code, so it moves only to one that occurs."""
    values = quantity.values
    on_scale = np.isin(before, quantity.repeated)
    after = np.where((before == before.round()) & ~on_scale, after.round(), after)
    after = after.clip(np.minimum(values[0], before), np.maximum(values[-1], before))
    after[on_scale] = values[np.searchsorted(quantity.edges, after[on_scale])]
    return np.where(np.isfinite(before) & (before != 0), after, before)
