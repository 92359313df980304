"""Copies among the rows of a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit import kernels, stats
from auditkit.plugin import Floats, Indices, batches
from auditkit_data.matches import Matches, repeated

_MOST_COLUMNS_LEFT_OUT = 64
_JITTER = 0.05
"""In standard deviations of each column."""
_LEAST_DISTINCT_QUANTITIES = 20
_CHANCE_COPIES = 0.03
_QUERIES_FOR_THREADS, _QUERIES_AT_ONCE = 5_000, 65_536

Keys = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class _Column:
    cells: NDArray[Any]
    """Numbers, or the codes of categories."""
    distinct: int
    salt: np.uint64

    @property
    def is_quantity(self) -> bool:
        return self.cells.dtype.kind == "f" and self.distinct >= _LEAST_DISTINCT_QUANTITIES

    def keys(self, rows: Indices | slice) -> Keys:
        cells = self.cells[rows]
        if cells.dtype.kind != "f":
            return self._scrambled(np.arange(self.distinct + 1, dtype=np.uint64)).take(cells)
        cells = cells + 0.0  # which undoes −0
        cells[np.isnan(cells)] = np.nan
        return self._scrambled(cells.view(np.uint64))

    def _scrambled(self, keys: Keys) -> Keys:
        """In place, by the mixing step of SplitMix64, which keeps unequal keys unequal."""
        keys += self.salt
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            keys ^= keys >> shift
            keys *= factor
        keys ^= keys >> 31
        return keys


def match_rows(
    frame: pd.DataFrame, distinct: Mapping[str, int], trained: int, rng: np.random.Generator
) -> Matches:
    """A row's key is the sum of a random number for each cell, so a column can be taken out.

    In coarse data different people have equal rows. They then also have rows that differ in one
    column, and more often; a row with no such neighbour is distinctive.
    """
    columns = []
    for name, column in frame.items():
        numbers = stats.numbers_in(column)
        cells = column.cat.codes.to_numpy() if numbers is None else numbers
        salt = rng.integers(2**64, dtype=np.uint64)
        columns.append(_Column(cells, distinct[name] + column.hasnans, salt))
    columns.sort(key=lambda column: -column.distinct)
    every = slice(None)
    categorical = _sum([c for c in columns if not c.is_quantity], every, np.zeros(len(frame), "u8"))
    identity = pd.factorize(_sum([c for c in columns if c.is_quantity], every, categorical))[0]

    # From here on, the first row with each input stands for the rest. Training rows come first.
    first = np.flatnonzero(np.diff(np.maximum.accumulate(identity), prepend=-1))
    known = int(np.searchsorted(first, trained))
    quantities = [_standardised(c.cells)[first] for c in columns if c.is_quantity]
    near, crowded = _jittered(quantities, categorical[first], known), np.zeros(len(first), bool)
    left_out, kept = columns[:_MOST_COLUMNS_LEFT_OUT], columns[_MOST_COLUMNS_LEFT_OUT:]
    for rows, sets in _alike(left_out, first, _sum(kept, first, np.zeros(len(first), "u8"))):
        inputs = identity[rows]
        crowded[inputs] = True
        if len(columns) > 1:
            partners = _first_other(inputs, sets)
            usable = (near[inputs] < 0) & (partners < known)
            near[inputs[usable]] = partners[usable]

    # Where such neighbours abound, a few rows that lack one will still be equal by chance.
    lone_copies = (~crowded & (np.bincount(identity) > 1)).sum()
    telling = crowded.mean() < 0.5 and lone_copies > _CHANCE_COPIES * crowded.sum()
    near_rows = np.where(near < 0, -1, first[near])[identity]
    near_in_training = (near_rows[:trained] >= 0) | repeated(identity[:trained])
    return Matches(identity, ~crowded[identity] & telling, near_rows[trained:], near_in_training)


def _sum(columns: Sequence[_Column], rows: Indices | slice, start: Keys) -> Keys:
    total = start.copy()
    for column in columns:
        total += column.keys(rows)
    return total


def _alike(
    columns: Sequence[_Column], rows: Indices, others: Keys
) -> Iterator[tuple[Indices, Indices]]:
    """For each column in turn, the rows that differ from another only there, and their sets.

    `others` are the rows' keys in all other columns. A row that is alone in those can be dropped,
    so most rows are gone after the columns have been halved once or twice.
    """
    sets = pd.factorize(others)[0]
    shared = np.flatnonzero(repeated(sets))
    if not len(shared):
        return
    rows, others = rows[shared], others[shared]
    if len(columns) == 1:
        yield rows, sets[shared]
        return
    left, right = columns[: len(columns) // 2], columns[len(columns) // 2 :]
    yield from _alike(left, rows, _sum(right, rows, others))
    yield from _alike(right, rows, _sum(left, rows, others))


def _first_other(members: Indices, sets: Indices) -> Indices:
    """For each member, the least of the others in its set."""
    least, second = np.full((2, sets.max() + 1), members.max())
    np.minimum.at(least, sets, members)
    is_least = least[sets] == members
    np.minimum.at(second, sets[~is_least], members[~is_least])
    others: Indices = np.where(is_least, second[sets], least[sets])
    return others


def _standardised(numbers: Floats) -> Floats:
    known = np.isfinite(numbers)
    scaled = (numbers - numbers[known].mean()) / numbers[known].std()
    return np.asarray(np.where(known, scaled, scaled[known].min() - 1), np.float32)


def _jittered(quantities: list[Floats], categorical: Keys, known: int) -> Indices:
    """For each row, another among the first `known` that rounding or slight noise would give."""
    near, kinds = np.full(len(categorical), -1), pd.factorize(categorical)[0]
    rows = np.flatnonzero(repeated(kinds))
    trained = rows[rows < known]
    if not quantities or not len(trained):
        return near
    from scipy.spatial import KDTree

    points = np.array([kinds, *quantities], np.float32 if len(kinds) < 2**24 else float).T.copy()
    tree = KDTree(
        points.take(trained, axis=0), leafsize=16, compact_nodes=False, balanced_tree=False
    )
    # In the tree's own order, one search after another reads the same few leaves.
    rows = np.append(trained[tree.indices], rows[rows >= known])
    workers = kernels.thread_count() if len(rows) > _QUERIES_FOR_THREADS else 1
    search = partial(tree.query, k=2, p=np.inf, distance_upper_bound=_JITTER, workers=workers)
    parts = [search(points.take(some, axis=0))[1] for some in batches(rows, _QUERIES_AT_ONCE)]
    found = np.append(trained, -1)[np.concatenate(parts)]
    near[rows] = np.where(found[:, 0] == rows, found[:, 1], found[:, 0])
    return near
