"""A network's products in bfloat16: about twice as fast, and wrong in the third figure.

Whoever uses it must measure the error against float32, on the same network.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from auditkit.subject.halves import standing_in
from auditkit.subject.network import Network

_LEAST_OPERATIONS = 2.5e8
_rounded: WeakKeyDictionary[nn.Module, dict[Tensor, Tensor]] = WeakKeyDictionary()


def gains_by_bfloat16(network: Network, operations: float) -> bool:
    """Whether the processor has the instructions, and a case takes enough operations."""
    return (
        operations > _LEAST_OPERATIONS
        and network.device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
        and {weights.dtype for weights in network.module.parameters()} == {torch.float32}
    )


@contextmanager
def in_bfloat16(network: Network) -> Iterator[None]:
    """Encode the inputs first. The last linear layer stays in float32, or logits come in steps."""
    layers = map(network.layer, reversed(network.layers))
    head = next((layer for layer in layers if isinstance(layer, nn.Linear)), None)
    if network.module not in _rounded:
        _rounded[network.module] = _round(network, head)
    rounded = _rounded[network.module]
    exact = {weights: weights.data for weights in rounded}
    try:
        # Autocast alone would round every weight again for every batch.
        for weights, values in rounded.items():
            weights.data = values
        with torch.autocast("cpu", torch.bfloat16), ExitStack() as edits:
            if head is not None:
                edits.enter_context(standing_in(head, partial(_in_float32, head.forward)))
            yield
    finally:
        for weights, values in exact.items():
            weights.data = values


def _round(network: Network, head: nn.Module | None) -> dict[Tensor, Tensor]:
    rounded: dict[Tensor, Tensor] = {}
    for module in network.module.modules():
        if isinstance(module, nn.Conv2d | nn.Linear) and module is not head:
            for weights in module.parameters(recurse=False):
                is_laid_out = weights.ndim == 4 and network.takes_channels_last
                layout = torch.channels_last if is_laid_out else torch.preserve_format
                rounded[weights] = weights.data.to(torch.bfloat16, memory_format=layout)
    return rounded


def _in_float32(forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(features.float())
