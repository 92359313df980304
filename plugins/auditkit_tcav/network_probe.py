"""The probe for a torch network."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from auditkit.plugin import Batch, Encoded, Floats, Indices, InputError, Network
from auditkit_tcav.probes import Probe, Trace, against_the_rest
from auditkit_tcav.resuming import Recording, find_shortcuts

_TEXTS_OF_TWO_LENGTHS = ("the " * 12, "the " * 37)


class NetworkProbe(Probe):
    """A layer is taken whole, since pooling costs power. Only texts, whose lengths differ, are
    averaged over their tokens; a shift then moves every token alike."""

    def __init__(self, network: Network, layers: Sequence[str], sample: Batch) -> None:
        self._network, self.layers = network, layers
        self.batch_size = network.batch_size
        self._token_axes: dict[str, int] = {}
        if isinstance(sample, list) and isinstance(sample[0], str):
            self._find_token_axes()
        self._shortcuts = find_shortcuts(network, layers, network.encode(sample[:1]))

    def activations(self, batch: Batch) -> dict[str, Floats]:
        encoded = self._network.encode(batch)
        recording = Recording(self._network, encoded, dict.fromkeys(self.layers, ()))
        return {layer: self._flat(layer, recording, encoded) for layer in self.layers}

    def trace(self, batch: Batch, classes: Indices | None = None) -> Trace:
        encoded = self._network.encode(batch)
        recording = Recording(self._network, encoded, self._shortcuts, classes is not None)

        def moved(layer: str, shift: Floats, times: Floats) -> Floats:
            output = recording.activations[layer].detach()
            shape = [1, *output.shape[1:]]
            if layer in self._token_axes:
                shape[self._token_axes[layer]] = 1
            change = torch.from_numpy(shift).to(output).view(shape)
            each = torch.from_numpy(times).to(output).view(-1, *[1] * (output.ndim - 1))
            return to_numpy(recording.resume(layer, output.addcmul(each, change))).astype(
                np.float64
            )

        for layer in self.layers:
            self._check_size(layer, recording.activations[layer])
        return Trace(
            to_numpy(recording.logits).astype(np.float64),
            lambda layer: self._flat(layer, recording, encoded),
            {} if classes is None else self._gradients(recording, classes),
            moved,
        )

    def _gradients(self, recording: Recording, classes: Indices) -> dict[str, Floats]:
        logits, outputs = recording.logits, [recording.activations[n] for n in self.layers]
        found: Sequence[Tensor] = [torch.zeros_like(output) for output in outputs]
        if logits.requires_grad:
            weights = torch.from_numpy(against_the_rest(classes, logits.shape[1])).to(logits)
            found = torch.autograd.grad(logits, outputs, weights, materialize_grads=True)
        return {
            layer: _rows(part.sum(self._token_axes[layer]) if layer in self._token_axes else part)
            for layer, part in zip(self.layers, found, strict=True)
        }

    def _flat(self, layer: str, recording: Recording, encoded: Encoded) -> Floats:
        output = recording.activations[layer].detach()
        self._check_size(layer, output)
        if layer not in self._token_axes:
            return _rows(output)
        tokens = output.float().movedim(self._token_axes[layer], 1).flatten(2)
        if len(tokens) == 1 and _mask(encoded, tokens.shape[1]) is None:
            return _rows(tokens.mean(1))
        mask = _mask(encoded, tokens.shape[1])
        assert mask is not None
        return _rows((tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp_min(1))

    def _check_size(self, layer: str, output: Tensor) -> None:
        if layer not in self._token_axes and output.shape[1:] != self._network.layers[layer]:
            raise InputError(
                f"tcav needs the layer {layer!r} to have one size for all test cases and concept "
                "examples; give the pictures one size in [model.preprocess]"
            )

    def _find_token_axes(self) -> None:
        encodings = [self._network.encode([text]) for text in _TEXTS_OF_TWO_LENGTHS]
        short, long = (
            Recording(self._network, encoded, dict.fromkeys(self.layers, ())).activations
            for encoded in encodings
        )
        for layer in self.layers:
            axes = np.flatnonzero(np.not_equal(short[layer].shape, long[layer].shape))
            if len(axes) > 1:
                raise InputError(f"methods.tcav.layers: {layer!r} does not hold one vector a token")
            if len(axes):
                self._token_axes[layer] = axis = int(axes[0])
                if _mask(encodings[1], long[layer].shape[axis]) is None:
                    self.batch_size = 1  # nothing says which tokens are padding


def _mask(encoded: Encoded, tokens: int) -> Tensor | None:
    mask = encoded.get("attention_mask") if isinstance(encoded, Mapping) else None
    return mask if mask is not None and mask.shape[1:] == (tokens,) else None


def to_numpy(tensor: Tensor) -> Floats:
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32)).numpy()


def _rows(tensor: Tensor) -> Floats:
    return to_numpy(tensor.reshape(len(tensor), -1))
