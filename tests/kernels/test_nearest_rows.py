import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from auditkit import kernels
from auditkit.kernels import nearest_codes, nearest_points

on_the_cpu = pytest.mark.parametrize("backend", kernels.available_backends(), indirect=True)
both_floats = pytest.mark.parametrize("kind", [np.float32, np.float64])
SHAPES = [(0, 3, 2), (3, 0, 2), (5, 4, 0), (1, 1, 1), (3, 17, 5), (301, 150, 37), (97, 333, 300)]


def assert_nearest(found, truth, count, marks=None):
    if marks is not None:
        theirs, own = marks
        truth[((own[:, None] == theirs) & (theirs != 0)).any(axis=2)] = np.inf
    truth = np.hstack(
        [np.where(np.isnan(truth), np.inf, truth), np.full((len(truth), count), np.inf)]
    )
    least = np.sort(truth)[:, :count]
    np.testing.assert_allclose(found[0], least, rtol=1e-13)
    winners = np.where(np.isfinite(least), truth.argsort(stable=True)[:, :count], -1)
    np.testing.assert_array_equal(found[1], winners)


def random_marks(rng, *counts):
    return tuple(rng.integers(9, size=(count, 2)) for count in counts)


@on_the_cpu
@both_floats
def test_points_of_odd_shapes_with_marks(backend, kind):
    rng = np.random.default_rng(0)
    for count, query_count, width in SHAPES:
        rows = rng.normal(size=(width, count)).astype(kind).T
        queries = rng.normal(size=(query_count, width)).astype(kind)[::-1]
        marks = random_marks(rng, count, query_count)
        found = nearest_points(rows, queries, 7, marks=marks)
        assert_nearest(found, cdist(queries, rows, "sqeuclidean"), 7, marks)


@on_the_cpu
@both_floats
@pytest.mark.parametrize("case", ["ties", "far apart", "tiny", "huge", "strays"])
def test_points_that_rounding_would_misplace(backend, kind, case):
    rng = np.random.default_rng(1)
    points = rng.normal(size=(500, 19))
    if case == "ties":
        points = (points[:, :7] > 0) * 1.0
    elif case == "far apart":
        points = points / 100 + 1000 * rng.integers(3, size=(500, 1))
    elif case == "strays":
        points[::23, 3] = np.resize([np.nan, np.inf, 3e38, -3e38], 22)
    else:
        points *= 1e-23 if case == "tiny" else 1e19
    rows, queries = np.split(points.astype(kind), [400])
    assert_nearest(nearest_points(rows, queries, 5), cdist(queries, rows, "sqeuclidean"), 5)


@on_the_cpu
@both_floats
@pytest.mark.parametrize("width", [0, 3])
def test_a_category_that_differs_adds_its_cost(backend, kind, width):
    rng, costs = np.random.default_rng(2), np.array([0.25, 4], kind)
    points = np.hstack([rng.normal(size=(330, width)), rng.integers(30, size=(330, 2))])
    rows, queries = np.split(points.astype(kind), [250])
    truth = cdist(queries[:, :width], rows[:, :width], "sqeuclidean")
    truth += (queries[:, None, width:] != rows[:, width:]) @ costs
    assert_nearest(nearest_points(rows, queries, 4, costs=costs), truth, 4)


@on_the_cpu
@pytest.mark.parametrize("kind", [np.uint8, np.uint16, np.uint32])
def test_codes_of_odd_shapes_with_marks(backend, kind):
    rng, values = np.random.default_rng(3), np.array([0, 1, np.iinfo(kind).max], kind)
    for count, query_count, width in [*SHAPES, (40, 70, 700)]:
        points = rng.choice(values, (count + query_count, width), p=[0.96, 0.02, 0.02])
        rows, queries = np.split(points, [count])
        marks = random_marks(rng, count, query_count)
        truth = (queries[:, None] != rows).sum(axis=2, dtype=float)
        assert_nearest(nearest_codes(rows, queries, 6, marks=marks), truth, 6, marks)


def test_the_thread_count_changes_no_neighbour():
    points = np.random.default_rng(4).integers(3, size=(3000, 20), dtype=np.uint8)

    def search():
        floats = points.astype(np.float32)
        return *nearest_codes(points, points[:700], 5), *nearest_points(floats, floats[:700], 5)

    alone = search()
    torch.set_num_threads(3)
    np.testing.assert_array_equal(search(), alone)


ONES, MARKS = np.ones((2, 3)), np.ones((2, 1), np.int64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nearest_points(ONES, ONES.T, 1), ValueError, r"not \[2, 3\] and \[3, 2\]"),
        (lambda: nearest_points(ONES, ONES, -1), ValueError, "count"),
        (lambda: nearest_points(torch.ones(2, 3), ONES, 1), TypeError, "numpy arrays"),
        (lambda: nearest_points(MARKS, MARKS, 1), TypeError, "int64"),
        (lambda: nearest_points(ONES, ONES, 1, costs=-ONES[0]), ValueError, "costs"),
        (lambda: nearest_points(ONES, ONES, 1, costs=np.ones(4)), ValueError, "costs"),
        (lambda: nearest_points(ONES, ONES, 1, marks=(ONES, ONES)), TypeError, "marks"),
        (lambda: nearest_points(ONES, ONES, 1, marks=(MARKS, MARKS[:1])), ValueError, "marks"),
        (lambda: nearest_codes(ONES, ONES, 1), TypeError, "uint8"),
    ],
)
def test_bad_arguments_of_a_search_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
