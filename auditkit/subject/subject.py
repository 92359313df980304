"""The subject of an audit."""

import re
from dataclasses import dataclass

import numpy as np

from auditkit.evidence.base import CASE_PATTERN, split_case
from auditkit.evidence.manifest import ModelIdentity
from auditkit.subject.data import Dataset, Kind
from auditkit.subject.model import Model
from auditkit.subject.task import Task
from auditkit.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Subject:
    task: Task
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
    def splits(self) -> dict[str, Dataset]:
        return {data.split: data for data in (self.train, self.test) if data is not None}

    def class_name(self, position: "int | np.integer") -> str:
        """A class as readers know it."""
        return self.words.class_name(self.task.classes[position])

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
