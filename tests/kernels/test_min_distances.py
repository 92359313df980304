import numpy as np
import pytest
import torch

from auditkit.kernels import min_distances, use_backend

pytestmark = pytest.mark.usefixtures("backend")


def by_definition(patches, prototypes):
    return (patches.double()[:, :, None] - prototypes.double()).square().sum(dim=3).min(dim=1)


def assert_matches_twin(patches, prototypes):
    distances, winners = min_distances(patches, prototypes)
    with use_backend("torch"):
        expected, expected_winners = min_distances(patches.double(), prototypes.double())
    torch.testing.assert_close(winners, expected_winners)
    limits = torch.finfo(patches.dtype)
    torch.testing.assert_close(
        distances,
        expected.to(patches.dtype),
        rtol=20 * limits.eps,
        atol=limits.tiny,
        equal_nan=True,
    )


def test_case_worked_by_hand(dtype):
    patches = torch.tensor([[[0, 0], [3, 4], [3, 4]]], dtype=dtype)
    distances, winners = min_distances(patches, torch.tensor([[3, 3], [-1, 2]], dtype=dtype))
    assert distances.tolist() == [[1, 5]]
    assert winners.tolist() == [[1, 0]]


def test_odd_sizes(normal):
    for b, n, c, p in np.random.default_rng(1).integers(1, [4, 260, 70, 140], (20, 4)):
        patches, prototypes = normal(b, n, c), normal(p, c)
        distances, winners = min_distances(patches, prototypes)
        expected = by_definition(patches, prototypes)
        assert torch.equal(winners, expected.indices)
        torch.testing.assert_close(distances, expected.values.to(distances.dtype))


@pytest.mark.parametrize(
    ("b", "n", "c", "p"),
    [(1, 9001, 19, 1), (1, 9001, 3, 4), (1, 5003, 33, 70), (9, 49, 515, 300), (2, 1, 1, 17)],
)
def test_shapes_that_cut_the_work_differently(normal, b, n, c, p):
    assert_matches_twin(normal(b, n, c), normal(p, c))


@pytest.mark.parametrize("p", [1, 40])
def test_ties_go_to_the_first_patch(normal, p):
    assert_matches_twin(normal(2, 2500, 4).round(), normal(p, 4).round())
    assert not min_distances(normal(7).expand(1, 2500, 7), normal(p, 7))[1].any()


@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_prototype_that_is_a_patch_is_at_exactly_zero(normal, offset):
    patches = normal(1, 300, 64) + offset
    distances, winners = min_distances(patches, patches[0, ::3])
    assert not distances.any()
    assert winners[0].tolist() == list(range(0, 300, 3))


def test_gaps_far_below_the_expanded_forms_rounding(normal, dtype):
    centres = 100 * normal(30, 48)
    spread = 1000 * torch.finfo(dtype).eps
    assert_matches_twin(centres.repeat(9, 1) + spread * normal(2, 270, 48), centres)


def test_a_gap_below_float32s_precision(dtype):
    patches = torch.tensor([[[1000, 0.02], [1000, 0.01]]], dtype=dtype)
    assert min_distances(patches, torch.zeros(9, 2, dtype=dtype))[1].all()


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e18, 1e30])
@pytest.mark.parametrize("p", [1, 20])
def test_tiny_and_huge_values(normal, scale, p):
    assert_matches_twin(scale * normal(2, 130, 9), scale * normal(p, 9))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 1e30])
@pytest.mark.parametrize("p", [1, 20])
def test_stray_values(normal, value, p):
    patches, prototypes = normal(2, 2100, 9), normal(p, 9)
    patches[0, [1300, 1301, 2050], 8] = value
    assert_matches_twin(patches, prototypes)
    prototypes[0, 8] = value
    assert_matches_twin(patches, prototypes)


@pytest.mark.parametrize(
    "layout", ["normal", "sparse", "one wide channel", "uneven norms", "whole", "copies", "far"]
)
def test_shapes_that_are_screened_in_bytes(normal, layout):
    for b, n, c, p in np.random.default_rng(5).integers(
        [2, 64, 32, 64], [4, 300, 140, 150], (3, 4)
    ):
        points = normal(b * n + p, c)
        points = {
            "sparse": (points - 1).relu(),
            "one wide channel": points * torch.tensor([1e3] + [1] * (c - 1)),
            "uneven norms": points * (3 * normal(len(points), 1)).exp(),
            "whole": (points / 2).round(),
            "copies": points[torch.arange(len(points)) % 50],
            "far": points + 1e5,
        }.get(layout, points)
        assert_matches_twin(points[p:].view(b, n, c), points[:p])


@pytest.mark.parametrize("swap", [False, True])
def test_rounding_to_bytes_that_all_falls_one_way(normal, dtype, swap):
    """Points in steps of 1, where the winner loses nearly the whole bound and the next gains it."""
    signs = normal(64).sign()
    signs[0] = 0
    anchor = 127 * torch.eye(64, dtype=dtype)[0]
    # Zeros hold the centre at the origin, and far patches keep the survivors few.
    patches, prototypes = 500 * normal(1, 128, 64), torch.zeros(64, 64, dtype=dtype)
    if swap:
        prototypes[-1] = anchor + 0.49 * signs
        patches[0, 5], patches[0, 9] = anchor - 127 * signs, anchor + 127 * signs
        patches[0, 9, 0] -= 124
    else:
        prototypes[-1] = 127 * signs
        patches[0, 5], patches[0, 9] = anchor + 0.51 * signs, anchor + 0.49 * signs
        patches[0, 5, 0] += 2e-2
        patches[0, 5, 1:6] *= -1
    assert min_distances(patches, prototypes)[1][0, -1] == 9
    assert_matches_twin(patches, prototypes)


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e-16, 1e13, 1e18])
def test_tiny_huge_and_stray_values_among_bytes(normal, scale):
    patches, prototypes = scale * normal(2, 400, 35), scale * normal(70, 35)
    patches[0, 130, 3], patches[1, 250, 29] = torch.nan, torch.inf
    assert_matches_twin(patches, prototypes)
    prototypes[69, 0] = torch.nan
    assert_matches_twin(patches, prototypes)


def test_views(normal):
    assert_matches_twin(normal(3, 20, 49).transpose(1, 2), normal(30, 41)[::2, 1::2])


@pytest.mark.parametrize(("b", "c", "p"), [(0, 3, 9), (2, 3, 0), (2, 0, 9)])
def test_empty_inputs(normal, b, c, p):
    patches, prototypes = normal(b, 5, c).requires_grad_(), normal(p, c).requires_grad_()
    distances, winners = min_distances(patches, prototypes)
    assert distances.tolist() == winners.tolist() == [[0] * p] * b
    distances.sum().backward()
    assert not patches.grad.any()
    assert not prototypes.grad.any()


@pytest.mark.parametrize("wanted", [(True, True), (True, False), (False, True)])
def test_gradients_equal_autograds(normal, wanted):
    patches = normal(5, 37, 23).transpose(1, 2).requires_grad_(wanted[0])
    prototypes, upstream = normal(70, 37).requires_grad_(wanted[1]), normal(5, 70)
    inputs = [tensor for tensor in (patches, prototypes) if tensor.requires_grad]
    ours = torch.autograd.grad(min_distances(patches, prototypes)[0], inputs, upstream)
    expected = torch.autograd.grad(by_definition(patches, prototypes)[0], inputs, upstream)
    torch.testing.assert_close(ours, expected)


def test_second_derivatives_and_torch_func(normal):
    patches, prototypes = normal(2, 4, 3).double(), normal(5, 3).double()
    torch.testing.assert_close(
        torch.func.grad(lambda x: min_distances(x, prototypes)[0].sum())(patches),
        torch.func.grad(lambda x: by_definition(x, prototypes)[0].sum())(patches),
    )
    inputs = (patches.requires_grad_(), prototypes.requires_grad_())
    assert torch.autograd.gradgradcheck(lambda *pair: min_distances(*pair)[0], inputs)
