"""A model's layers as flat vectors: read them, differentiate by them, and move them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from auditkit.plugin import (
    Batch,
    Floats,
    Indices,
    InputError,
    LinearHead,
    Model,
    NotApplicable,
)
from auditkit_tcav.settings import TcavContext

EMBEDDING = "embedding"


@dataclass(frozen=True, eq=False)
class Trace:
    """One batch's pass. Activations and gradients are ``[cases, width]`` for each layer."""

    logits: Floats
    activations: Callable[[str], Floats]
    gradients: dict[str, Floats]
    moved: Callable[[str, Floats, Floats], Floats]
    """The logits after adding one shift to a layer, times a number for each case."""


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
    if (network := model.network) is not None:
        from auditkit.plugin import default_layers
        from auditkit_tcav.network_probe import NetworkProbe

        if layers := named or default_layers(network):
            for layer in layers:
                network.layer(layer)
            sample = context.test.inputs.take(np.arange(min(2, len(context.test))))
            return NetworkProbe(network, [n for n in network.layers if n in layers], sample)
    if model.head is None or (embeddings := context.outputs(context.test).embeddings) is None:
        raise NotApplicable(
            "It needs a neural network or a linear model, to follow a concept to the decision."
        )
    if named not in (None, [EMBEDDING]):
        raise InputError(f"methods.tcav.layers: this model's only layer is {EMBEDDING!r}")
    squares = embeddings.power(2) if sparse.issparse(embeddings) else embeddings**2
    variance = np.maximum(squares.mean(axis=0) - embeddings.mean(axis=0) ** 2, 1)
    return HeadProbe(model, model.head, np.sqrt(variance))


def against_the_rest(classes: Indices, count: int) -> Floats:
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
            gradients[EMBEDDING] = against_the_rest(classes, len(self._weight)) @ self._weight
        return Trace(
            logits,
            lambda _: (seen.toarray() if sparse.issparse(seen) else seen) / self._scale,
            gradients,
            lambda _, shift, times: logits + np.outer(times, self._weight @ shift),
        )
