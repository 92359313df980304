"""A model's last layer, where that is linear under a sigmoid or softmax."""

from collections.abc import Callable
from dataclasses import dataclass

from auditkit.subject.arrays import Floats, Indices, Matrix


@dataclass(frozen=True, eq=False)
class Objective:
    """What the head minimised: ``Σ wᵢ·lossᵢ + l2/2·‖W‖² + l1·‖W‖₁ + bias_l2/2·‖b‖²``."""

    case_weights: Floats
    l2: float
    l1: float = 0.0
    bias_l2: float = 0.0
    refit: Callable[[Matrix, Indices, Floats], tuple[Floats, Floats | None]] | None = None
    """Fits a fresh head to embeddings, labels and case weights with the library's own solver."""


@dataclass(frozen=True, eq=False)
class LinearHead:
    """``logits = embedding @ weight.T + bias``. One row means the log-odds of the second class."""

    weight: Floats
    bias: Floats | None
    layer: str | None = None
    """Its name, in a network."""
    objective: Callable[[Indices], Objective] | None = None
    """Given the training labels. None where the model does not record how it was trained."""
