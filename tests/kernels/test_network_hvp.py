from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional

from auditkit import kernels
from auditkit.kernels import network_gnvp, network_hvp

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-13}
ACTIVATIONS = [nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.Softplus, nn.ELU, nn.LeakyReLU]
COMPILED = kernels.available_backends()[:-1]
on_the_cpu = pytest.mark.parametrize("backend", kernels.available_backends(), indirect=True)


def mlp(*widths, activation=nn.ReLU, bias=True):
    layers = [(nn.Linear(*pair, bias=bias), activation()) for pair in pairwise(widths)]
    return nn.Sequential(*[module for pair in layers for module in pair][:-1])


def loss(logits, labels):
    if logits.shape[1] == 1:
        return (functional.softplus(logits[:, 0]) - labels * logits[:, 0]).mean()
    return functional.cross_entropy(logits, labels)


def by_forward_mode(network, inputs, labels, vectors):
    """Both products in float64. Neither our kernel nor its twin uses forward mode."""
    state = {name: value.detach().double() for name, value in network.named_parameters()}
    point = {name: state[name] for name in vectors}

    def forward(values):
        return functional_call(network, state | values, inputs.double())

    def both(vector):
        gradient = torch.func.grad(lambda values: loss(forward(values), labels))
        logits, change = torch.func.jvp(forward, (point,), (vector,))
        curved = torch.func.jvp(torch.func.grad(lambda z: loss(z, labels)), (logits,), (change,))[1]
        hessian = torch.func.jvp(gradient, (point,), (vector,))[1]
        return hessian, torch.func.vjp(forward, point)[1](curved)[0]

    return torch.vmap(both)({name: vector.double() for name, vector in vectors.items()})


def assert_right(network, inputs, normal, names=None, amount=2):
    parameters = dict(network.to(inputs.dtype).named_parameters())
    with torch.no_grad():
        for value in parameters.values():
            value.copy_(normal(*value.shape) / value[0].numel() ** 0.5)
    vectors = {name: normal(amount, *parameters[name].shape) for name in names or parameters}
    logits = network(inputs)
    labels = torch.arange(len(inputs)) % max(2, logits.shape[1])
    arguments = [parameters[name] for name in vectors], list(vectors.values())
    ours = network_hvp(logits, labels, *arguments), network_gnvp(logits, *arguments)
    for found, expected in zip(
        ours, by_forward_mode(network, inputs, labels, vectors), strict=True
    ):
        scale = max(part.abs().max() for part in expected.values())
        limits = {"rtol": 0, "atol": TOLERANCE[inputs.dtype] * scale}
        torch.testing.assert_close([p.double() for p in found], list(expected.values()), **limits)
        assert not any(part.requires_grad for part in found)


@on_the_cpu
def test_odd_sizes(backend, normal):
    rng = np.random.default_rng(4)
    for at, activation in enumerate(ACTIVATIONS):
        widths = [*rng.integers(1, 90, 1 + at % 4).tolist(), [1, 2, 3, 19][at // 2]]
        network = mlp(*widths, activation=activation, bias=at != 3)
        assert_right(network, normal(rng.integers(1, 500), widths[0]), normal)


@on_the_cpu
def test_cases_cut_into_segments(backend, normal):
    assert_right(mlp(7, 70, 5, 3, activation=nn.Tanh), normal(2501, 7), normal, amount=1)


class Written(nn.Module):
    """Three layers, joined by a function."""

    def __init__(self, join):
        super().__init__()
        self.a, self.b, self.c, self.join = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3), join

    def forward(self, x):
        return self.join(self, x)


def convolutional():
    return nn.Sequential(nn.Unflatten(1, (1, 6)), nn.Conv1d(1, 2, 3), nn.Flatten(), *mlp(8, 5, 3))


@pytest.mark.parametrize(
    ("build", "names", "is_fused"),
    [
        *[(lambda each=each: mlp(6, 9, 4, 3, activation=each), None, True) for each in ACTIVATIONS],
        (lambda: mlp(6, 9, 3, activation=lambda: nn.ReLU6(inplace=True)), None, True),
        (lambda: mlp(6, 9, 3, activation=nn.Dropout).eval(), None, True),
        (lambda: mlp(6, 9, 4, 3, activation=nn.GELU), ["2.weight"], True),
        (lambda: mlp(6, 9, 4, 3, activation=nn.GELU), ["4.weight", "0.bias"], True),
        (lambda: Written(lambda n, x: n.c(n.b(n.a(x.exp()).tanh().sigmoid()))), None, True),
        (convolutional, ["3.weight", "5.bias"], True),
        (convolutional, None, False),
        (lambda: mlp(6, 9, 3, activation=lambda: nn.LayerNorm(9)), ["0.weight"], False),
        (lambda: Written(lambda n, x: n.c(n.a(n.b(n.a(x).tanh())))), None, False),
        (lambda: Written(lambda n, x: n.c(n.b(hidden := n.a(x).tanh()) + hidden)), None, False),
        (lambda: Written(lambda n, x: n.c(n.b(n.a(x))).tanh()), None, False),
        (lambda: Written(lambda n, x: n.c(n.b(n.a(x).detach()))), None, False),
        (lambda: Written(lambda n, x: n.c(n.b(x @ n.a.weight + n.a.bias))), None, False),
    ],
)
def test_every_network_is_right_and_chains_are_fused(
    compiled_backends_run, normal, build, names, is_fused
):
    assert_right(build(), normal(30, 6), normal, names)
    assert bool(compiled_backends_run) == is_fused


@on_the_cpu
def test_views_and_nan(backend, normal, dtype):
    network = mlp(5, 4, 3).to(dtype)
    weight, logits = network[0].weight, network(normal(5, 20).T)
    vectors = normal(5, 4, 3).permute(2, 1, 0)
    [expected] = network_gnvp(logits, [weight], [vectors.contiguous()])
    vectors[2] = torch.nan
    [products] = network_gnvp(logits, [weight], [vectors])
    assert torch.equal(products[:2], expected[:2])
    assert products[2].isnan().any()


@pytest.mark.parametrize("backend", COMPILED, indirect=True)
def test_the_thread_count_changes_no_bit(backend, normal, dtype):
    network = mlp(20, 30, 4).to(dtype)
    logits, parameters = network(normal(3000, 20)), list(network.parameters())
    vectors = [normal(3, *parameter.shape) for parameter in parameters]
    alone = network_gnvp(logits, parameters, vectors)
    torch.set_num_threads(3)
    torch.testing.assert_close(network_gnvp(logits, parameters, vectors), alone, rtol=0, atol=0)


@pytest.mark.parametrize(("n", "m"), [(0, 2), (4, 0)])
def test_empty_inputs(n, m):
    layer = nn.Linear(3, 2)
    [products] = network_gnvp(layer(torch.ones(n, 3)), [layer.weight], [torch.ones(m, 2, 3)])
    assert torch.equal(products, torch.zeros(m, 2, 3))


def test_bad_arguments_are_named():
    layer = nn.Linear(3, 2)
    logits, labels, vectors = layer(torch.ones(4, 3)), torch.zeros(4).long(), torch.ones(5, 2, 3)
    both = list(layer.parameters())
    for arguments, error, message in [
        ((logits, labels + 2, both[:1], [vectors]), ValueError, "from 0 to 1"),
        ((logits, labels[:3], both[:1], [vectors]), ValueError, "4 numbers"),
        ((logits, labels.float(), both[:1], [vectors]), TypeError, "int64"),
        ((logits, labels, both, [vectors]), ValueError, "as many vectors"),
        ((logits, labels, both, [vectors, torch.ones(4, 2)]), ValueError, "same number"),
        ((logits, labels, both[:1], [vectors.mT]), ValueError, "vectors must have shape"),
        ((logits, labels, both[:1], [vectors.double()]), TypeError, "float64"),
        ((logits.detach(), labels, both[:1], [vectors]), ValueError, "gradients on"),
    ]:
        with pytest.raises(error, match=message):
            network_hvp(*arguments)
