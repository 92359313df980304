"""LIME for a row: the surrogate has one term for each band of values that a column can move to."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from auditkit import stats
from auditkit.attribution.method import AttributionContext
from auditkit.attribution.outliers import ordinary_rows, weighted_rows
from auditkit.attribution.scores import (
    Contrast,
    Scorer,
    closest_contrasts,
    gaps,
    natural_scorer,
)
from auditkit.attribution.solver import Fit, Values, shares
from auditkit.attribution.tables import Masks, Pool, Side, input_columns, reference
from auditkit.plugin import Column, Dataset, Floats, Indices, Model
from auditkit_lime.surrogate import SurrogateFitter, fit_surrogate, neighbours

_SAMPLES = 4_000
_SAMPLES_A_COLUMN = 30
_RUNS_IN_A_SUMMARY = 100_000
_LEAST_CASES = 30
_BACKGROUND = 2_000
_MOST_COLUMNS_WITH_REPEATS = 16
_LEAST_BANDS, _MOST_BANDS, _USUAL_TERMS = 3, 8, 128


class RowSolver:
    def __init__(self, context: AttributionContext) -> None:
        self.context, self.fitter, subject = context, SurrogateFitter(), context.subject
        self.scorer = natural_scorer(subject, context.outputs(subject.test))
        self.width, data = len(input_columns(subject)), reference(subject)
        self.samples = context.settings.samples or _SAMPLES
        most = context.settings.background or _BACKGROUND
        background = data.inputs.take(ordinary_rows(context, data, most, context.rng("background")))
        self.background = Side(background)
        # The surrogate's term for each background cell, and the terms of each column.
        self.bands, self.owners = _terms(background, subject.model.columns or {})
        self.marks = _marks(background) if self.width <= _MOST_COLUMNS_WITH_REPEATS else None
        self.procedure = {
            "solver": self.fitter.description,
            "background": f"{len(background):,} of {len(data):,} {data.split} cases",
        }

    def summary(self) -> Values:
        context, test = self.context, self.context.test
        samples, outputs = self._enough(self.samples // 2), context.outputs(test)
        most = context.settings.cases or max(_RUNS_IN_A_SUMMARY // samples, _LEAST_CASES)
        rows, weights = weighted_rows(context, test, most, context.rng("summary"))
        contrasts = closest_contrasts(context.subject.goal, outputs.predictions[rows])
        pool = self._pool(test, rows)

        def fit(at: int) -> Fit:
            case = test.case(rows[at])
            return self._fit(self.scorer, pool, at, tuple(contrasts[at]), samples, case)

        fits = context.map(fit, range(len(rows)), "Local fits")
        people = None if test.people is None else test.people[rows]
        sizes = np.abs([fit.values for fit in fits]) * weights[:, None]
        means = [stats.mean(column, people) for column in sizes.T]
        checks = self.fitter.checks(fits)
        procedure = self.procedure | {
            "cases": f"{len(rows):,} of {len(test):,}",
            "neighbours": f"{samples:,} for each case",
        }
        metrics = self.fitter.metrics(fits)
        parts = shares(sizes, people)
        return Values(means, self.scorer.unit, checks, procedure, metrics, parts, len(rows))

    def decision(self, data: Dataset, row: int, contrast: Contrast) -> Values:
        rows = np.array([row])
        pool, samples = self._pool(data, rows), self._enough(self.samples)
        fit = self._fit(self.scorer, pool, 0, contrast, samples, data.case(row))
        checks = self.fitter.checks([fit])
        return Values(fit.estimates, self.scorer.unit, checks, self.procedure)

    def rough(self, model: Model, row: int, contrast: Contrast) -> Floats:
        pool, samples = self._pool(self.context.test, np.array([row])), self._enough(500)
        return self._fit(self.scorer.under(model), pool, 0, contrast, samples, "rough").values

    def _enough(self, samples: int) -> int:
        return max(samples, _SAMPLES_A_COLUMN * self.width)

    def _pool(self, data: Dataset, rows: Indices) -> Pool:
        return Pool(data.inputs.take(rows), self.background)

    def _fit(
        self, scorer: Scorer, pool: Pool, case: int, contrast: Contrast, count: int, purpose: str
    ) -> Fit:
        """Each of `count` neighbours takes its hidden columns from one random background row."""
        rng = self.context.rng(purpose)
        width = self.owners.shape[1]
        keep = neighbours(len(pool.columns), count, rng)
        donors = rng.integers(len(pool.background), size=count)

        # A cell that equals the case's own is no change, and falls to the constant term.
        cases = pool.sides[0]
        own = cases if len(cases.frame) == 1 else Side(cases.frame.iloc[[case]])
        moves = self.bands * self.background.unlike(own)
        moved = moves.take(donors, axis=0)
        moved *= ~keep
        fresh, places = self._distinct(donors, moved != 0)
        others = pool.background[donors[fresh]]
        scores = pool.scores(scorer, np.full(len(fresh), case), others, keep[fresh])
        cells = np.flatnonzero(moved != 0)
        terms = np.zeros((count, width), dtype=np.float32)
        terms.ravel()[cells // keep.shape[1] * width + moved.ravel()[cells]] = 1
        terms[:, 0] = 1
        # A column's effect is what the score loses, on average, when a donor's value replaces it.
        chances = np.bincount(moves.ravel(), minlength=width) / len(moves)
        return fit_surrogate(terms, gaps(scores, contrast)[places], -chances * self.owners)

    def _distinct(self, donors: Indices, changed: Masks) -> tuple[Indices, Indices]:
        """The neighbours to score, and the place of each among them. Narrow tables repeat many."""
        if self.marks is None:
            return np.arange(len(donors)), np.arange(len(donors))
        sums = np.einsum("nc,nc->n", self.marks.take(donors, axis=0), changed)
        return np.unique(sums, return_index=True, return_inverse=True)[1:]


def _marks(background: pd.DataFrame) -> Indices:
    """A random 64-bit number for each value of each column, so that a sum tells rows apart."""
    marks = np.random.default_rng(0).integers(1 << 64, size=background.shape, dtype=np.uint64)
    codes = [pd.factorize(cells, use_na_sentinel=False)[0] for _, cells in background.items()]
    return np.take_along_axis(marks, np.column_stack(codes), axis=0)


def _terms(background: pd.DataFrame, expected: Mapping[str, Column]) -> tuple[Indices, Masks]:
    most = int(np.clip(_USUAL_TERMS // background.shape[1], _LEAST_BANDS, _MOST_BANDS))
    bands = np.column_stack(
        [
            _bands(cells, most, expected.get(name, Column()).categories is None)
            for name, cells in background.items()
        ]
    )
    sizes = bands.max(axis=0) + 1
    columns = np.arange(len(sizes))
    owners = np.append(-1, np.repeat(columns, sizes)) == columns[:, None]
    terms = bands + 1 + np.cumsum(sizes) - sizes
    return terms.astype(np.min_scalar_type(terms.max())), owners


def _bands(cells: pd.Series, most: int, may_be_ordered: bool) -> Indices:
    """Each value alone if there are few; else ranges of numbers, or the commonest categories."""
    codes: Indices = pd.factorize(cells, use_na_sentinel=False)[0]
    if codes.max() < most:
        return codes
    if not may_be_ordered or cells.dtype.kind not in "fiu":
        places = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        return np.minimum(places, most - 1)[codes]
    numbers = cells.to_numpy(float, na_value=np.nan)
    # The root keeps one common value, such as zero, from taking up all the bands.
    values, at, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    weights = np.sqrt(counts)
    bands = ((np.cumsum(weights) - weights / 2) * most / weights.sum()).astype(np.intp)
    bands[np.isnan(values)] = most
    return np.unique(bands, return_inverse=True)[1][at]
