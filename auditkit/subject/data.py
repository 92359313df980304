"""Data sets: what the model is given, and what is known about each case."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit.digests import combined_digest, frame_digest
from auditkit.evidence.base import case_name
from auditkit.evidence.manifest import DataIdentity
from auditkit.subject.arrays import Batch, Floats, Indices

if TYPE_CHECKING:
    from PIL.Image import Image

Kind = Literal["table", "image", "text"]


class Inputs(ABC):
    """Things that a model can be given, in a fixed order."""

    kind: ClassVar[Kind]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Indices) -> Batch: ...

    @property
    @abstractmethod
    def digest(self) -> str:
        """Depends on the contents alone."""


class Rows(Inputs):
    """The model's input columns, with the names and types that it expects."""

    kind = "table"

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: Indices) -> pd.DataFrame:
        return self.frame.take(rows).reset_index(drop=True)

    @cached_property
    def digest(self) -> str:
        return frame_digest(self.frame)


class Texts(Inputs):
    kind = "text"

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = list(texts)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Indices) -> list[str]:
        return [self.texts[row] for row in rows]

    @cached_property
    def digest(self) -> str:
        return combined_digest(self.texts)


class Images(Inputs):
    """Pictures, decoded only when taken. Data loaders subclass it."""

    kind = "image"
    most_pixels: int = 1
    """The area of the largest picture, which bounds how many make a batch."""

    @abstractmethod
    def take(self, rows: Indices) -> "list[Image]":
        """Each as a viewer shows it, in 8-bit RGB. An unreadable one raises `InputError`."""

    @abstractmethod
    def name(self, row: int) -> str:
        """How its owner knows the picture, such as its relative path. This is personal."""


@dataclass(frozen=True, eq=False)
class Deployed:
    """What the system in service said about `rows`: decisions, probabilities or amounts."""

    rows: Indices
    decisions: Indices | None = None
    probabilities: Floats | None = None
    amounts: Floats | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    split: str
    inputs: Inputs
    labels: NDArray[Any]
    """Positions in `Task.classes`; for a regression, the recorded amounts in float64."""
    table: pd.DataFrame
    """Every column of the source, model input or not."""
    identity: DataIdentity
    ids: Sequence[str] | None = None
    people: Indices | None = None
    """A number for each case's person, the same across splits, if `[data] person` is set."""
    groups: tuple[str, ...] = ()
    """The columns of `table` that name groups."""
    deployed: Deployed | None = None
    """For the test data, if `[data] predictions` is set."""

    def __len__(self) -> int:
        return len(self.labels)

    def case(self, row: int | np.integer) -> str:
        return case_name(self.split, int(row))
