"""How much arithmetic a network does for one case."""

import math
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from auditkit.subject.arrays import Batch
from auditkit.subject.network import Network

_OPERATIONS_AN_ACTIVATION = 40


class _Counter(TorchDispatchMode):
    """Torch's `FlopCounterMode`, without its import of the compiler, which takes a second."""

    supports_higher_order_operators = True
    total = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if count := flop_registry.get(getattr(func, "overloadpacket", None)):
            self.total += count(*args, **kwargs or {}, out_val=output)
        return output


def operations(network: Network, case: Batch) -> float:
    encoded = network.encode(case)
    counter = _Counter()  # type: ignore[no-untyped-call]
    with torch.no_grad(), counter:
        network.forward(encoded)
    activations = sum(math.prod(shape) for shape in network.layers.values())
    return float(counter.total + _OPERATIONS_AN_ACTIVATION * activations)
