"""Run a network once, and then again from one layer on, with that layer's output changed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from auditkit.plugin import Encoded, Network, finished_by, standing_in

Shortcuts = Mapping[str, Sequence[str]]
"""For each layer, the modules whose recorded output can stand in for running them again."""


class _Kept:
    """A recorded tensor, copied afresh only after the network has changed it in place."""

    def __init__(self, tensor: Tensor) -> None:
        self._original = tensor.detach().clone()
        self._lent: Tensor | None = None
        self._version = 0

    def lend(self) -> Tensor:
        if self._lent is None or self._lent._version != self._version:
            self._lent = self._original.clone()
            self._version = self._lent._version
        return self._lent


class Recording:
    """One batch's pass through the network."""

    def __init__(
        self, network: Network, encoded: Encoded, shortcuts: Shortcuts, gradients: bool = False
    ) -> None:
        self._network, self._encoded, self._shortcuts = network, encoded, shortcuts
        self._outputs: dict[str, Any] = {}
        self.activations: dict[str, Tensor] = {}
        with torch.set_grad_enabled(gradients), ExitStack() as hooks:
            for name in {name for names in shortcuts.values() for name in names}:
                hook = partial(self._keep, name)
                hooks.enter_context(network.layer(name).register_forward_hook(hook))
            for layer in shortcuts:
                hooks.enter_context(network.intercept(layer, partial(self._tap, layer)))
            self.logits = network.forward(_fresh(network, encoded))

    def resume(self, layer: str, output: Tensor) -> Tensor:
        """The logits, had `layer` given this output."""
        with torch.no_grad(), ExitStack() as edits:
            for name in self._shortcuts[layer]:
                replay = partial(self._replay, name)
                edits.enter_context(standing_in(self._network.layer(name), replay))
            edits.enter_context(self._network.intercept(layer, lambda _: output))
            return self._network.forward(_fresh(self._network, self._encoded))

    def _tap(self, layer: str, output: Tensor) -> Tensor:
        if torch.is_grad_enabled() and not output.requires_grad:
            output = output.detach().requires_grad_()
        self.activations[layer] = output
        return output

    def _keep(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        self._outputs[name] = _each(output, Tensor, _Kept)

    def _replay(self, name: str, *_inputs: Any, **_named: Any) -> Any:
        return _each(self._outputs[name], _Kept, _Kept.lend)


def find_shortcuts(network: Network, layers: Sequence[str], sample: Encoded) -> Shortcuts:
    """All that has finished by a layer can be skipped, unless it also acts by a side effect."""
    shortcuts: dict[str, Sequence[str]] = {name: finished_by(network, name) for name in layers}
    recording = Recording(network, sample, shortcuts)
    for layer in layers:
        try:
            again = recording.resume(layer, recording.activations[layer])
        except (LookupError, RuntimeError, AttributeError, TypeError):
            again = None
        if again is None or not torch.allclose(again, recording.logits, rtol=1e-4, atol=1e-5):
            shortcuts[layer] = []
    return shortcuts


def _each(output: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(output, tuple):
        return tuple(_each(part, kind, change) for part in output)
    return change(output) if isinstance(output, kind) else output


def _fresh(network: Network, encoded: Encoded) -> Encoded:
    """A copy, because a network may normalise its input in place."""
    if isinstance(encoded, Tensor):
        if network.takes_channels_last:
            return encoded.clone(memory_format=torch.channels_last)
        return encoded.clone()
    if isinstance(encoded, Mapping):
        return {name: part.clone() for name, part in encoded.items()}
    return [part.clone() for part in encoded]
