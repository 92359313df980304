"""What every estimator of influence offers, and what it is asked about."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from auditkit.plugin import Check, Dataset, Floats, Indices, Metric

Mapper = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]
"""`Context.map`."""

ALL_OTHERS = -1


class SolverFailure(Exception):
    """There are no scores worth ranking. The message says why, and what to try."""


@dataclass(frozen=True, eq=False)
class Targets:
    """Decisions to trace. Each is the log-odds of one class against another, or against all."""

    data: Sequence[Dataset]
    rows: Indices
    logits: Floats
    toward: Indices
    against: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: Indices) -> "Targets":
        data = [self.data[position] for position in at]
        return Targets(data, self.rows[at], self.logits[at], self.toward[at], self.against[at])

    def log_odds(self, logits: Floats) -> Floats:
        """From logits ``[..., targets, classes]``."""
        own = logits[..., np.arange(len(self)), self.toward]
        odds: Floats = own - special.logsumexp(self._rivals(logits), axis=-1)
        return odds

    def directions(self) -> Floats:
        """The gradient of each log-odds with respect to its logits."""
        directions: Floats = -special.softmax(self._rivals(self.logits), axis=-1)
        directions[np.arange(len(self)), self.toward] = 1
        return directions

    def _rivals(self, logits: Floats) -> Floats:
        classes, against = np.arange(logits.shape[-1]), self.against[:, None]
        is_rival = np.where(
            against == ALL_OTHERS, classes != self.toward[:, None], classes == against
        )
        return np.where(is_rival, logits, -np.inf)


@dataclass(frozen=True, eq=False)
class OwnInfluence:
    """What each training case does for itself."""

    left_out_logits: Floats
    """``[cases, classes]``: its logits under a model that was fitted without it."""
    self_influence: Floats
    """``∇L(z)ᵀ H⁻¹ ∇L(z)``, which is ``−I(z, z)``."""


@dataclass
class Scope:
    """What an estimator's scores describe, in the words of the evidence."""

    procedure: dict[str, str] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    metrics: dict[str, Metric] = field(default_factory=dict)


class Estimator(ABC):
    scope: Scope
    residual: float | None = None
    """The largest ``‖Hx − b‖ / ‖b‖`` so far, for a solver that claims to invert H."""

    @abstractmethod
    def estimate(self, targets: Targets) -> Floats:
        """`effects`, before they are checked for being numbers."""

    @abstractmethod
    def own(self) -> OwnInfluence: ...

    def effects(self, targets: Targets) -> Floats:
        """``[targets, training cases]``: the change in log-odds if that case alone is left out."""
        effects = self.estimate(targets)
        require_finite(effects)
        if not effects.any():
            raise SolverFailure("Every score came out as zero, so nothing can be ranked.")
        return effects


def require_finite(*scores: Floats) -> None:
    if not all(np.isfinite(values).all() for values in scores):
        raise SolverFailure("Some scores are not numbers. A larger damping may cure that.")


def largest_first(scores: Floats) -> Indices:
    """Copies of a case tie, whatever the rounding, and then keep the order of the data."""
    return np.argsort(-scores.astype(np.float32), kind="stable")
