"""Which test cases no prototype resembles, and whether the model errs more near criticisms."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auditkit import stats
from auditkit.plugin import Context, Dataset, Estimate, Floats, Indices, batches
from auditkit_prototypes.settings import PrototypeSettings
from auditkit_prototypes.summary import SHARD, Summary, nearest, rows_by_class

LEAST_CASES = 10


@dataclass(frozen=True)
class Errors:
    cases_near_criticisms: int
    near_criticisms: Estimate
    near_prototypes: Estimate
    """Weighted to the same mix of classes, since a model errs more on some classes anyway."""
    gap: Estimate


def place_test_cases(
    context: Context[PrototypeSettings], summary: Summary
) -> tuple[Floats, NDArray[np.bool_]]:
    """For each test case: the squared distance to the nearest prototype of any class, and whether
    an under-represented criticism of its own class is nearer than all that class's prototypes."""
    test = context.test
    shards = [rows for own in rows_by_class(test.labels).values() for rows in batches(own, SHARD)]
    placed = context.map(partial(_place, summary, test), shards, "Placing the test cases")
    distances, criticised = np.empty(len(test)), np.empty(len(test), bool)
    for rows, result in zip(shards, placed, strict=True):
        distances[rows], criticised[rows] = result
    return distances, criticised


def _place(summary: Summary, test: Dataset, rows: Indices) -> tuple[Floats, NDArray[np.bool_]]:
    points, label = summary.space.points(test, rows), test.labels[rows[0]]
    distances = nearest(summary.prototype_points, points)[0]
    own = summary.of_class(summary.prototypes, label)
    if not len(own):
        return distances, np.zeros(len(rows), bool)
    missed = summary.criticisms[summary.witness >= 0]
    criticisms = missed[summary.of_class(missed, label)]
    landmarks = summary.points(np.concatenate([summary.prototypes[own], criticisms]))
    return distances, nearest(landmarks, points)[1] >= len(own)


def compare_errors(
    wrong: NDArray[Any], criticised: NDArray[np.bool_], labels: Indices, people: Indices | None
) -> Errors | None:
    """None where either side has too few cases to report.

    `wrong` says whether each decision is wrong, or by how much each predicted amount is.
    """
    near, far = (np.bincount(labels, side) for side in (criticised, ~criticised))
    comparable = ((near > 0) & (far > 0))[labels]
    inside, outside = criticised & comparable, ~criticised & comparable
    if min(inside.sum(), outside.sum()) < LEAST_CASES:
        return None
    weights = near[labels[outside]] / far[labels[outside]]
    own, others = (None if people is None else people[side] for side in (inside, outside))
    if wrong.dtype == bool:
        here = stats.share(wrong[inside], own)
        there = stats.weighted_share(wrong[outside], weights, others)
    else:
        here = stats.mean_size(wrong[inside], own)
        there = stats.mean_size(wrong[outside] * weights / weights.mean(), others)
    (here_low, here_high), (there_low, there_high) = stats.ends(here), stats.ends(there)
    gap = here.value - there.value
    # Newcombe's way to join two intervals, which holds up when a side has no errors at all.
    low = gap - np.hypot(here.value - here_low, there_high - there.value)
    high = gap + np.hypot(here_high - here.value, there.value - there_low)
    return Errors(int(inside.sum()), here, there, Estimate(value=gap, low=low, high=high))
