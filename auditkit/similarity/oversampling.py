"""Tell a class that was duplicated before the split from rows that repeat by chance."""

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
_MOST_RATIO = 1.5


def oversampled_classes(
    identity: Indices,
    classes: Indices,
    trained: int,
    columns: Iterable[tuple[NDArray[Any], NDArray[Any]]],
) -> Flags:
    """For each case. `columns` gives keys for one column's cells, and for the rest of each row.

    A test row and a training row of one class that agree in all other columns agree in the last
    about as often as any two do, unless they are copies. Columns that depend on each other also
    give an excess, but not in every column, and not in one class alone.
    """

    def within_class(keys: NDArray[Any]) -> Indices:
        codes: Indices = pd.factorize(pd.factorize(keys)[0] * (classes.max() + 1) + classes)[0]
        return codes

    def in_training(codes: Indices) -> Indices:
        counts: Indices = np.bincount(codes[:trained], minlength=codes.max() + 1)[codes[first]]
        return counts

    # Each input counts once in a class, or a few very common rows would decide.
    inputs = within_class(identity)
    first = trained + np.unique(inputs[trained:], return_index=True)[1]
    twins, peers, own = in_training(inputs), in_training(classes), classes[first]
    least, control = np.full((2, classes.max() + 1), np.inf)
    for cells, rest in columns:
        alike = in_training(within_class(rest))
        by_chance = in_training(within_class(cells)) / peers.clip(min=1)
        used = alike > 0
        excess, error = _excess(twins[used] / alike[used], by_chance[used], own[used], len(least))
        least, control = np.fmin(least, excess - error), np.fmin(control, excess)
    # Oversampling brings a class up to the largest other one, which shows what chance gives. If
    # that has too few alike rows to measure, it has no copies to speak of.
    sizes = np.bincount(classes[trained:], minlength=len(least))
    ranked = np.argsort(-sizes, stable=True)[:2]
    other = np.where(np.arange(len(sizes)) == ranked[0], ranked[-1], ranked[0])
    chance = np.where(np.isfinite(control), control, 0).clip(min=0)[other]
    flags: Flags = np.isfinite(least) & (least > chance + _LEAST_EXCESS)
    flags &= sizes <= _MOST_RATIO * sizes[other]
    return flags[classes]


def _excess(seen: Floats, expected: Floats, classes: Indices, count: int) -> tuple[Floats, Floats]:
    """For each class, Cohen's kappa and the reach of noise. NaN where too little is known."""

    def total(values: Floats) -> Floats:
        return np.bincount(classes, values, count).astype(float)

    room = total(1 - expected)
    room = np.where(room >= _LEAST_INPUTS, room, np.nan)
    kappa = total(seen - expected) / room
    residuals = seen - expected - kappa[classes] * (1 - expected)
    return kappa, _STANDARD_ERRORS * np.sqrt(total(residuals**2)) / room
