"""A model that is known only by the scores that it returns."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
from scipy import special

from auditkit.errors import InputError
from auditkit.subject.arrays import Batch, Floats, Matrix
from auditkit.subject.model import Model, Outputs

_ROUNDING = 1e-3


def from_logits(logits: Floats) -> Outputs:
    """One column is the log-odds of the second of two classes."""
    logits = np.asarray(logits, np.float64).reshape(len(logits), -1)
    if logits.shape[1] > 1:
        return Outputs(special.softmax(logits, axis=1), logits)
    return Outputs(
        special.expit(logits * [-1, 1]), np.column_stack([np.zeros(len(logits)), logits])
    )


def from_amounts(amounts: Any, embeddings: Matrix | None = None) -> Outputs:
    """A regression's outputs, from one number a case."""
    amounts = np.asarray(amounts, np.float64).reshape(len(amounts), -1)
    if amounts.shape[1] != 1:
        raise InputError(
            f"the model gives {amounts.shape[1]} numbers a case; a regression can be audited only "
            "if it predicts one"
        )
    return Outputs(amounts[:, :0], embeddings=embeddings, amounts=amounts[:, 0])


class ScoredModel(Model):
    output_kind: Literal["logits", "probabilities"] | None = None
    """Logits only if the user says so: a regression's outputs would pass for them."""

    @abstractmethod
    def scores(self, batch: Batch) -> Any:
        """``[cases, classes]``, or one number a case: an amount, or for the second class."""

    def outputs(self, batch: Batch) -> Outputs:
        scores = np.asarray(self.scores(batch))
        if scores.ndim not in (1, 2) or len(scores) != len(batch):
            raise InputError(
                f"the model must return a row of scores for each case, but for {len(batch)} cases "
                f"it returned the shape {list(scores.shape)}"
            )
        if self.task == "regression":
            if scores.dtype.kind not in "fiu":
                raise InputError(f"a regression must return numbers, not {scores.dtype}")
            return from_amounts(scores)
        if scores.dtype.kind != "f":
            raise InputError(
                f"the model must return probabilities, not labels (it returned {scores.dtype})"
            )
        scores = scores.astype(np.float64).reshape(len(batch), -1)
        if self.output_kind == "logits":
            return from_logits(scores)
        if scores.shape[1] == 1:
            scores = np.column_stack([1 - scores, scores])
        if (scores < -_ROUNDING).any() or (np.abs(scores.sum(axis=1) - 1) > _ROUNDING).any():
            raise InputError(
                "the model's scores are not probabilities that add up to 1; if they are log-odds, "
                'set [model] outputs = "logits"'
            )
        return Outputs(scores.clip(0, 1))
