"""A network's view of a case before the last layers, which can learn wrong labels by heart."""

from math import isqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from auditkit.plugin import Floats, Indices, default_layers
from auditkit_influence.second_opinion import View
from auditkit_influence.settings import InfluenceContext

_WIDEST_GRID, _MOST_NUMBERS = 4, 2048


def early_view(context: InfluenceContext) -> View | None:
    """The last stage but one. In a perceptron every layer can memorise, so its inputs serve."""
    network, inputs = context.subject.model.network, context.train.inputs
    assert network is not None
    layer = next(iter(default_layers(network)[-2:]), None)
    sample = network.encode(inputs.take(np.arange(1)))
    has_numbers = isinstance(sample, Tensor) and sample.is_floating_point()
    if isinstance(sample, Tensor) and sample.ndim > 2 and context.subject.kind != "image":
        has_numbers = False  # a sequence, whose length may change from batch to batch
    if has_numbers and (layer is None or len(network.layers[layer]) == 1):
        layer = None
    elif layer is None:
        return None

    def take(rows: Indices) -> Floats:
        batch = inputs.take(rows)
        if layer is None:
            values = network.encode(batch)
            assert isinstance(values, Tensor)
        else:
            values = _pooled(network.outputs(batch, [layer]).activations[layer])
        return values.flatten(1).to("cpu", torch.float32).nan_to_num().numpy()

    name = "the network's inputs" if layer is None else f"the layer {layer!r}"
    return View(name, take, network.batch_size)


def _pooled(activations: Tensor) -> Tensor:
    if activations.ndim == 3:
        return activations.mean(dim=1)
    if activations.ndim != 4:
        return activations
    if activations.shape[1] == activations.shape[2] != activations.shape[3]:
        activations = activations.movedim(3, 1)
    side = min(max(isqrt(_MOST_NUMBERS // activations.shape[1]), 1), _WIDEST_GRID)
    return functional.adaptive_avg_pool2d(activations, side)
