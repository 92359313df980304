"""What every estimator of influence offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditkit.plugin import Floats, Indices, Result
from auditkit.wording import number
from auditkit_influence.targets import Targets

Mapper = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]
"""`Context.map`."""


LARGEST_RESIDUAL = 0.01


class SolverFailure(Exception):
    """There are no scores worth ranking. The message says why, and what to try."""


@dataclass(frozen=True, eq=False)
class OwnInfluence:
    """What each training case does for itself."""

    left_out_logits: Floats
    """``[cases, classes]``: its logits under a model that was fitted without it."""
    self_influence: Floats
    """``∇L(z)ᵀ H⁻¹ ∇L(z)``, which is ``−I(z, z)``."""


class Estimator(ABC):
    name: str
    scope: Result
    """What its scores describe, in the words of the evidence."""
    left_out: str | None
    """The layers that it does not follow, in a few words."""
    residual: float | None = None
    """The largest ``‖Hx − b‖ / ‖b‖`` so far, for a solver that claims to invert H."""

    @abstractmethod
    def estimate(self, targets: Targets) -> Floats:
        """`effects`, before they are checked for being numbers."""

    @abstractmethod
    def own(self) -> OwnInfluence: ...

    def expect(self, targets: Targets) -> None:  # noqa: B027
        """These will be asked about, which may be cheaper all at once."""

    def accept_residual(self, residual: float) -> None:
        require_finite(np.array(residual))
        if residual > LARGEST_RESIDUAL:
            raise SolverFailure(
                f"The solver stopped with a relative error of {number(residual, 2)}, where at most "
                f"{LARGEST_RESIDUAL} is allowed. Raise iterations or damping."
            )
        self.residual = max(residual, self.residual or 0)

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
