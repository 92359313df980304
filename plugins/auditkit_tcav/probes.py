"""A model's layers as flat vectors: read them, differentiate by them, and move them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from auditkit.plugin import (
    Batch,
    Encoded,
    Floats,
    Indices,
    InputError,
    LinearHead,
    Model,
    Network,
    NotApplicable,
    default_layers,
)
from auditkit_tcav.resuming import Recording, find_shortcuts
from auditkit_tcav.settings import TcavContext

EMBEDDING = "embedding"
_TEXTS_OF_TWO_LENGTHS = ("the " * 12, "the " * 37)


@dataclass(frozen=True, eq=False)
class Trace:
    """One batch's pass. Activations and gradients are ``[cases, width]`` for each layer."""

    logits: Floats
    activations: Callable[[str], Floats]
    gradients: dict[str, Floats]
    moved: Callable[[str, Floats], Floats]
    """The logits after adding one shift to a layer in every case."""


class Probe(ABC):
    layers: Sequence[str]
    batch_size: int

    @abstractmethod
    def activations(self, batch: Batch) -> dict[str, Floats]: ...

    @abstractmethod
    def trace(self, batch: Batch, classes: Indices | None = None) -> Trace:
        """Given a class for each case, differentiate its logit less the mean of the others."""


def open_probe(context: TcavContext) -> Probe:
    model, named = context.subject.model, context.settings.layers
    network = model.network
    if network is not None and (layers := named or default_layers(network)):
        for layer in layers:
            network.layer(layer)
        sample = context.test.inputs.take(np.arange(min(2, len(context.test))))
        return NetworkProbe(network, [name for name in network.layers if name in layers], sample)
    if model.head is None or (embeddings := context.outputs(context.test).embeddings) is None:
        raise NotApplicable(
            "It needs a neural network or a linear model, to follow a concept to the decision."
        )
    if named not in (None, [EMBEDDING]):
        raise InputError(f"methods.tcav.layers: this model's only layer is {EMBEDDING!r}")
    squares = embeddings.power(2) if sparse.issparse(embeddings) else embeddings**2
    variance = np.maximum(squares.mean(axis=0) - embeddings.mean(axis=0) ** 2, 1)
    return HeadProbe(model, model.head, np.sqrt(variance))


def _against_the_rest(classes: Indices, count: int) -> Floats:
    weights = np.full((len(classes), count), -1 / (count - 1))
    weights[np.arange(len(classes)), classes] = 1
    return weights


class HeadProbe(Probe):
    """What a linear model sees. Columns in large units are scaled down, or they drown the rest."""

    layers = (EMBEDDING,)
    batch_size = 512

    def __init__(self, model: Model, head: LinearHead, scale: Floats) -> None:
        self._model, self._scale = model, scale
        weight = head.weight * scale
        self._weight = np.vstack([np.zeros_like(weight), weight]) if len(weight) == 1 else weight

    def activations(self, batch: Batch) -> dict[str, Floats]:
        return {EMBEDDING: self.trace(batch).activations(EMBEDDING)}

    def trace(self, batch: Batch, classes: Indices | None = None) -> Trace:
        outputs = self._model.outputs(batch)
        logits, seen = outputs.logits, outputs.embeddings
        assert logits is not None
        assert seen is not None
        gradients: dict[str, Floats] = {}
        if classes is not None:
            gradients[EMBEDDING] = _against_the_rest(classes, len(self._weight)) @ self._weight
        return Trace(
            logits,
            lambda _: (seen.toarray() if sparse.issparse(seen) else seen) / self._scale,
            gradients,
            lambda _, shift: logits + self._weight @ shift,
        )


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

        def moved(layer: str, shift: Floats) -> Floats:
            output = recording.activations[layer].detach()
            shape = [1, *output.shape[1:]]
            if layer in self._token_axes:
                shape[self._token_axes[layer]] = 1
            change = torch.from_numpy(shift).to(output).view(shape)
            return to_numpy(recording.resume(layer, output + change)).astype(np.float64)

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
            weights = torch.from_numpy(_against_the_rest(classes, logits.shape[1])).to(logits)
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
