"""What an estimator is asked about: the log-odds of a class, in particular cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from auditkit.plugin import Context, Dataset, Floats, Indices

ALL_OTHERS = -1


@dataclass(frozen=True, eq=False)
class Targets:
    """Each is the log-odds of one class against another, or against all."""

    data: Sequence[Dataset]
    rows: Indices
    logits: Floats
    toward: Indices
    against: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: Indices | list[int]) -> "Targets":
        data = [self.data[position] for position in at]
        return Targets(data, self.rows[at], self.logits[at], self.toward[at], self.against[at])

    def __add__(self, other: "Targets") -> "Targets":
        names = ("rows", "logits", "toward", "against")
        arrays = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in names)
        return Targets([*self.data, *other.data], *arrays)

    def case(self, at: int) -> str:
        return self.data[at].case(self.rows[at])

    def by_split(self) -> dict[Dataset, Indices]:
        """The positions of the targets in each split."""
        return {
            split: np.flatnonzero([data is split for data in self.data])
            for split in dict.fromkeys(self.data)
        }

    def log_odds(self, logits: Floats | None = None) -> Floats:
        """The model's own, or those of other logits ``[..., targets, classes]``."""
        logits = self.logits if logits is None else logits
        own = logits[..., np.arange(len(self)), self.toward]
        odds: Floats = own - special.logsumexp(self._rivals(logits), axis=-1)
        return odds

    def directions(self) -> Floats:
        """The gradient of each log-odds with respect to its logits."""
        directions: Floats = -special.softmax(self._rivals(self.logits), axis=-1)
        directions[np.arange(len(self)), self.toward] = 1
        return directions

    def doubt(self) -> Floats:
        """1 − p. The gradient of the loss is this times that of the log-odds, negated."""
        doubt: Floats = special.expit(-self.log_odds())
        return doubt

    def _rivals(self, logits: Floats) -> Floats:
        classes, against = np.arange(logits.shape[-1]), self.against[:, None]
        is_other = classes != self.toward[:, None]
        return np.where(
            np.where(against == ALL_OTHERS, is_other, classes == against), logits, -np.inf
        )


def label_targets(context: Context[Any], data: Dataset, rows: Indices | None = None) -> Targets:
    """The log-odds of each case's recorded label, of which its loss is a falling function."""
    rows = np.arange(len(data)) if rows is None else rows
    logits = context.outputs(data).logits
    assert logits is not None
    return Targets(
        [data] * len(rows), rows, logits[rows], data.labels[rows], np.full(len(rows), ALL_OTHERS)
    )


def named_targets(context: Context[Any], cases: Sequence[str]) -> Targets:
    """`label_targets` for cases such as ``test:7``."""
    places = map(context.subject.locate, cases)
    each = (label_targets(context, data, np.array([row])) for data, row in places)
    return sum(each, label_targets(context, context.test, np.arange(0)))


def as_decided(context: Context[Any], targets: Targets) -> Targets:
    """For the same cases, the model's decision against the runner-up."""
    task, probabilities = context.subject.task, special.softmax(targets.logits, axis=1)
    decided, margins = task.decide(probabilities), task.margins(probabilities).copy()
    margins[np.arange(len(targets)), decided] = -np.inf
    return replace(targets, toward=decided, against=margins.argmax(axis=1))
