"""What the model is asked for, a class or an amount, with the decision rule and the loss."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from auditkit.subject.arrays import Floats, Indices

TaskKind = Literal["classification", "regression"]

LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Task:
    classes: tuple[str, ...]
    """In the order of the model's outputs. Labels and decisions are positions in it."""
    positive: int | None = None
    """Always set with two classes."""
    threshold: float | None = None
    """Decide for the positive class from this probability up. None: the likeliest class."""
    positive_is_assumed: bool = False
    """Neither the audit file nor the labels say which of the two classes is the positive one."""

    def margins(self, probabilities: Floats) -> Floats:
        """Rescore the classes so that the decision is the largest, and a near miss is close."""
        if self.threshold is None or self.positive is None:
            return probabilities
        rivals = probabilities.copy()
        rivals[:, self.positive] = -np.inf
        margins: Floats = rivals - rivals.max(axis=1, keepdims=True)
        margins[:, self.positive] = probabilities[:, self.positive] - self.threshold
        return margins

    def decide(self, probabilities: Floats) -> Indices:
        decisions: Indices = self.margins(probabilities).argmax(axis=1)
        if self.threshold is not None and self.positive is not None:
            decisions[probabilities[:, self.positive] >= self.threshold] = self.positive
        return decisions

    def confidence(self, probabilities: Floats) -> Floats:
        """How far each decision is from changing; zero on the boundary."""
        top = np.partition(self.margins(probabilities), -2, axis=1)
        return top[:, -1] - top[:, -2]

    def loss(self, probabilities: Floats, labels: Indices) -> Floats:
        """Each case's cross-entropy, in nats."""
        given = probabilities[np.arange(len(labels)), labels]
        return -np.log(np.maximum(given, LEAST_PROBABILITY))


@dataclass(frozen=True)
class Regression:
    """One amount for each row of a table."""

    target: str
    spread: float
    """The standard deviation of the test cases' amounts: the yardstick for what is small."""

    def loss(self, predicted: Floats, recorded: Floats) -> Floats:
        """Each case's squared error."""
        squares: Floats = np.square(predicted - recorded)
        return squares
