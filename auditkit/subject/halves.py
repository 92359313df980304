"""A network cut at one layer: the front half up to it, and the back half from there on."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from auditkit.subject.network import Network

_nans: WeakKeyDictionary[Network, Tensor] = WeakKeyDictionary()


class Reached(BaseException):
    """Ends a pass from within a hook, past any ``except Exception`` in the network."""


def front_half(network: Network, layer: str, pictures: Tensor) -> Tensor:
    """The layer's output. Nothing after it runs."""
    seen: list[Tensor] = []

    def stop(output: Tensor) -> Tensor:
        seen.append(output)
        raise Reached

    with torch.no_grad(), suppress(Reached), network.intercept(layer, stop):
        network.forward(pictures)
    return seen[0]


def back_half(network: Network, layer: str, output: Tensor, shape: Sequence[int]) -> Tensor | None:
    """The logits from the layer's output alone, for inputs that each have this shape.

    The input and all that has finished by the layer are replaced with NaN. So a network that
    reaches around the layer gives no numbers, and the result is None. State that it keeps from an
    earlier pass goes unseen: compare the result with a whole pass before relying on it.
    """
    skipped = {name: network.layers[name] for name in finished_by(network, layer)}
    widest = max(map(math.prod, [shape, *skipped.values()]))
    if len(_nans.get(network, ())) < widest * len(output):
        _nans[network] = torch.full((widest * len(output),), torch.nan, device=output.device)

    def blank(each: Sequence[int], *_inputs: Any, **_named: Any) -> Tensor:
        return _nans[network][: len(output) * math.prod(each)].view(-1, *each)

    with torch.no_grad(), ExitStack() as edits:
        for name, each in skipped.items():
            edits.enter_context(standing_in(network.layer(name), partial(blank, each)))
        edits.enter_context(network.intercept(layer, lambda _: output))
        try:
            logits = network.forward(blank(shape))
        except Exception:  # the user's code may refuse NaN in any way
            return None
    return logits if logits.isfinite().all() else None


def finished_by(network: Network, layer: str) -> list[str]:
    """The outermost modules that have run when this layer has, itself included."""
    order = list(network.layers)
    done = order[: order.index(layer) + 1]
    parents = tuple(f"{name}." for name in done)
    return [name for name in done if not name.startswith(parents)]


@contextmanager
def standing_in(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Call `forward` in place of the module's own."""
    own = vars(module).get("forward")
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if own is not None:
            module.forward = own
