"""A model's last layer, where that is linear: under a sigmoid or softmax, or as an amount."""

from collections.abc import Callable
from dataclasses import dataclass

from auditkit.subject.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Objective:
    """What the head minimised: ``Σ wᵢ·lossᵢ + l2/2·‖W‖² + l1·‖W‖₁``, and likewise for the bias.

    A regression's loss here is half the squared error.
    """

    case_weights: Floats
    l2: float
    l1: float = 0.0
    bias_l2: float = 0.0
    bias_l1: float = 0.0
    converges: bool = True
    """Whether its solver seeks the minimum. Stochastic descent only wanders near it."""


@dataclass(frozen=True, eq=False)
class LinearHead:
    """``logits = embedding @ weight.T + bias``. One row means the log-odds of the second class.

    In a regression the one row gives the amount itself.
    """

    weight: Floats
    bias: Floats | None
    layer: str | None = None
    """Its name, in a network."""
    objective: Callable[[Indices], Objective] | None = None
    """Given the training labels. None where the model does not record how it was trained."""
