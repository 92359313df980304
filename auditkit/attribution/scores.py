"""The quantity that is explained: how far the model prefers one class to another."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from auditkit.errors import NotApplicable
from auditkit.evidence.records import Check
from auditkit.subject.arrays import Batch, Floats, Indices
from auditkit.subject.model import Model, Outputs
from auditkit.subject.task import Task

Contrast = tuple[int, int]
"""The class decided on, and the alternative."""

_ALL = slice(None)
_GREATEST_DRIFT = 0.01


@dataclass(frozen=True, eq=False)
class Scorer:
    """Gives each class a score. A contrast is the difference of two of them."""

    model: Model
    log_odds: bool
    class_count: int
    trusted: bool = True
    """False for a scrambled network, whose overflows are read as zero and not refused."""

    @property
    def unit(self) -> str:
        if self.log_odds:
            return "log-odds"
        return "probability" if self.class_count == 2 else "difference in probability"

    @property
    def scale(self) -> float:
        """Halved, two classes' probabilities differ by the change in either one."""
        return 0.5 if self.class_count == 2 and not self.log_odds else 1.0

    def __call__(self, batch: Batch) -> Floats:
        if self.log_odds:
            return self.finite(self.read(self.model.outputs(batch)))
        return self.finite(self.read(Outputs(self.model.probabilities(batch))))

    def under(self, model: Model) -> "Scorer":
        """The same scores from another model."""
        return replace(self, model=model, trusted=model is self.model)

    def finite(self, scores: Floats) -> Floats:
        if np.isfinite(scores).all():
            return scores
        if self.trusted:
            raise NotApplicable("The model's output is no number when parts of a case are hidden.")
        return np.nan_to_num(scores, posinf=0, neginf=0)

    def read(self, outputs: Outputs, rows: Indices | slice = _ALL) -> Floats:
        if not self.log_odds:
            return outputs.probabilities[rows] * self.scale
        if outputs.logits is not None:
            return outputs.logits[rows]
        return np.log(np.maximum(outputs.probabilities[rows], np.finfo(float).tiny))

    def probabilities(self, scores: Floats) -> Floats:
        if not self.log_odds:
            return scores / self.scale
        probabilities: Floats = special.softmax(scores, axis=1)
        return probabilities


def natural_scorer(model: Model, outputs: Outputs) -> Scorer:
    """Log-odds where the model has logits. Others may give a probability of 0, which has none."""
    return Scorer(model, outputs.logits is not None, outputs.probabilities.shape[1])


def closest_contrasts(task: Task, probabilities: Floats) -> Indices:
    """``[cases, 2]``: each case's decision and its runner-up."""
    decisions = task.decide(probabilities)
    rivals = np.array(task.margins(probabilities))
    rivals[np.arange(len(rivals)), decisions] = -np.inf
    return np.column_stack([decisions, rivals.argmax(axis=1)])


def gaps(scores: Floats, contrasts: Indices | Contrast) -> Floats:
    """The score of the decision less that of the alternative, for one contrast or one a row."""
    pairs = np.asarray(contrasts)
    rows = slice(None) if pairs.ndim == 1 else np.arange(len(scores))
    difference: Floats = scores[rows, pairs[..., 0]] - scores[rows, pairs[..., 1]]
    return difference


def drift_check(drift: float) -> Check:
    """Hiding features means nothing if a case's score depends on chance or on its batch."""
    return Check(
        name="repeatable",
        passed=drift <= _GREATEST_DRIFT,
        value=round(drift, 6),
        limit=_GREATEST_DRIFT,
        message=f"Scored again in another batch, probabilities moved by {drift:.3f} at most. "
        f"The limit is {_GREATEST_DRIFT}.",
    )
