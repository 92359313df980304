"""An image network's layer as a grid of patches."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from auditkit.plugin import (
    Batch,
    Encoded,
    Floats,
    InputError,
    Network,
    NotApplicable,
    back_half,
    default_layers,
)
from auditkit_tcav.factors import Factors
from auditkit_tcav.network_probe import to_numpy
from auditkit_tcav.resuming import Recording, Shortcuts, find_shortcuts
from auditkit_tcav.settings import TcavContext

_SMALLEST_GRID = 4


@dataclass(frozen=True, eq=False)
class Reaction:
    """One batch: its patterns, and its logits with and without each."""

    patches: Floats
    """``[cases, rows, columns, channels]``"""
    strengths: Floats
    """``[cases, rows, columns, patterns]``"""
    logits: Floats
    without: Floats
    """``[patterns, cases, classes]``"""
    rebuilt: Floats
    """The logits from the patterns alone."""


@dataclass(frozen=True, eq=False)
class PatchLayer:
    network: Network
    name: str
    sample: Encoded

    @property
    def case_bytes(self) -> int:
        return 4 * math.prod(self.network.layers[self.name])

    def patches(self, batch: Batch) -> Floats:
        recording = Recording(self.network, self.network.encode(batch), {self.name: ()})
        return to_numpy(self._grid(recording.activations[self.name]))

    def patches_in(self, activations: Floats) -> Floats:
        return to_numpy(self._grid(torch.from_numpy(activations)))

    def react(self, factors: Factors, batch: Batch) -> Reaction:
        recording = Recording(self.network, self.network.encode(batch), self._shortcuts)
        output, resume = recording.activations[self.name], partial(recording.resume, self.name)
        reaction = self._react(factors, output, recording.logits, resume)
        assert reaction is not None
        return reaction

    def react_to(self, factors: Factors, activations: Floats, logits: Floats) -> Reaction | None:
        """`react` without the pictures, if this layer alone gives the model's `logits`."""
        if not isinstance(self.sample, Tensor):
            return None
        resume = partial(back_half, self.network, self.name, shape=self.sample.shape[1:])
        output = torch.tensor(activations).to(self.sample)
        again = resume(output)
        if again is None or not np.allclose(to_numpy(again), logits, rtol=1e-4, atol=1e-4):
            return None
        return self._react(factors, output, again, resume)

    @cached_property
    def _shortcuts(self) -> Shortcuts:
        return find_shortcuts(self.network, [self.name], self.sample)

    def _react(
        self,
        factors: Factors,
        output: Tensor,
        logits: Tensor,
        resume: Callable[[Tensor], Tensor | None],
    ) -> Reaction | None:
        patches = to_numpy(self._grid(output))
        flat = factors.strengths(patches.reshape(-1, patches.shape[-1]))
        strengths, directions = flat.reshape(*patches.shape[:-1], -1), factors.directions

        def logits_with(replacement: Floats) -> Tensor | None:
            changed = output.clone()
            self._grid(changed).copy_(torch.from_numpy(replacement))
            return resume(changed)

        centre = 0 if factors.centre is None else factors.centre
        found = [
            logits,
            logits_with((flat @ directions + centre).reshape(patches.shape)),
            *(logits_with(patches - strengths[..., [at]] * d) for at, d in enumerate(directions)),
        ]
        scores = np.array([to_numpy(part) for part in found if part is not None], np.float64)
        if len(scores) < len(found):
            return None
        return Reaction(patches, strengths, scores[0], scores[2:], scores[1])

    def _grid(self, output: Tensor) -> Tensor:
        """A view of the output as ``[cases, rows, columns, channels]``."""
        if output.ndim == 3:
            side = math.isqrt(output.shape[1])  # class and register tokens come first
            return torch.unflatten(output[:, -side * side :], 1, (side, side))
        return output if _is_channels_last(self.network.layers[self.name]) else output.movedim(1, 3)


def open_patch_layer(context: TcavContext) -> PatchLayer:
    network, named = context.subject.model.network, context.settings.discovery_layer
    if network is None or context.subject.kind != "image":
        raise NotApplicable("Concepts can be discovered only in an image network.")
    if named is not None:
        network.layer(named)
        if _side(network.layers[named]) < 2:
            raise InputError(f"methods.tcav.discovery_layer: {named!r} is not a grid of patches")
    grids = [n for n in default_layers(network) if _side(network.layers[n]) >= _SMALLEST_GRID]
    if len(grids) > 1 and len(network.layers[grids[-1]]) == 2:
        grids.pop()  # after a transformer's last block, often only the class token matters
    if named is None and not grids:
        raise NotApplicable("The network has no layer of patches in which to discover concepts.")
    name = named or grids[-1]
    sample = network.encode(context.test.inputs.take(np.arange(1)))
    return PatchLayer(network, name, sample)


def _is_channels_last(shape: tuple[int, ...]) -> bool:
    return shape[0] == shape[1] != shape[2]


def _side(shape: tuple[int, ...]) -> int:
    if len(shape) == 3:
        return shape[0] if _is_channels_last(shape) else min(shape[1:])
    return math.isqrt(shape[0]) if len(shape) == 2 else 0
