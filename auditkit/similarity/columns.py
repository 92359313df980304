"""A table's rows as points, whatever mix of numbers, categories and gaps they hold.

Each column adds to the squared distance between two rows. Another category adds 1, as does a value
against a missing one, or a gap of about two standard deviations between numbers.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from auditkit.subject.arrays import Floats, Indices
from auditkit.subject.data import Dataset, Rows
from auditkit.subject.subject import Subject

_WIDEST_CODE = 24
_VALUES_FOR_A_SCALE = 100_000
_WILD, _FARTHEST = 1e4, 1e30


class ColumnSpace:
    """The model's input columns, on scales taken from the training data if there is any.

    `further` holds data sets to place besides the subject's own.
    """

    def __init__(self, subject: Subject, further: Sequence[Dataset] = ()) -> None:
        frames = {
            data.split: data.inputs.frame
            for data in (*subject.splits.values(), *further)
            if isinstance(data.inputs, Rows)
        }
        expected = subject.model.columns or {}
        self.description = "the columns that the model reads"
        self.columns: dict[str, Numbers | Categories] = {}
        for name in frames["test"]:
            cells = {split: frame[name] for split, frame in frames.items()}
            unordered = name in expected and expected[name].categories is not None
            is_number = not unordered and all(c.dtype.kind in "iufmM" for c in cells.values())
            self.columns[name] = Numbers(cells) if is_number else Categories(cells)

    def points(self, data: Dataset, rows: Indices) -> Floats:
        return place(list(self.columns.values()), data.split, rows)


def place(columns: "Sequence[Numbers | Categories]", split: str, rows: Indices) -> Floats:
    """These columns' coordinates, side by side in float32."""
    edges = [0, *accumulate(column.width for column in columns)]
    points = np.zeros((len(rows), max(edges[-1], 1)), np.float32)
    for column, (start, stop) in zip(columns, pairwise(edges), strict=True):
        column.fill(points[:, start:stop], split, rows)
    return points


class Numbers:
    """Standardised, then squeezed by asinh so that one wild value cannot decide a distance."""

    def __init__(self, cells: Mapping[str, pd.Series]) -> None:
        self.values = {split: _as_numbers(column) for split, column in cells.items()}
        reference = next(iter(self.values.values()))
        known = reference[np.isfinite(reference)] if np.isfinite(reference).any() else np.zeros(1)
        known = np.sort(known)[:: -(-len(known) // _VALUES_FOR_A_SCALE)].astype(np.float64)
        self.centre = known[len(known) // 2]
        tamed = np.clip(known, known[len(known) // 100], known[-1 - len(known) // 100])
        # Among few values, the outer hundredth may not hold a wild one.
        offsets = np.abs(known / 2 - self.centre / 2)
        usual = np.quantile(offsets[offsets > 0], 0.5, method="lower") if offsets.any() else 0
        tamed = tamed[offsets / _WILD <= usual]
        varied = [values for values in (tamed, known) if values[0] < values[-1]]
        self.spread = _deviation(varied[0]) if varied else max(abs(self.centre), 1.0)
        self.width = 1 if all(np.isfinite(values).all() for values in self.values.values()) else 2

    def fill(self, points: Floats, split: str, rows: Indices) -> None:
        cells = self.values[split][rows]
        with np.errstate(over="ignore"):
            values = np.arcsinh(((cells - self.centre) / self.spread).clip(-_FARTHEST, _FARTHEST))
        if self.width == 2:
            missing = ~np.isfinite(cells)
            values[missing] = 0
            points[:, 1] = missing
        points[:, 0] = values / 2


class Categories:
    """One code a value, with "missing" a value like any other."""

    def __init__(self, cells: Mapping[str, pd.Series]) -> None:
        levels, values = pd.factorize(pd.concat(cells.values()), use_na_sentinel=False)
        levels = levels.astype(np.min_scalar_type(len(values)))
        ends = np.cumsum([len(column) for column in cells.values()])
        self.levels = dict(zip(cells, np.split(levels, ends[:-1]), strict=True))
        counts = np.bincount(next(iter(self.levels.values())), minlength=len(values))
        # Ties go by spelling, so that a value's code does not depend on the order of the rows.
        commonest_first = np.lexsort((np.array(list(map(str, values)), dtype=object), -counts))
        self.codes = _codes(len(values))[commonest_first.argsort()].astype(np.float32)
        self.width = self.codes.shape[1]
        self.exact = len(values) <= _WIDEST_CODE
        """Whether any two values lie exactly 1 apart. If not, `levels` tells them apart exactly."""

    def fill(self, points: Floats, split: str, rows: Indices) -> None:
        points[:] = self.codes.take(self.levels[split][rows], axis=0)


def _deviation(values: Floats) -> float:
    """The standard deviation, even of numbers whose squares would overflow or vanish."""
    unit = 2.0 ** (np.frexp(np.abs(values).max())[1] - 1)
    return float((values / unit).std() * unit)


def _as_numbers(column: pd.Series) -> Floats:
    if column.dtype.kind in "mM":
        column = column.astype("int64").where(column.notna())
    plain = isinstance(column.dtype, np.dtype)
    numbers: Floats = column.to_numpy() if plain else column.to_numpy(np.float64, na_value=np.nan)
    return numbers


def _codes(count: int) -> Floats:
    """Points that lie 1 apart: exactly for the first few, and on average for any beyond them."""
    if count <= 2:
        return np.eye(count)[:, 1:]
    width = min(count, _WIDEST_CODE)
    rare = np.random.default_rng(0).standard_normal((count - width, width))
    rare /= np.linalg.norm(rare, axis=1, keepdims=True)
    codes: Floats = np.vstack([np.eye(width), rare]) / np.sqrt(2)
    return codes
