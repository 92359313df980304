"""Rows that were made up between real ones before the data was split, as SMOTE makes them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from auditkit import kernels, stats, wording
from auditkit.plugin import LARGEST, Context, Examination, Floats, Indices, Result, SpoiledTest
from auditkit.similarity import RowMatches
from auditkit_data.shares import share_metric

_SAMPLE, _NEIGHBOURS = 400, 24
_LEAST_COLUMNS, _MOST_COLUMNS = 3, 32
_LEAST_VALUES = 20
_ANGLE = 1e-3
"""In radians. It allows for numbers that were saved with few digits."""
_LEVEL, _TIMES_CHANCE = 1e-4, 5


def interpolation(context: Context[Any], frame: pd.DataFrame, matches: RowMatches) -> Result:
    """A made-up row lies on a line with two others. In honest data no class does so far more."""
    train, test = context.train, context.test
    numeric = [name for name in frame if frame[name].dtype.kind in "iuf"]
    # Whole numbers lie on lines by chance, and rounding takes made-up rows off theirs.
    fine = [
        name
        for name in numeric
        if matches.distinct[name] >= _LEAST_VALUES and frame[name].dtype.kind == "f"
        if (frame[name] % 1 > 0).any()
    ][:_MOST_COLUMNS]
    if len(fine) < _LEAST_COLUMNS or len(train) < _NEIGHBOURS:
        return Result()
    # SMOTE looks for its neighbours in the columns as they are, unscaled.
    names = list(dict.fromkeys([*fine, *numeric]))[:_MOST_COLUMNS]
    points = frame[names].to_numpy(float, na_value=0)
    points = np.ascontiguousarray(np.where(np.abs(points) < LARGEST, points, 0))
    order = np.argsort(matches.keys[len(train) :], stable=True)
    rows = context.rng("interpolation").permutation(order)[:_SAMPLE]
    own = points[len(train) + rows]
    nearest = kernels.nearest_points(points[: len(train)], own, _NEIGHBOURS)[1]
    steps = (points[nearest] - own[:, None])[..., : len(fine)]
    spread = steps.std(axis=(0, 1))
    lined = _on_a_line(steps / np.where(spread > 0, spread, 1))
    people = None if test.people is None else test.people[rows]
    share = share_metric(lined, people, None)
    sought = "Test cases made up from training cases, as by SMOTE"
    covers = ["overlap", "interpolated"]
    result = Result(
        metrics={"interpolated": share},
        examined=[Examination(sought=sought, covers=covers, cases=len(rows))],
    )
    if share.value < context.settings.overlap_tolerance or not _by_class(lined, test.labels[rows]):
        return result
    finding = SpoiledTest(
        code="data.overlap",
        severity="warning",
        message=f"Of {len(rows):,} test cases tried, {wording.percent(share.value)} lie on a "
        "straight line with two training cases, as they would if SMOTE had been applied before "
        "the split, so the test may flatter the model.",
        action="Split the original data first, oversample the training part only, train again, "
        "and repeat the audit.",
        cases=[test.case(row) for row in np.sort(rows[lined])[:20]],
        about=["interpolation"],
        metrics=["interpolated"],
    )
    return result + Result(findings=[finding])


def _on_a_line(steps: Floats) -> stats.Flags:
    """Whether two of a case's steps, ``[cases, neighbours, columns]``, differ only in length."""
    lengths = np.linalg.norm(steps, axis=2)
    moving = (np.abs(steps) > 10 * _ANGLE * lengths[..., None]).sum(axis=2) >= _LEAST_COLUMNS
    directions = steps / np.where(moving, lengths, np.inf)[..., None]
    cosines = directions @ directions.transpose(0, 2, 1)
    apart = np.abs(lengths[:, None] - lengths[..., None]) > 0.05 * lengths[:, None]
    lined: stats.Flags = ((np.abs(cosines) > np.cos(_ANGLE)) & apart).any(axis=(1, 2))
    return lined


def _by_class(lined: stats.Flags, labels: Indices) -> bool:
    """Whether one class is on lines far more often than another: derived columns affect all."""
    cases = np.bincount(labels)
    hits, cases = np.bincount(labels, lined).astype(int)[cases > 0], cases[cases > 0]
    chance = min(_TIMES_CHANCE * ((hits + 1) / (cases + 1)).min(), 1)
    return bool((special.bdtrc(hits - 1, cases, chance) < _LEVEL).any())
