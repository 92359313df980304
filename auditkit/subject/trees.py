"""What a tree ensemble tells methods, beyond its predictions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from auditkit.subject.arrays import Batch, Floats, Indices


@dataclass(frozen=True, eq=False)
class TreeShap:
    """``base + values.sum(axis=1)`` is `Outputs.logits` or `Outputs.predictions`, by scale.

    With two classes and log-odds, the first class's values are zero, as its logit is.
    """

    values: Floats
    """``[cases, columns, classes]``, in the order of the batch's own columns."""
    base: Floats
    """``[classes]``: the trees' mean score, weighted as they were trained."""


class Trees(ABC):
    """The trees that the model predicts with. Its methods take what `Model.outputs` takes."""

    count: int
    scale: Literal["log-odds", "probability", "amount"]
    shap_cost: float
    """Rough microseconds of `shap` for one case, from the trees' shape alone, so it repeats."""
    shap_kind: str = (
        "The values are exact for the trees (path-dependent SHAP): where a column is hidden, a "
        "case follows both branches, in the shares in which the training cases did."
    )
    """What the values mean, in sentences for the dossier."""
    shap_obstacle: str | None = None
    """A sentence on why there are no exact values, such as a step that mixes columns."""
    library: str | None = None
    """The name of the model's library, if it has a routine of its own for `library_shap`."""

    @abstractmethod
    def leaves(self, batch: Batch) -> Indices:
        """``[cases, trees]``. Equal numbers in one column mean the same leaf."""

    @abstractmethod
    def shap(self, batch: Batch) -> TreeShap:
        """Raises `NotApplicable` if there is a `shap_obstacle`."""

    def library_shap(self, batch: Batch) -> TreeShap:
        """The same values from `library`. An audit compares the two on a few cases."""
        raise NotImplementedError
