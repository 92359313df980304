"""Rows that take some columns from one case and the rest from another."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from auditkit.attribution.scores import Scorer
from auditkit.subject.arrays import Floats, Indices
from auditkit.subject.data import Dataset, Rows
from auditkit.subject.heap import keep_freed_memory
from auditkit.subject.model import Encoding
from auditkit.subject.subject import Subject

Masks: TypeAlias = NDArray[np.bool_]
"""``[rows, features]``: true where the case keeps its own feature."""

_CELLS_IN_A_BLOCK = 1 << 19
_CELLS_HELD_ENCODED = 1 << 23


def reference(subject: Subject) -> Dataset:
    """The cases whose values stand in for a hidden column."""
    return subject.test if subject.train is None else subject.train


def input_columns(subject: Subject) -> list[str]:
    inputs = subject.test.inputs
    return list(inputs.frame.columns) if isinstance(inputs, Rows) else []


def sample_rows(count: int, most: int, rng: np.random.Generator) -> Indices:
    """All rows if there are few enough, or else a random choice, in order."""
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False))


class Side:
    """Rows, with what is worked out about them once, however many pools they join."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._encoded: dict[Encoding, Any] = {}

    @cached_property
    def numbers(self) -> NDArray[Any] | None:
        """One array, where every column holds the same type of number."""
        dtype, *others = set(self.frame.dtypes)
        is_one_array = not others and isinstance(dtype, np.dtype) and dtype.kind in "fiub"
        return np.ascontiguousarray(self.frame.to_numpy()) if is_one_array else None

    def encoded(self, encoding: Encoding) -> Any:
        if encoding not in self._encoded:
            rows = encoding.encode(self.frame)
            is_sparse = sparse.issparse(rows)
            self._encoded[encoding] = rows.tocsr() if is_sparse else np.ascontiguousarray(rows)
        return self._encoded[encoding]

    def unlike(self, case: "Side") -> Masks:
        """``[rows, columns]``: where these rows differ from a single case."""
        if self.numbers is not None and case.numbers is not None:
            return _differ(self.numbers, case.numbers)
        values, columns, places = self._distinct
        different: Masks = (values != _objects(case.frame)[0, columns])[places]
        return different

    @cached_property
    def _distinct(self) -> tuple[NDArray[Any], Indices, Indices]:
        """Each column's distinct values, the column of each, and each cell's place among them."""
        codes = _codes(self.frame)
        counts = codes.max(axis=0) + 1
        places = codes + counts.cumsum() - counts
        values = np.empty(counts.sum(), dtype=object)
        values[places] = _objects(self.frame)
        return values, np.repeat(np.arange(len(counts)), counts), places


class Pool:
    """Some cases, followed by background rows. Every mixed cell is a cell of one of them."""

    def __init__(
        self,
        cases: pd.DataFrame | Side,
        background: pd.DataFrame | Side,
        encodes_once: bool = True,
    ) -> None:
        """With `encodes_once`, rows are mixed after the model's `Encoding`, if it has one."""
        self.sides = [s if isinstance(s, Side) else Side(s) for s in (cases, background)]
        first, second = (side.frame for side in self.sides)
        self.columns: list[str] = first.columns.tolist()
        self.cases = np.arange(len(first))
        self.background = len(first) + np.arange(len(second))
        self._encodes_once = encodes_once
        self._encoded: dict[Encoding, Any] = {}

    @cached_property
    def frame(self) -> pd.DataFrame:
        frame = pd.concat([side.frame for side in self.sides], ignore_index=True)
        for name, dtype in self.sides[0].frame.dtypes.items():
            # Splits with different categories were joined as plain objects.
            if isinstance(dtype, pd.CategoricalDtype) and frame[name].dtype != dtype:
                seen = pd.Index(frame[name].dropna().unique())
                categories = dtype.categories.union(seen, sort=False)
                frame[name] = pd.Categorical(frame[name], categories, dtype.ordered)
        return frame

    @cached_property
    def _numbers(self) -> NDArray[Any] | None:
        first, second = (side.numbers for side in self.sides)
        if first is None or second is None or first.dtype != second.dtype:
            return None
        return np.concatenate([first, second])

    @cached_property
    def _series(self) -> list[tuple[str, pd.Series]]:
        return list(self.frame.items())

    @cached_property
    def codes(self) -> Indices:
        """``[rows, columns]``: equal cells, missing ones too, have equal codes from 0 up."""
        return _codes(self.frame)

    def differ(self, own: Indices | int, other: Indices) -> Masks:
        """``[rows, columns]``: where two rows hold different values."""
        cells = self.codes if self._numbers is None else self._numbers
        return _differ(cells[own], cells[other])

    def mix(self, own: Indices, other: Indices, keep: Masks) -> pd.DataFrame:
        """With the names and types that the model expects."""
        if self._numbers is not None:
            cells = _mix_dense(self._numbers, own, other, keep)
            return pd.DataFrame(cells, columns=self.sides[0].frame.columns, copy=False)
        mixed: dict[str, Any] = {}
        for (name, column), kept in zip(self._series, keep.T, strict=True):
            cells = column.array.take(np.where(kept, own, other))
            mixed[name] = pd.Series(cells, dtype=column.dtype, copy=False)
        return pd.DataFrame(mixed, copy=False)

    def blocks(
        self, scorer: Scorer, own: Indices, other: Indices, keep: Masks
    ) -> Iterator[tuple[slice, Floats]]:
        """Score mixed rows in blocks that stay in the processor's cache."""
        keep_freed_memory()
        mix: Any = self.mix
        cells = len(self.columns)
        if (encoding := scorer.model.encoding) and self._can_hold(encoding):
            mix, cells = partial(self._mix_encoded, encoding), encoding.cells
            scorer = replace(scorer, model=encoding.rest)
        size = min(scorer.model.batch_size, max(_CELLS_IN_A_BLOCK // cells, 64))
        for start in range(0, len(keep), size):
            block = slice(start, start + size)
            yield block, scorer(mix(own[block], other[block], keep[block]))

    def scores(self, scorer: Scorer, own: Indices, other: Indices, keep: Masks) -> Floats:
        """``[rows, classes]``."""
        return np.concatenate([scores for _, scores in self.blocks(scorer, own, other, keep)])

    def _can_hold(self, encoding: Encoding) -> bool:
        rows = len(self.cases) + len(self.background)
        return self._encodes_once and rows * encoding.cells <= _CELLS_HELD_ENCODED

    def _mix_encoded(self, encoding: Encoding, own: Indices, other: Indices, keep: Masks) -> Any:
        if encoding not in self._encoded:
            parts = [side.encoded(encoding) for side in self.sides if len(side.frame)]
            join = sparse.vstack if sparse.issparse(parts[0]) else np.concatenate
            self._encoded[encoding] = join(parts)
        if sparse.issparse(rows := self._encoded[encoding]):
            return _mix_sparse(rows, own, other, keep, encoding.origins)
        return _mix_dense(rows, own, other, keep.take(encoding.origins, axis=1))


def _codes(frame: pd.DataFrame) -> Indices:
    columns = [pd.factorize(cells, use_na_sentinel=False)[0] for _, cells in frame.items()]
    return np.array(columns, dtype=np.int32).T


def _objects(frame: pd.DataFrame) -> NDArray[Any]:
    cells = frame.to_numpy(object)
    return np.where(pd.isna(cells), np.array(None), cells)


def _differ(first: NDArray[Any], second: NDArray[Any]) -> Masks:
    # Only a missing number differs from itself.
    different: Masks = (first != second) & ((first == first) | (second == second))
    return different


def _mix_dense(rows: NDArray[Any], own: Indices, other: Indices, keep: Masks) -> NDArray[Any]:
    """Chooses by the numbers' bits, because `numpy.where` branches on every random cell."""
    bits = rows.view(f"u{rows.itemsize}")
    is_one_case = (own == own[0]).all()
    mine, mixed = bits[own[0]] if is_one_case else bits.take(own, 0), bits.take(other, 0)
    mixed ^= mine
    mixed *= ~keep
    mixed ^= mine
    return mixed.view(rows.dtype)


def _mix_sparse(rows: Any, own: Indices, other: Indices, keep: Masks, origins: Indices) -> Any:
    """Stored zeros stay stored: to some models, a cell that is not stored is missing."""
    both = rows[np.column_stack([own, other]).ravel()]
    wanted = np.stack([keep, ~keep], axis=1).ravel()
    starts = np.repeat(np.arange(0, wanted.size, keep.shape[1]), np.diff(both.indptr))
    taken = np.flatnonzero(wanted[starts + origins[both.indices]])
    ends = np.searchsorted(taken, both.indptr[::2]).astype(both.indptr.dtype)
    mixed = type(rows)((both.data[taken], both.indices[taken], ends), (len(own), rows.shape[1]))
    mixed.sort_indices()
    return mixed
