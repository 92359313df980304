"""Exact values for a model whose log-odds are a sum of one term for each column.

Nothing is taken from the model's type. Each term is measured by changing that column alone, and
the terms must then add up to what the model really gives, on real rows and on mixed ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditkit.attribution.scores import Scorer
from auditkit.attribution.tables import Pool
from auditkit.plugin import Floats, Indices

TOLERANCE = 1e-5
"""Relative to the size of the terms. Single-precision models round at about a tenth of this."""
_POINTS_ON_A_LINE = 32
_MANY_VALUES = 128


@dataclass(frozen=True, eq=False)
class Terms:
    """Scores relative to the first class, and to the pool's first row."""

    pool: Pool
    anchor: Floats
    tables: list[Floats]
    """For each column, ``[distinct values, classes]``."""
    measured_one_by_one: int
    """The number of columns with many values that no line gave."""

    def column(self, at: int, rows: Indices, contrasts: Indices) -> Floats:
        table, codes = self.tables[at], self.pool.codes[rows, at]
        term: Floats = table[codes, contrasts[..., 0]] - table[codes, contrasts[..., 1]]
        return term

    def values(self, cases: Indices, contrasts: Indices) -> Floats:
        """``[cases, columns]``: each term, less its mean over the background."""
        values = np.empty((len(cases), len(self.tables)))
        for at, table in enumerate(self.tables):
            counts = np.bincount(self.pool.codes[self.pool.background, at], minlength=len(table))
            mean = counts @ table / counts.sum()
            usual = mean[contrasts[:, 0]] - mean[contrasts[:, 1]]
            values[:, at] = self.column(at, cases, contrasts) - usual
        return values

    def miss(self, codes: Indices, scores: Floats) -> float:
        """The worst relative error in predicting the scores of rows with these cells."""
        total = np.tile(self.anchor, (len(codes), 1))
        size = 1 + np.abs(total)
        for table, column in zip(self.tables, codes.T, strict=True):
            term = table.take(column, axis=0)
            total += term
            size += np.abs(term)
        return float(np.max(np.abs(total - _relative(scores)) / size))

    def miss_on_mixed(self, scorer: Scorer, count: int, rng: np.random.Generator) -> float:
        """The same on new rows, each part a case and part a background row."""
        own, other = rng.choice(self.pool.cases, count), rng.choice(self.pool.background, count)
        keep = rng.random((count, len(self.tables))) < rng.random((count, 1))
        codes = np.where(keep, self.pool.codes[own], self.pool.codes[other])
        return self.miss(codes, self.pool.scores(scorer, own, other, keep))


def measure_terms(pool: Pool, scorer: Scorer, trust_lines: bool = True) -> Terms:
    """A term that is straight at many points is extended as a line; `Terms.miss` then tests it."""
    rows = [np.unique(codes, return_index=True)[1] for codes in pool.codes.T]
    numbers = [
        _many_numbers(pool.frame.iloc[distinct, at]) if trust_lines else None
        for at, distinct in enumerate(rows)
    ]
    probes = [
        np.arange(len(r)) if x is None else _spread(x) for r, x in zip(rows, numbers, strict=True)
    ]
    anchor, tables = _alone(pool, scorer, [r[p] for r, p in zip(rows, probes, strict=True)])
    curved = [distinct[:0] for distinct in rows]
    for at, x in enumerate(numbers):
        if x is None:
            continue
        if (line := _line(x, probes[at], tables[at])) is None:
            curved[at] = rows[at]
        else:
            tables[at] = line
    if any(map(len, curved)):
        measured = _alone(pool, scorer, curved)[1]
        tables = [new if len(new) else old for old, new in zip(tables, measured, strict=True)]
    costly = [max(len(p), len(c)) > _MANY_VALUES for p, c in zip(probes, curved, strict=True)]
    return Terms(pool, anchor, tables, sum(costly))


def _relative(scores: Floats) -> Floats:
    return scores - scores[:, :1]


def _alone(pool: Pool, scorer: Scorer, rows: Sequence[Indices]) -> tuple[Floats, list[Floats]]:
    """Score the first row, and the change from giving it one cell of each of these rows."""
    sizes = [len(chosen) for chosen in rows]
    own = np.concatenate([[0], *rows]).astype(np.intp)
    keep = np.eye(len(rows), dtype=bool)[np.append(0, np.repeat(np.arange(len(rows)), sizes))]
    scores = _relative(pool.scores(scorer, own, np.zeros_like(own), keep))
    return scores[0], np.split(scores[1:] - scores[0], np.cumsum(sizes)[:-1])


def _many_numbers(cells: pd.Series) -> Floats | None:
    if len(cells) <= _MANY_VALUES or cells.dtype.kind not in "fiu":
        return None
    numbers: Floats = cells.to_numpy(float, na_value=np.nan)
    return numbers


def _spread(numbers: Floats) -> Indices:
    """Points from the least number to the greatest, and then those that are no finite number."""
    finite = np.flatnonzero(np.isfinite(numbers))
    ranks = np.linspace(0, len(finite) - 1, _POINTS_ON_A_LINE).round().astype(int)
    points = finite[numbers[finite].argsort()[ranks]]
    return np.append(points, np.flatnonzero(~np.isfinite(numbers)))


def _line(numbers: Floats, probes: Indices, measured: Floats) -> Floats | None:
    last = _POINTS_ON_A_LINE - 1
    least, greatest = numbers[probes[[0, last]]]
    along = (np.where(np.isfinite(numbers), numbers, least) - least) / (greatest - least)
    line: Floats = measured[0] + np.outer(along, measured[last] - measured[0])
    line[probes[last + 1 :]] = measured[last + 1 :]
    is_straight = np.allclose(line[probes], measured, rtol=TOLERANCE / 10, atol=TOLERANCE / 10)
    return line if is_straight else None
