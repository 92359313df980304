"""Copies among the rows of a table."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit import stats
from auditkit.plugin import Floats, Indices
from auditkit_data.matches import Matches, repeated, source_of

_MOST_COLUMNS_LEFT_OUT = 64
_JITTER = 0.05
"""In standard deviations of each column."""
_LEAST_DISTINCT_QUANTITIES = 20
_SKETCH = 8
_CHANCE_COPIES = 0.03


def match_rows(frame: pd.DataFrame, trained: int, rng: np.random.Generator) -> Matches:
    """A row's key is the sum of a random number for each cell, so a column can be taken out.

    In coarse data different people have equal rows. They then also have rows that differ in one
    column, and more often; a row with no such neighbour is distinctive.
    """
    whole, categorical = np.zeros(len(frame), np.int64), np.zeros(len(frame), np.int64)
    parts: list[tuple[NDArray[np.int64], Indices]] = []
    quantities: list[Floats] = []
    for _, column in frame.items():
        numbers = stats.numbers_in(column)
        codes, values = pd.factorize(column if numbers is None else numbers, use_na_sentinel=False)
        keys = rng.integers(-(2**63), 2**63, len(values))
        whole += keys[codes]
        parts.append((keys, codes.astype(np.min_scalar_type(len(values)))))
        if numbers is None or len(values) < _LEAST_DISTINCT_QUANTITIES:
            categorical += keys[codes]
        else:
            quantities.append(_standardised(numbers))
    identity, distinct = pd.factorize(whole)
    crowded = np.zeros(len(distinct), bool)
    example = np.unique(identity, return_index=True)[1]
    near, near_in_training = _jittered(quantities, categorical, trained, rng)
    near_in_training = near_in_training | repeated(identity[:trained])
    parts.sort(key=lambda part: -len(part[0]))
    for keys, codes in parts[:_MOST_COLUMNS_LEFT_OUT]:
        alike = pd.factorize(whole - keys[codes])[0]
        crowded |= repeated(alike[example])
        if trained and len(parts) > 1:
            near = np.where(near < 0, source_of(alike, trained), near)
            near_in_training |= repeated(alike[:trained])
    # Where such neighbours abound, a few rows that lack one will still be equal by chance.
    lone_copies = (~crowded & (np.bincount(identity) > 1)).sum()
    telling = crowded.mean() < 0.5 and lone_copies > _CHANCE_COPIES * crowded.sum()
    distinctive = ~crowded[identity] & telling
    return Matches(identity, distinctive, near, near_in_training)


def _standardised(numbers: Floats) -> Floats:
    known = np.isfinite(numbers)
    scaled = (numbers - numbers[known].mean()) / numbers[known].std()
    return np.asarray(np.where(known, scaled, scaled[known].min() - 1), np.float32)


def _jittered(
    quantities: list[Floats], categorical: Indices, trained: int, rng: np.random.Generator
) -> tuple[Indices, stats.Flags]:
    """Rows with equal categories whose numbers differ only as rounding or slight noise would."""
    from scipy.spatial import KDTree

    if not quantities or trained < 2:
        return np.full(len(categorical) - trained, -1), np.zeros(trained, bool)
    points = np.column_stack(quantities)
    # A tree is quick in few dimensions only, so it searches a projection and the rest confirms.
    sketch = points @ np.linalg.qr(rng.normal(size=(points.shape[1], _SKETCH)))[0]
    sketch = np.column_stack([sketch, pd.factorize(categorical)[0]])
    tree, found = KDTree(sketch[:trained]), np.empty((len(sketch), 2), np.intp)
    # In the tree's own order, one search after another reads the same few leaves.
    order = np.r_[tree.indices, trained : len(sketch)]
    found[order] = tree.query(sketch[order], k=2, distance_upper_bound=3 * _JITTER)[1]
    other = np.where(found[:, 0] == np.arange(len(points)), found[:, 1], found[:, 0])
    close = other < trained
    close[close] = np.abs(points[close] - points[other[close]]).max(axis=1) <= _JITTER
    return np.where(close, other, -1)[trained:], close[:trained]
