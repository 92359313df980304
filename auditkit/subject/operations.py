"""How much arithmetic a network does for one case."""

import math
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from auditkit.subject.arrays import Batch
from auditkit.subject.network import Network

_OPERATIONS_AN_ACTIVATION = 40
_RECURRENT = (torch.ops.aten.mkldnn_rnn_layer, torch.ops.aten._cudnn_rnn)


class _Counter(TorchDispatchMode):
    """Torch's `FlopCounterMode`, without its import of the compiler, which takes a second."""

    supports_higher_order_operators = True
    total = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if count := flop_registry.get(kind := getattr(func, "overloadpacket", None)):
            self.total += count(*args, **kwargs or {}, out_val=output)
        elif kind in _RECURRENT:  # which torch does not count
            weights = args[1] if isinstance(args[1], list) else args[1:3]
            self.total += 2 * args[0].shape[:-1].numel() * sum(part.numel() for part in weights)
        return output


def operations(network: Network, batch: Batch) -> float:
    """For one case, on average. Moving values counts too: slim networks do little else."""
    encoded = network.encode(batch)
    counter = _Counter()  # type: ignore[no-untyped-call]
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # a fused transformer layer hides its products
    try:
        with torch.no_grad(), counter:
            network.forward(encoded)
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)
    activations = sum(math.prod(shape) for shape in network.layers.values())
    return float(counter.total / len(batch) + _OPERATIONS_AN_ACTIVATION * activations)
