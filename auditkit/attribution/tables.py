"""Rows that take some columns from one case and the rest from another."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit.attribution.scores import Scorer
from auditkit.subject.arrays import Floats, Indices
from auditkit.subject.data import Dataset, Rows
from auditkit.subject.subject import Subject

Masks: TypeAlias = NDArray[np.bool_]
"""``[rows, features]``: true where the case keeps its own feature."""

_CELLS_IN_A_BLOCK = 1 << 19


def reference(subject: Subject) -> Dataset:
    """The cases whose values stand in for a hidden column."""
    return subject.test if subject.train is None else subject.train


def input_columns(subject: Subject) -> list[str]:
    inputs = subject.test.inputs
    return list(inputs.frame.columns) if isinstance(inputs, Rows) else []


def sample_rows(count: int, most: int, rng: np.random.Generator) -> Indices:
    """All rows if there are few enough, or else a random choice, in order."""
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False))


class Pool:
    """Some cases, followed by background rows. Every mixed cell is a cell of one of them."""

    def __init__(self, cases: pd.DataFrame, background: pd.DataFrame) -> None:
        self.columns: list[str] = list(cases.columns)
        self.cases = np.arange(len(cases))
        self.background = len(cases) + np.arange(len(background))
        self.frame = pd.concat([cases, background], ignore_index=True)
        for name, dtype in cases.dtypes.items():
            # Splits with different categories were joined as plain objects.
            if isinstance(dtype, pd.CategoricalDtype) and self.frame[name].dtype != dtype:
                seen = pd.Index(self.frame[name].dropna().unique())
                categories = dtype.categories.union(seen, sort=False)
                self.frame[name] = pd.Categorical(self.frame[name], categories, dtype.ordered)
        dtype, *others = set(self.frame.dtypes)
        is_one_array = not others and isinstance(dtype, np.dtype) and dtype.kind in "fiub"
        self._numbers = np.ascontiguousarray(self.frame.to_numpy()) if is_one_array else None

    @cached_property
    def _series(self) -> list[tuple[str, pd.Series]]:
        return list(self.frame.items())

    @cached_property
    def codes(self) -> Indices:
        """``[rows, columns]``: equal cells, missing ones too, have equal codes from 0 up."""
        columns = [pd.factorize(cells, use_na_sentinel=False)[0] for _, cells in self._series]
        return np.array(columns, dtype=np.int32).T

    def differ(self, own: Indices | int, other: Indices) -> Masks:
        """``[rows, columns]``: where two rows hold different values."""
        cells = self.codes if self._numbers is None else self._numbers
        first, second = cells[own], cells[other]
        # Only a missing number differs from itself.
        different: Masks = (first != second) & ((first == first) | (second == second))
        return different

    def mix(self, own: Indices, other: Indices, keep: Masks) -> pd.DataFrame:
        """With the names and types that the model expects."""
        if self._numbers is not None:
            cells = np.where(keep, self._numbers.take(own, 0), self._numbers.take(other, 0))
            return pd.DataFrame(cells, columns=self.frame.columns, copy=False)
        mixed: dict[str, Any] = {}
        for (name, column), kept in zip(self._series, keep.T, strict=True):
            cells = column.array.take(np.where(kept, own, other))
            mixed[name] = pd.Series(cells, dtype=column.dtype, copy=False)
        return pd.DataFrame(mixed, copy=False)

    def blocks(
        self, scorer: Scorer, own: Indices, other: Indices, keep: Masks
    ) -> Iterator[tuple[slice, Floats]]:
        """Score mixed rows in blocks that stay in the processor's cache."""
        size = min(scorer.model.batch_size, max(_CELLS_IN_A_BLOCK // len(self.columns), 64))
        for start in range(0, len(keep), size):
            block = slice(start, start + size)
            yield block, scorer(self.mix(own[block], other[block], keep[block]))

    def scores(self, scorer: Scorer, own: Indices, other: Indices, keep: Masks) -> Floats:
        """``[rows, classes]``."""
        return np.concatenate([scores for _, scores in self.blocks(scorer, own, other, keep)])
