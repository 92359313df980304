"""Read a multilayer perceptron from the graph behind its logits, and multiply by its curvature.

The graph holds what was really computed, so the class of the module makes no difference.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from auditkit.kernels import _cpu
from auditkit.kernels._arrays import as_array
from auditkit.kernels._threads import team

_STRAIGHT = {"Relu", "LeakyRelu", "Hardtanh", "Clone"}
_CURVED = {"Tanh", "Sigmoid", "Gelu", "Silu", "Softplus", "Elu"}


@dataclass
class Layer:
    """A linear map and the activations after it. Parameters are known by their position."""

    outputs: GradientEdge
    activations: GradientEdge
    is_curved: bool
    inputs: Tensor | None
    weights: Tensor | None
    weight_at: int | None
    bias_at: int | None


def find_layers(logits: Tensor, parameters: Sequence[Tensor]) -> list[Layer] | None:
    """Give the layers, from the lowest that holds one of `parameters`. Anything may lie below it.

    None unless they form a chain that ends in the logits, and use each parameter exactly once.
    """
    waiting: dict[Any, int] = {
        get_gradient_edge(p).node: at for at, p in enumerate(parameters) if p.is_leaf
    }
    uses = _count_uses(logits.grad_fn)
    if len(waiting) < len(parameters) or any(uses[node] != 1 for node in waiting):
        return None
    layers: list[Layer] = []
    node: Any = logits.grad_fn
    while waiting:
        top, is_curved = node, False
        while layers and _kind(node) in _STRAIGHT | _CURVED:
            is_curved |= _kind(node) in _CURVED
            node = node.next_functions[0][0]
        if _kind(node) == "Addmm" and node._saved_alpha == node._saved_beta == 1:
            (bias, _), (below, _), (transposed, _) = node.next_functions
            inputs = node._saved_mat1
        elif _kind(node) == "Mm":
            bias, ((below, _), (transposed, _)) = None, node.next_functions
            inputs = node._saved_self
        else:
            return None
        weight = transposed.next_functions[0][0] if _kind(transposed) == "T" else None
        weight_at, bias_at = waiting.pop(weight, None), waiting.pop(bias, None)
        width = node._input_metadata[0].shape[1]
        if bias_at is not None and parameters[bias_at].shape != (width,):
            return None
        if waiting and below is None:
            return None
        weights = node._saved_mat2.T if waiting else None
        ends = GradientEdge(node, 0), GradientEdge(top, 0)
        layers.append(Layer(*ends, is_curved, inputs, weights, weight_at, bias_at))
        node = below
    return layers[::-1]


def multiply(
    runner: _cpu.Runner,
    layers: list[Layer],
    probabilities: Tensor,
    logit_gradients: Tensor | None,
    vectors: Sequence[Tensor],
) -> list[Tensor]:
    """Without the loss's gradients in the logits, the products are the Gauss-Newton matrix's."""
    products = [vector.new_zeros(vector.shape) for vector in vectors]
    described = []
    fan_out, gradients = probabilities.shape[1], logit_gradients
    for layer in reversed(layers):
        slopes = bends = None
        if layer is not layers[-1]:
            slopes, bends = _derivatives(layer, probabilities, fan_out, gradients)
            gradients = None if gradients is None else gradients * slopes
        inputs = None if layer.weight_at is None else layer.inputs
        fan_in = next((side.shape[1] for side in (inputs, layer.weights) if side is not None), 0)
        tensors = [layer.weights, inputs, slopes, gradients, bends]
        for group in (vectors, products):
            tensors += [
                None if at is None else group[at] for at in (layer.weight_at, layer.bias_at)
            ]
        described.append((fan_in, fan_out, [as_array(tensor) for tensor in tensors]))
        if gradients is not None and layer.weights is not None:
            gradients = gradients @ layer.weights
        fan_out = fan_in
    runner.mlp_hvp(team(), as_array(probabilities), len(vectors[0]), described[::-1])
    return products


def _derivatives(
    layer: Layer, like: Tensor, width: int, gradients: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """The activations' slopes, and their second derivatives times the gradients that reach them."""
    bent = layer.is_curved and gradients is not None
    ones = like.new_ones(len(like), width)
    (slopes,) = torch.autograd.grad(
        [layer.activations], [layer.outputs], [ones], retain_graph=True, create_graph=bent
    )
    if not bent:
        return slopes, None
    (bends,) = torch.autograd.grad(slopes, [layer.outputs], gradients, retain_graph=True)
    return slopes.detach(), bends


def _kind(node: Any) -> str:
    """Such as "Relu". A custom function of that name lacks the number, and is not taken for it."""
    name = type(node).__name__
    return name[:-9] if name.endswith(("Backward0", "Backward1")) else ""


def _count_uses(root: Any) -> Counter[Any]:
    uses: Counter[Any] = Counter()
    unseen = [root] if root else []
    while unseen:
        for node, _ in unseen.pop().next_functions:
            uses[node] += 1
            if node is not None and uses[node] == 1:
                unseen.append(node)
    return uses
