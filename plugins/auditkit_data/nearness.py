"""Training cases that were edited too much to match, and still lie too close for new cases."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from auditkit import kernels, stats, wording
from auditkit.plugin import (
    Context,
    Examination,
    Floats,
    Indices,
    Metric,
    Result,
    SpoiledTest,
)
from auditkit.similarity import Copies, Numbers, SketchMatches, place, shuffled_rows

_SAMPLE, _LEAST_CONTROLS, _LEAST_TRAINING_CASES = 500, 100, 20
_MOST_CASES, _MOST_CELLS = 100_000, 3_200_000
_MOST_COLUMNS, _NEIGHBOURS = 32, 3
_TAILS = (0.002, 0.01, 0.05, 0.2)
_LEVEL, _TIMES_CHANCE = 1e-5, 3
_VARIANCE_BY_CHANCE = 0.05
"""At most, of the share of the cuts that a new case passes."""

Search = Callable[[Indices], Floats]
"""For some cases, how far their closest training case stands out from the next ones."""


def nearness(
    context: Context[Any], copies: Copies, frame: pd.DataFrame, marked: stats.Flags
) -> Result:
    """A new case has a training case that stands out no more often than training cases have.

    `marked` are the test cases already known to be spoiled. The others must pass, or no part of
    the test can be trusted.
    """
    matches, trained = copies.matches, copies.trained
    identity = matches.identity
    width = matches.vectors.shape[1] if isinstance(matches, SketchMatches) else 1
    pool = _each_input_once(identity, shuffled_rows(context, context.train, "nearness"))
    if len(pool) < _LEAST_TRAINING_CASES:
        return Result()
    pool = pool[: min(_MOST_CASES, _MOST_CELLS // width)]
    # A test case with no copy in training compares with a training case that has none.
    times = np.bincount(identity[:trained])[identity[pool]]
    if isinstance(matches, SketchMatches):
        times += ((matches.near >= 0) | ~matches.searched)[pool]
    pool = pool[np.argsort(times, stable=True)]
    controls = min(max((times == times.min()).sum(), _LEAST_CONTROLS), len(pool), _SAMPLE)
    tested = _each_input_once(identity, trained + shuffled_rows(context, context.test, "nearness"))
    # Equal inputs have a test of their own, which allows for coincidence.
    tested = tested[~np.isin(identity[tested], identity[:trained])]
    sample, rest = tested[:_SAMPLE], tested[~marked[tested - trained]][:_SAMPLE]
    queries = np.union1d(sample, rest)
    rows = np.append(pool, queries)
    is_sample, is_rest = np.isin(queries, sample), np.isin(queries, rest)

    grades, suspects = np.zeros(len(queries)), np.zeros(len(queries), bool)
    for search in _searches(copies, frame, rows, len(pool)):
        scores = search(np.append(np.arange(controls), np.arange(len(pool), len(rows))))
        usual, own = scores[:controls], scores[controls:]
        grades = np.maximum(grades, (own[:, None] > _cuts(usual)).mean(axis=1))
        suspects[is_rest] |= _too_near(own[is_rest], usual, context.settings.overlap_tolerance)

    sought = "Test cases that are edited training cases"
    result = Result(
        metrics={"too_near": _metric(grades[is_sample], controls)},
        examined=[Examination(sought=sought, covers=["overlap", "too_near"], cases=len(queries))],
    )
    if not suspects.any():
        return result
    finding = SpoiledTest(
        code="data.overlap",
        severity="warning",
        message=f"Of {len(rest):,} {'other ' * bool(marked.any())}test cases tried, "
        f"{wording.percent(suspects.sum() / len(rest))} lie unusually close to one training case, "
        "as edited copies would, so the whole test may flatter the model.",
        action="Find out how the test data was made. Test on cases that do not stem from "
        "training cases, and repeat the audit.",
        cases=[context.test.case(row) for row in queries[suspects][:20] - trained],
        about=["nearness"],
        metrics=["too_near"],
    )
    return result + Result(findings=[finding])


def _each_input_once(identity: Indices, rows: Indices) -> Indices:
    return rows.compress(~pd.Series(identity[rows]).duplicated())


def _cuts(usual: Floats) -> Floats:
    return np.asarray(np.quantile(usual, 1 - np.array(_TAILS), method="higher"))


def _metric(grades: Floats, controls: int) -> Metric:
    """The training cases that set the cuts are a sample too."""
    grades = grades if len(grades) else np.zeros(1)
    variance = max(grades.var(), _VARIANCE_BY_CHANCE) * (1 / len(grades) + 1 / controls)
    return Metric(value=grades.mean(), standard_error=np.sqrt(variance))


def _too_near(own: Floats, usual: Floats, least: float) -> stats.Flags:
    """The cases beyond the highest cut that far more of them pass than of the training cases."""
    for cut in _cuts(usual):
        beyond = own > cut
        hits, by_chance = beyond.sum(), (usual > cut).sum()
        expected = _TIMES_CHANCE * by_chance / len(usual) + least
        if hits > 1 and beyond.mean() >= expected:
            from scipy.stats import hypergeom

            if hypergeom.sf(hits - 1, len(own) + len(usual), hits + by_chance, len(own)) < _LEVEL:
                return np.asarray(beyond)
    return np.zeros(len(own), bool)


def _searches(copies: Copies, frame: pd.DataFrame, rows: Indices, pool: int) -> list[Search]:
    """Among `rows`, of which the first `pool` are training cases."""
    matches = copies.matches
    if isinstance(matches, SketchMatches):
        return [partial(_by_distance, matches.vectors[rows], None, pool)]
    names = sorted(frame, key=lambda name: -matches.distinct[name])[:_MOST_COLUMNS]
    cells = frame[names].take(rows)
    codes = np.empty(cells.shape, np.float32)
    for at, name in enumerate(names):
        codes[:, at] = pd.factorize(cells[name], use_na_sentinel=False)[0]
    # The rarer it is for two cases to agree in a column, the more it says when they do.
    shares = (np.bincount(column[:pool].astype(int)) / pool for column in codes.T)
    surprise = np.array([-np.log(np.minimum(each @ each, 1)) for each in shares], np.float32)
    is_number = np.array([cells[name].dtype.kind in "iufmM" for name in names])
    numbers = [Numbers({"": cells[name]}) for name in np.array(names, object)[is_number]]
    points = np.hstack([place(numbers, "", np.arange(len(rows))), codes[:, ~is_number]])
    return [
        partial(_by_agreement, codes, surprise, pool),
        *[partial(_by_distance, points, np.ones(sum(~is_number), np.float32), pool)]
        * bool(numbers),
    ]


def _by_distance(points: Floats, costs: Floats | None, pool: int, rows: Indices) -> Floats:
    """For slight changes to many numbers. As a ratio, it is the same in dense and sparse parts."""
    closest, further = _distances(points, costs, pool, rows)
    # Coarse rows that are equal but for their last digits are so by chance.
    return np.where(closest > 1e-10, 1 - closest / further.clip(min=1e-10), 0).round(5)


def _by_agreement(codes: Floats, surprise: Floats, pool: int, rows: Indices) -> Floats:
    """For any change to a few columns."""
    closest, further = _distances(codes, surprise, pool, rows)
    return (further - closest).round(3)


def _distances(
    points: Floats, costs: Floats | None, pool: int, rows: Indices
) -> tuple[Floats, Floats]:
    own = np.arange(1, len(points) + 1)[:, None]
    distances = kernels.nearest_points(
        points[:pool], points[rows], _NEIGHBOURS, marks=(own[:pool], own[rows]), costs=costs
    )[0]
    return distances[:, 0], distances[:, -1]
