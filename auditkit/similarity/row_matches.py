"""Copies among the rows of a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from auditkit import kernels, stats
from auditkit.similarity.matches import RowMatches, repeated, runs
from auditkit.similarity.oversampling import oversampled_classes
from auditkit.subject.arrays import LARGEST, Floats, Indices
from auditkit.subject.data import Dataset, Rows
from auditkit.subject.model import Column
from auditkit.subject.subject import Subject

_MOST_COLUMNS_LEFT_OUT, _COLUMNS_FOR_OVERSAMPLING = 64, 12
_JITTER = 0.05
"""In standard deviations of each column."""
_LEAST_DISTINCT_QUANTITIES = 20
_CHANCE_COPIES, _LEVEL = 0.12, 0.005
"""Equal pairs that chance may give for each pair that differs in one column."""
_MOST_CODES, _RECENT_COLUMNS = 100, 16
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


def joined_rows(subject: Subject, datasets: Sequence[Dataset]) -> pd.DataFrame:
    """All inputs as one table. Categories become codes, so that their text is compared once."""
    expected = subject.model.columns or {}
    frames = [data.inputs.frame for data in datasets if isinstance(data.inputs, Rows)]
    columns = pd.concat(frames, ignore_index=True).items()
    typed = {name: _typed(column, expected.get(name, Column())) for name, column in columns}
    return pd.DataFrame(typed, copy=False)


def _typed(column: pd.Series, expected: Column) -> pd.Series:
    if expected.categories is None and stats.numbers_in(column) is not None:
        return column
    codes, values = pd.factorize(column, sort=column.dtype.kind in "biuf")
    return pd.Series(pd.Categorical.from_codes(codes, range(len(values)), validate=False))


def _count_values(column: pd.Series) -> int:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return len(column.dtype.categories)
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind != "f":
        return int(column.nunique())
    # A hash table of a million different numbers would outgrow the processor's caches.
    ordered = np.sort(column.dropna().to_numpy())
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + bool(len(ordered))


def _columns(frame: pd.DataFrame, distinct: Mapping[str, int]) -> list[_Column]:
    """Those with the most values first.

    One fact must be one column, or no two rows could differ in it alone. So a run of one-hot
    columns is joined, and a column that only recodes another is dropped.
    """
    found: list[tuple[NDArray[Any], int]] = []
    hot = None
    for name, column in frame.items():
        numbers = stats.numbers_in(column)
        cells = column.cat.codes.to_numpy() if numbers is None else numbers
        count = distinct[name] + column.hasnans
        flags = cells == cells.max() if count == 2 and not column.hasnans else None
        recent = found[-_RECENT_COLUMNS:] if 2 < count <= min(_MOST_CODES, len(cells) / 10) else []
        if flags is not None and hot is not None and not (flags & (hot > 0)).any():
            level = found[-1][1]
            hot[flags] = level
            found[-1] = hot, level + 1
        elif count > 1 and not any(n == count and _recodes(cells, c) for c, n in recent):
            hot = None if flags is None else flags.astype(np.int32)
            found.append((cells, count))
    salts = np.random.default_rng(0).integers(2**64, size=len(found), dtype=np.uint64)
    columns = [_Column(*pair, salt) for pair, salt in zip(found, salts, strict=True)]
    return sorted(columns, key=lambda column: -column.distinct)


def _recodes(cells: NDArray[Any], other: NDArray[Any]) -> bool:
    return all(
        np.array_equal(*(pd.factorize(c[:end], use_na_sentinel=False)[0] for c in (cells, other)))
        for end in (64, len(cells))
    )


def match_rows(frame: pd.DataFrame, trained: int, classes: Indices | None = None) -> RowMatches:
    """A row's key is the sum of a random number for each cell, so a column can be taken out.

    In coarse data different people have equal rows. They then also have rows that differ in one
    column, and more often; a row with no such neighbour is distinctive.
    """
    distinct = {name: _count_values(column) for name, column in frame.items()}
    every, zeros = slice(None), np.zeros(len(frame), np.uint64)
    columns = _columns(frame, distinct) or [_Column(zeros.view(np.int64), 1, np.uint64(0))]
    categorical = _sum([c for c in columns if not c.is_quantity], every, zeros)
    measured = _sum([c for c in columns if c.is_quantity], every, zeros)
    identity = pd.factorize(whole := categorical + measured)[0]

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
    lone_copies = ~crowded & (np.bincount(identity) > 1)
    telling = crowded.mean() < 0.5 and _beyond_chance(lone_copies.sum(), crowded.sum() / 2)
    distinctive = ~crowded[identity] & telling
    if trained:
        # Training rows may be duplicated on purpose, which says nothing about the test rows.
        tested = np.bincount(identity[trained:], minlength=len(first)) > 0
        distinctive[trained:] &= _beyond_chance(lone_copies[tested].sum(), crowded[tested].sum())
    oversampled = np.zeros(len(frame), bool)
    if classes is not None and trained and (repeated(identity) & ~distinctive).any():
        cells = (column.keys(every) for column in columns[:_COLUMNS_FOR_OVERSAMPLING])
        oversampled = oversampled_classes(
            identity, classes, trained, ((c, whole - c) for c in cells)
        )
    near_rows = np.where(near < 0, -1, first[near])[identity]
    return RowMatches(
        identity, distinctive, near_rows, oversampled, distinct, measured.view(np.int64)
    )


def _beyond_chance(equal: float, differing: float) -> bool:
    return bool(equal and special.pdtrc(equal - 1, _CHANCE_COPIES * differing) < _LEVEL)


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
    known = np.abs(numbers) < LARGEST
    scaled = (np.where(known, numbers, 0) - numbers[known].mean()) / numbers[known].std()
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
    parts = [search(points.take(some, axis=0))[1] for some in runs(rows, _QUERIES_AT_ONCE)]
    found = np.append(trained, -1)[np.concatenate(parts)]
    near[rows] = np.where(found[:, 0] == rows, found[:, 1], found[:, 0])
    return near
