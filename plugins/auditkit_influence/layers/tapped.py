"""A network, seen as the layers whose gradients can be told apart case by case."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from auditkit.plugin import Batch, Floats, Network
from auditkit_influence.layers.gradients import Gradients
from auditkit_influence.layers.taps import Call, Taps

_FLOATS_IN_A_LAYER = 1 << 22
_LARGEST_BATCH = 1024


@dataclass(frozen=True)
class Layout:
    """Where the cases lie in a layer's input. They may share an axis with something else."""

    axis: int
    cases_first: bool

    def by_case(self, tensor: Tensor, cases: int) -> Tensor:
        split = tensor.unflatten(self.axis, (cases, -1) if self.cases_first else (-1, cases))
        return split.movedim(self.axis + (not self.cases_first), 0)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Layer:
    layout: Layout
    parameters: tuple[str, ...]
    shape: tuple[int, int, int]
    """Groups, outputs and inputs, the last with the bias."""
    positions: int

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]


class Tapped:
    def __init__(self, network: Network, sample: Batch, wanted: Sequence[str]) -> None:
        """Find out, on a few cases, which of the `wanted` parameters can be covered."""
        self.network = network
        logits, taps = self._forward(sample, wanted)
        self.dtype = torch.promote_types(logits.dtype, torch.float32)
        self.layers = self._discover(logits, taps) if taps.calls else {}
        self.is_whole = True
        """Whether it keeps every layer that can be covered."""

    def keep(self, layers: Sequence[str]) -> None:
        self.is_whole &= len(layers) == len(self.layers)
        self.layers = {name: self.layers[name] for name in layers}

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.network.device)

    @property
    def batch_size(self) -> int:
        layers = self.layers.values()
        formed = [layer.size for layer in layers if layer.positions > 1]
        floats = max(*formed, *(x.positions * x.shape[0] * x.shape[2] for x in layers), 1)
        return min(max(_FLOATS_IN_A_LAYER // floats, 8), self.network.batch_size, _LARGEST_BATCH)

    def gradients(self, batch: Batch, probes: Floats) -> Iterator[tuple[str, Gradients]]:
        """Those of ``probe · logits`` for each of ``[probes, cases, classes]``, layer by layer."""
        logits, taps = self._forward(batch, {layer.parameters[0] for layer in self.layers.values()})
        calls = [call for call in taps.calls if call.layer in self.layers]
        if not calls:
            return
        upstream = [_backward(logits, calls, torch.from_numpy(p).to(logits)) for p in probes]
        by_layer: dict[str, list[int]] = {}
        for at, call in enumerate(calls):
            by_layer.setdefault(call.layer, []).append(at)
        for name, uses in by_layer.items():
            layout = self.layers[name].layout
            parts = [
                self._factors(calls[at], [probe[at] for probe in upstream], layout, len(logits))
                for at in uses
            ]
            # A layer that runs twice has twice the positions.
            inputs, outputs = (
                side[0] if len(side) == 1 else torch.cat(side, dim=-2)
                for side in zip(*parts, strict=True)
            )
            yield name, Gradients(inputs, outputs)

    def _forward(self, batch: Batch, wanted: Collection[str]) -> tuple[Tensor, Taps]:
        names = {id(value): name for name, value in self.network.module.named_parameters()}
        encoded = self.network.encode(batch)
        with torch.enable_grad(), Taps(names, wanted) as taps:
            return self.network.forward(encoded), taps

    def _discover(self, logits: Tensor, taps: Taps) -> dict[str, Layer]:
        """Send a gradient back from one case at a time, and see which rows it reaches."""
        cases, classes = logits.shape
        probe = torch.linspace(1, -1, classes).to(logits)
        reached = [
            _backward(logits, taps.calls, torch.eye(cases).to(logits)[case, :, None] * probe)
            for case in range(cases)
        ]
        layers: dict[str, Layer] = {}
        unusable = set()
        for call, *upstream in zip(taps.calls, *reached, strict=True):
            layout = _layout(call, upstream)
            if layout is None or call.parameters[0] in taps.used_otherwise:
                unusable.add(call.layer)
                continue
            inputs, outputs = self._factors(call, upstream[:1], layout, cases)
            shape = (len(inputs), outputs.shape[-1], inputs.shape[-1])
            positions = inputs.shape[2]
            if earlier := layers.get(call.layer):
                positions += earlier.positions
                if replace(earlier, positions=0) != Layer(layout, call.parameters, shape, 0):
                    unusable.add(call.layer)
            layers[call.layer] = Layer(layout, call.parameters, shape, positions)
        return {name: layer for name, layer in layers.items() if name not in unusable}

    def _factors(
        self, call: Call, upstream: Sequence[Tensor], layout: Layout, cases: int
    ) -> tuple[Tensor, Tensor]:
        inputs = layout.by_case(call.inputs, cases)
        outputs = torch.stack([layout.by_case(probe, cases) for probe in upstream]).to(self.dtype)
        if call.convolution is None:
            windows, groups, window_axes = inputs[None], 1, 1
        else:
            groups, window_axes = call.convolution.get("groups", 1), inputs.ndim - 2
            windows, outputs = _windows(inputs, call.convolution), outputs.movedim(3, -1)
        outputs = outputs.reshape(len(upstream), cases, -1, groups, outputs.shape[-1] // groups)
        window = windows.shape[-window_axes:]
        width = window.numel() + len(call.parameters) - 1
        flat = inputs.new_empty(*windows.shape[:-window_axes], width, dtype=self.dtype)
        flat[..., : window.numel()].unflatten(-1, window).copy_(windows)
        flat[..., window.numel() :] = 1
        return flat.view(groups, cases, -1, width), outputs.movedim(3, 0)


def _backward(logits: Tensor, calls: Sequence[Call], probe: Tensor) -> Sequence[Tensor]:
    outputs = [call.output for call in calls]
    if not logits.requires_grad:
        return [torch.zeros_like(output) for output in outputs]
    with torch.enable_grad():
        # Given a vector to send back, torch imports sympy, which takes a second.
        total = (logits * probe).sum()
    found = torch.autograd.grad(total, outputs, retain_graph=True, allow_unused=True)
    return [torch.zeros_like(o) if g is None else g for o, g in zip(outputs, found, strict=True)]


def _layout(call: Call, upstream: Sequence[Tensor]) -> Layout | None:
    """None for a layer that no gradient reaches, or whose rows do not belong to single cases."""
    cases = len(upstream)
    axes = range(1 if call.convolution else call.output.ndim - 1)
    for layout in (Layout(axis, first) for axis in axes for first in (True, False)):
        if call.output.shape[layout.axis] % cases == 0:
            touched = torch.stack([layout.by_case(g, cases).flatten(1).any(1) for g in upstream])
            if touched.any() and touched.sum() == touched.diagonal().sum():
                return layout
    return None


def _windows(inputs: Tensor, convolution: Mapping[str, Any]) -> Tensor:
    """``[cases, rows, channels, *space]`` to ``[groups, cases, rows, *space, *kernel, width]``."""
    kernel = convolution["weight"].shape[2:]

    def per_axis(key: str, default: int) -> list[int]:
        value = convolution.get(key, default)
        values = [value] if isinstance(value, int) else list(value)
        return values * (len(kernel) // len(values))

    dilations = per_axis("dilation", 1)
    reaches = [dilation * (size - 1) for size, dilation in zip(kernel, dilations, strict=True)]
    if isinstance(padding := convolution.get("padding"), str):
        margins = [(r // 2, r - r // 2) if padding == "same" else (0, 0) for r in reaches]
    else:
        margins = [(margin, margin) for margin in per_axis("padding", 0)]
    # Channels go last, so that each window is copied in long runs.
    sides = [0, 0, *(side for margin in reversed(margins) for side in margin)]
    windows = functional.pad(inputs.movedim(2, -1).contiguous(), sides)
    for axis, (reach, stride, dilation) in enumerate(
        zip(reaches, per_axis("stride", 1), dilations, strict=True)
    ):
        windows = windows.unfold(2 + axis, reach + 1, stride)[..., ::dilation]
    windows = windows.movedim(2 + len(kernel), -1)
    return windows.unflatten(-1, (convolution.get("groups", 1), -1)).movedim(-2, 0)  # type: ignore[no-any-return]
