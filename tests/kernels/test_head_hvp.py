import numpy as np
import pytest
import torch
from torch.nn import functional

from auditkit.kernels import head_hvp, use_backend

pytestmark = pytest.mark.usefixtures("backend")

TOLERANCE = {torch.float32: 5e-6, torch.float64: 1e-13}


def probabilities_of(logits):
    return logits.sigmoid() if logits.shape[1] == 1 else logits.softmax(dim=1)


def assert_near(ours, expected):
    tolerance = TOLERANCE[ours.dtype] * expected.abs().max()
    torch.testing.assert_close(ours.double(), expected, rtol=0, atol=tolerance)


def assert_matches_twin(*tensors, weights=None, **options):
    wide = None if weights is None else weights.double()
    with use_backend("torch"):
        expected = head_hvp(*(tensor.double() for tensor in tensors), weights=wide, **options)
    assert_near(head_hvp(*tensors, weights=weights, **options), expected)


@pytest.mark.parametrize("k", [1, 2, 3, 10])
@pytest.mark.parametrize("bias", [False, True])
def test_equals_the_dense_hessian_from_autograd(normal, dtype, k, bias):
    features, weights, vectors = normal(40, 5), normal(40).abs(), normal(3, k, 5 + bias)
    head = 0.5 * normal(k, 5 + bias).double()

    def logits(head):
        return functional.linear(features.double(), head[:, :5], head[:, 5] if bias else None)

    def objective(head):
        scores = logits(head)
        losses = functional.softplus(scores[:, 0]) if k == 1 else -scores.log_softmax(1)[:, 0]
        return (weights * losses).mean() + 0.3 / 2 * head.square().sum()

    hessian = torch.autograd.functional.hessian(objective, head)
    probabilities = probabilities_of(logits(head)).to(dtype)
    ours = head_hvp(features, probabilities, vectors, weights=weights, bias=bias, damping=0.3)
    assert_near(ours, torch.einsum("kdle,mle->mkd", hessian, vectors.double()))


def test_odd_sizes(normal):
    for n, d, k, m, bias in np.random.default_rng(3).integers(1, [900, 90, 8, 40, 3], (25, 5)):
        bias = bool(bias - 1)
        tensors = normal(n, d), probabilities_of(normal(n, k)), normal(m, k, d + bias)
        assert_matches_twin(*tensors, weights=normal(n), bias=bias)


@pytest.mark.parametrize(
    ("n", "d", "k", "m"),
    [
        (200_000, 3, 2, 1),
        (500, 64, 3, 2),
        (50, 7, 600, 2),
        (50, 7, 16, 2),
        (50, 7, 17, 20),
        (50, 7, 10, 130),
        (1, 1, 1, 1),
    ],
)
def test_shapes_that_cut_the_work_differently(normal, n, d, k, m):
    tensors = normal(n, d), probabilities_of(normal(n, k)), normal(m, k, d + 1)
    assert_matches_twin(*tensors, bias=True)


@pytest.mark.parametrize(("scale", "offset"), [(1e15, 0), (1e-15, 0), (1, 1e4)])
def test_huge_tiny_and_distant_features(normal, scale, offset):
    features = scale * normal(300, 9) + offset
    assert_matches_twin(features, normal(300, 4).softmax(1), normal(5, 4, 9))


@pytest.mark.parametrize("k", [1, 2, 5])
def test_nan_reaches_the_products_that_depend_on_it(normal, k):
    for poisoned, expected in enumerate([[True] * 3, [True] * 3, [False, False, True]]):
        tensors = normal(30, 6), probabilities_of(normal(30, k)), normal(3, k, 6)
        tensors[poisoned].view(-1)[-1] = torch.nan
        assert head_hvp(*tensors).isnan().flatten(1).tolist() == [[nan] * 6 * k for nan in expected]


def test_views(normal):
    tensors = normal(9, 50).T, normal(3, 50).softmax(0).T, normal(9, 3, 4).permute(2, 1, 0)
    assert_matches_twin(*tensors, weights=normal(100)[::2])


@pytest.mark.parametrize(
    ("n", "d", "k", "m"), [(0, 3, 2, 2), (4, 0, 2, 9), (4, 3, 0, 2), (4, 3, 2, 0)]
)
def test_empty_inputs_leave_the_damping(normal, n, d, k, m):
    vectors = normal(m, k, d)
    products = head_hvp(normal(n, d), normal(n, k).softmax(1), vectors, damping=2)
    assert torch.equal(products, 2 * vectors)


@pytest.mark.parametrize("k", [2, 4])
def test_probabilities_that_are_not_a_softmax_are_refused(normal, k):
    probabilities = normal(1000, k).softmax(1)
    probabilities[700] *= 1.1
    with pytest.raises(ValueError, match="must sum to 1"):
        head_hvp(normal(1000, 3), probabilities, normal(1, k, 3))
