"""Exact Gauss-Newton products for a network of linear layers, by the fused kernel."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from auditkit import kernels
from auditkit.plugin import Indices, Inputs
from auditkit_influence.layers.tapped import Tapped


@dataclass(frozen=True, eq=False)
class Perceptron:
    tapped: Tapped
    inputs: Inputs
    head: str

    def products(self, vectors: dict[str, Tensor], rows: Indices) -> Iterator[tuple[str, Tensor]]:
        """As `Probes.products`, in half the time."""
        network, layers = self.tapped.network, self.tapped.layers
        parameters, parts, logits = [], [], []
        for name, layer in layers.items():
            weight, *bias = map(network.module.get_parameter, layer.parameters)
            parameters += [weight, *bias]
            parts += [vectors[name][0, ..., : weight.shape[1]]]
            parts += [vectors[name][0, ..., -1]] * len(bias)
        head = network.module.get_submodule(self.head)
        try:
            for parameter in parameters:
                parameter.requires_grad_()
            # The head's own output: the kernel cannot see through what turns it into two logits.
            with (
                torch.enable_grad(),
                head.register_forward_hook(lambda *call: logits.append(call[2])),
            ):
                network.forward(network.encode(self.inputs.take(rows)))
                means = iter(kernels.network_gnvp(logits[0].flatten(1), parameters, parts))
        finally:
            network.module.requires_grad_(False)
        for name, layer in layers.items():
            sides = [torch.atleast_3d(next(means)) for _ in layer.parameters]
            yield name, torch.cat(sides, dim=2)[None] * len(rows)


def as_perceptron(tapped: Tapped, inputs: Inputs) -> Perceptron | None:
    network = tapped.network
    if network.head is None or network.head.layer is None or network.device.type != "cpu":
        return None
    modules = network.module.modules()
    weighted = [module for module in modules if list(module.parameters(recurse=False))]
    is_plain = all(type(m) is nn.Linear and m.weight.dtype == tapped.dtype for m in weighted)
    if not is_plain or any(layer.positions > 1 for layer in tapped.layers.values()):
        return None
    return Perceptron(tapped, inputs, network.head.layer)
