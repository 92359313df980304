import math

import numpy as np
import pytest
import torch

from auditkit.kernels import rbf_columns, rbf_sums, use_backend

pytestmark = pytest.mark.usefixtures("backend")

TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-13}


def assert_matches_twin(points, others, gamma, weights=None):
    with use_backend("torch"):
        matrix = rbf_columns(points.double(), others.double(), gamma)
    sums = matrix.sum(dim=0) if weights is None else weights.double() @ matrix
    limits = {"rtol": TOLERANCE[points.dtype], "atol": 1e-18, "equal_nan": True}
    for ours, expected in [
        (rbf_sums(points, others, gamma, weights), sums),
        (rbf_columns(points, others, gamma), matrix),
    ]:
        torch.testing.assert_close(ours, expected.to(points.dtype), **limits)


def test_case_worked_by_hand(dtype):
    points = torch.tensor([[0, 0], [1, 0], [1, 1]], dtype=dtype)
    weights = torch.tensor([4, -2, 8], dtype=dtype)
    assert rbf_columns(points, points[:1], math.log(2))[0].tolist() == pytest.approx([1, 0.5, 0.25])
    assert rbf_sums(points, points, math.log(2), weights).tolist() == pytest.approx([5, 4, 8])


def test_odd_sizes(normal):
    for n, m, c in np.random.default_rng(2).integers(1, [300, 300, 70], (12, 3)):
        points = normal(n, c)
        assert_matches_twin(points, normal(m, c), 1 / c, normal(m).abs())
        assert_matches_twin(points, points, 1 / c, normal(n).abs())


@pytest.mark.parametrize(("n", "m", "c"), [(1, 9001, 5), (9001, 1, 5), (70, 70, 1030), (1, 1, 1)])
def test_shapes_that_cut_the_work_differently(normal, n, m, c):
    assert_matches_twin(normal(n, c), normal(m, c), 0.5 / c)


def test_symmetry_changes_nothing(normal, dtype):
    points = normal(3301, 3)
    ours, expected = rbf_sums(points, points, 0.3), rbf_sums(points, points.clone(), 0.3)
    torch.testing.assert_close(ours, expected, rtol=TOLERANCE[dtype], atol=0)


def test_a_long_sum_does_not_drift(dtype):
    others = torch.ones(1_000_000, 1, dtype=dtype)
    total = rbf_sums(torch.zeros(1, 1, dtype=dtype), others, 0.1).item()
    assert total == pytest.approx(1e6 * math.exp(-0.1), rel=2e-6 if dtype.itemsize == 4 else 1e-11)


def test_the_whole_range_of_the_exponential(dtype):
    limits = torch.finfo(dtype)
    points = torch.linspace(0, -1.1 * math.log(limits.tiny), 5000, dtype=dtype).sqrt()[:, None]
    powers = points[:, 0].double().square()
    for terms in (rbf_columns(points, points[:1], 1)[0], rbf_sums(points, points[:1], 1)):
        error = (terms - torch.exp(-powers)).abs()
        assert (error <= limits.eps * (4 + 2 * powers) * torch.exp(-powers) + limits.tiny).all()


@pytest.mark.parametrize("gamma", [0, 0.02, 0.5, 50, 1e60])
@pytest.mark.parametrize("layout", ["centred", "far", "clusters", "repeated"])
def test_data_on_which_the_expanded_form_cancels(normal, layout, gamma):
    points = normal(200, 20)
    if layout == "far":
        points += 1e5
    elif layout == "clusters":
        points += 1e4 * normal(4, 20).repeat(50, 1)
    elif layout == "repeated":
        points = points[:10].repeat(20, 1)
    assert_matches_twin(points, points, gamma)
    assert_matches_twin(points[:77], points[50:], gamma)
    assert (rbf_columns(points, points, gamma).diagonal() == 1).all()


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_tiny_and_huge_units(normal, scale):
    points = scale * normal(90, 5)
    assert_matches_twin(points, points, 0.2 / scale**2)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
@pytest.mark.parametrize("row", [0, 149])
def test_stray_values(normal, value, row):
    points, others = normal(150, 6), normal(40, 6)
    points[row, 5] = value
    for pair in [(points, others), (others, points), (points, points)]:
        assert_matches_twin(*pair, 0.1)


def test_views(normal):
    points = normal(9, 150).T
    assert_matches_twin(points, points, 0.1, normal(300).abs()[::2])
    assert_matches_twin(points, normal(50, 18)[::2, ::2], 0.1)


@pytest.mark.parametrize(("n", "m", "c"), [(0, 4, 3), (4, 0, 3), (0, 0, 3), (4, 5, 0)])
def test_empty_inputs(normal, n, m, c):
    assert rbf_sums(normal(n, c), normal(m, c), 1).tolist() == [m] * n
    assert rbf_columns(normal(n, c), normal(m, c), 1).tolist() == [[1] * n] * m
