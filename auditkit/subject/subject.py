"""The subject of an audit."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditkit import wording
from auditkit.evidence.base import CASE_PATTERN, split_case
from auditkit.evidence.manifest import ModelIdentity
from auditkit.subject.data import Dataset, Kind
from auditkit.subject.model import Model
from auditkit.subject.task import Regression, Task, TaskKind
from auditkit.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Subject:
    goal: Task | Regression
    """Code that is for one kind alone reads it as `task` or as `regression`."""
    model: Model
    identity: ModelIdentity
    """The model's identity, extended by its classes, columns and decision rule."""
    test: Dataset
    train: Dataset | None
    words: Vocabulary
    """Columns, classes and concepts are shown to readers under these names."""
    assumptions: tuple[str, ...] = ()
    """What was assumed or noticed in loading. Page one prints these."""

    @property
    def kind(self) -> Kind:
        return self.test.inputs.kind

    @property
    def task_kind(self) -> TaskKind:
        return "regression" if self.is_regression else "classification"

    @property
    def is_regression(self) -> bool:
        return isinstance(self.goal, Regression)

    @property
    def task(self) -> Task:
        if not isinstance(self.goal, Task):
            raise TypeError("a regression has no classes")
        return self.goal

    @property
    def regression(self) -> Regression:
        if not isinstance(self.goal, Regression):
            raise TypeError("a classifier predicts no amount")
        return self.goal

    @property
    def classes(self) -> tuple[str, ...]:
        """Empty for a regression."""
        return () if self.is_regression else self.task.classes

    @property
    def splits(self) -> dict[str, Dataset]:
        return {data.split: data for data in (self.train, self.test) if data is not None}

    @property
    def positive_label(self) -> str | None:
        positive = None if self.is_regression else self.task.positive
        return None if positive is None else self.classes[positive]

    def class_name(self, position: "int | np.integer") -> str:
        """A class as readers know it."""
        return self.words.class_name(self.task.classes[position])

    def label_name(self, label: Any) -> str:
        """One of `Dataset.labels` as readers know it: a class, or an amount in full."""
        if self.is_regression:
            return self.words.value(self.regression.target, float(label))
        return self.class_name(label)

    @property
    def unit(self) -> str:
        """What a regression's amounts are measured in."""
        target = self.regression.target
        return self.words.unit(target) or f"units of {self.words.column(target)}"

    def amount(self, value: "float | np.floating[Any]") -> str:
        """With its unit, and with enough figures to tell it from the amounts around it."""
        figures = 3 + int(math.log10(max(abs(float(value)) / self.regression.spread, 1)))
        text, unit = wording.number(float(value), figures), self.words.unit(self.regression.target)
        return f"{text} {unit}" if unit else text

    def locate(self, case: str) -> tuple[Dataset, int]:
        """Find a case such as ``test:7``. Raises `LookupError` if there is none."""
        if not re.fullmatch(CASE_PATTERN, case):
            raise LookupError(f"a case is written like test:7 or train:123, not {case!r}")
        split, row = split_case(case)
        if split not in self.splits:
            raise LookupError(f"there is no case {case}, because there is no {split} data")
        if row >= (count := len(self.splits[split])):
            raise LookupError(f"there is no case {case}: the last one is {split}:{count - 1}")
        return self.splits[split], row
