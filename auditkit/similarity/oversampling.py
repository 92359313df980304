"""Tell a class whose rows were duplicated from a table so coarse that rows repeat by chance."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit.stats import Flags
from auditkit.subject.arrays import Floats, Indices

_LEAST_EXCESS = 0.02
_STANDARD_ERRORS = 3
_LEAST_INPUTS = 30


def oversampled_classes(
    identity: Indices, classes: Indices, columns: Iterable[tuple[NDArray[Any], NDArray[Any]]]
) -> Flags:
    """For each case. `columns` gives keys for one column's cells, and for the rest of each row.

    Two rows of a class that agree in all other columns agree in the last one about as often as any
    two do, unless they are copies. Columns that depend on each other also give an excess, but not
    in every column, and not in one class alone.
    """

    def within_class(keys: NDArray[Any]) -> Indices:
        codes: Indices = pd.factorize(pd.factorize(keys)[0] * (classes.max() + 1) + classes)[0]
        return codes

    def others_with(codes: Indices) -> Indices:
        others: Indices = np.bincount(codes)[codes[first]] - 1
        return others

    # Each input counts once in a class, or a few very common rows would decide.
    inputs = within_class(identity)
    first = np.unique(inputs, return_index=True)[1]
    twins, peers, own = others_with(inputs), others_with(classes), classes[first]
    least, control = np.full((2, classes.max() + 1), np.inf)
    for cells, rest in columns:
        alike = others_with(within_class(rest))
        by_chance = others_with(within_class(cells)) / peers.clip(min=1)
        used = alike > 0
        excess, error = _excess(twins[used] / alike[used], by_chance[used], own[used], len(least))
        least, control = np.fmin(least, excess - error), np.fmin(control, excess)
    # A class with too few alike rows to measure has no copies to speak of.
    chance = np.where(np.isfinite(control), control, 0)[np.bincount(classes) > 0]
    flags: Flags = np.isfinite(least) & (least > max(chance.min(), 0) + _LEAST_EXCESS)
    return flags[classes]


def _excess(seen: Floats, expected: Floats, classes: Indices, count: int) -> tuple[Floats, Floats]:
    """For each class, Cohen's kappa and the reach of noise. NaN where too little is known."""

    def total(values: Floats) -> Floats:
        return np.bincount(classes, values, count)

    room = total(1 - expected)
    room = np.where(room >= _LEAST_INPUTS, room, np.nan)
    kappa = total(seen - expected) / room
    residuals = seen - expected - kappa[classes] * (1 - expected)
    return kappa, _STANDARD_ERRORS * np.sqrt(total(residuals**2)) / room
