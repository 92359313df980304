"""The quantity that is explained: how far the model prefers one class to another, or its amount."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from auditkit.errors import NotApplicable
from auditkit.evidence.records import Check
from auditkit.subject.arrays import Batch, Floats, Indices
from auditkit.subject.model import Model, Outputs
from auditkit.subject.subject import Subject
from auditkit.subject.task import Regression, Task

Contrast = tuple[int, int]
"""The class decided on, and the alternative."""

AMOUNT: Contrast = (1, 0)
"""Under an `AmountScorer`, the predicted amount."""

GREATEST_SCORE = 1e15
"""Beyond it, rounding swallows the effect of every other part of a case."""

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
            return self.finite(self.read(self.model.brief_outputs(batch)))
        return self.finite(self.read(Outputs(self.model.probabilities(batch))))

    def under(self, model: Model) -> "Scorer":
        """The same scores from another model."""
        return replace(self, model=model, trusted=model is self.model)

    def finite(self, scores: Floats) -> Floats:
        if (usable := np.abs(scores) < GREATEST_SCORE).all():
            return scores
        if self.trusted:
            raise NotApplicable(
                "The model's output is extreme, or no number, when parts of a case are hidden."
            )
        return np.where(usable, scores, 0)

    def read(self, outputs: Outputs, rows: Indices | slice = _ALL) -> Floats:
        if not self.log_odds:
            return outputs.probabilities[rows] * self.scale
        if outputs.logits is not None:
            return outputs.logits[rows]
        return np.log(np.maximum(outputs.probabilities[rows], np.finfo(float).tiny))

    def widened(self, scores: Floats) -> Floats:
        """From one number for each of the model's outputs to one for each side of a contrast."""
        return scores

    def predictions(self, scores: Floats) -> Floats:
        if not self.log_odds:
            return scores / self.scale
        probabilities: Floats = special.softmax(scores, axis=1)
        return probabilities


@dataclass(frozen=True, eq=False, kw_only=True)
class AmountScorer(Scorer):
    """Scores zero and the amount, in standard deviations, so that tolerances suit any unit."""

    spread: float
    amount_unit: str

    @property
    def unit(self) -> str:
        """That of the values, once they are multiplied by `spread` again."""
        return self.amount_unit

    @property
    def scale(self) -> float:
        return 1 / self.spread

    def __call__(self, batch: Batch) -> Floats:
        return self.finite(self.widened(self.model.predictions(batch) * self.scale))

    def read(self, outputs: Outputs, rows: Indices | slice = _ALL) -> Floats:
        return self.widened(outputs.predictions[rows] * self.scale)

    def widened(self, scores: Floats) -> Floats:
        return np.concatenate([np.zeros_like(scores), scores], axis=-1)

    def predictions(self, scores: Floats) -> Floats:
        return scores[:, 1:] * self.spread


def natural_scorer(subject: Subject, outputs: Outputs) -> Scorer:
    """Log-odds where the model has logits. Others may give a probability of 0, which has none."""
    model = subject.model
    if subject.is_regression:
        spread = subject.regression.spread
        return AmountScorer(model, False, len(AMOUNT), spread=spread, amount_unit=subject.unit)
    return Scorer(model, outputs.logits is not None, outputs.probabilities.shape[1])


def closest_contrasts(goal: Task | Regression, predictions: Floats) -> Indices:
    """``[cases, 2]``: each case's decision and its runner-up, or `AMOUNT`."""
    if isinstance(goal, Regression):
        return np.tile(AMOUNT, (len(predictions), 1))
    decisions = goal.decide(predictions)
    rivals = np.array(goal.margins(predictions))
    rivals[np.arange(len(rivals)), decisions] = -np.inf
    return np.column_stack([decisions, rivals.argmax(axis=1)])


def gaps(scores: Floats, contrasts: Indices | Contrast) -> Floats:
    """The score of the decision less that of the alternative, for one contrast or one a row."""
    pairs = np.asarray(contrasts)
    rows = slice(None) if pairs.ndim == 1 else np.arange(len(scores))
    difference: Floats = scores[rows, pairs[..., 0]] - scores[rows, pairs[..., 1]]
    return difference


def drift_check(subject: Subject, drift: float) -> Check:
    """Hiding features means nothing if a case's score depends on chance or on its batch."""
    moved = f"probabilities moved by {drift:.3f}"
    if subject.is_regression:
        drift /= subject.regression.spread
        moved = f"predictions moved by {drift:.3f} of the amounts' standard deviation"
    return Check(
        name="repeatable",
        passed=drift <= _GREATEST_DRIFT,
        value=round(drift, 6),
        limit=_GREATEST_DRIFT,
        message=f"Scored again in another batch, {moved} at most. The limit is {_GREATEST_DRIFT}.",
    )
