"""Data sets: what the model is given, and what is known about each case."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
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

    @abstractmethod
    def subset(self, rows: Indices) -> "Inputs": ...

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

    def subset(self, rows: Indices) -> "Rows":
        return Rows(self.take(rows))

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

    def subset(self, rows: Indices) -> "Texts":
        return Texts(self.take(rows))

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

    def subset(self, rows: Indices) -> "Images":
        return _SomeImages(self, rows)


class _SomeImages(Images):
    def __init__(self, whole: Images, rows: Indices) -> None:
        self._whole, self._rows, self.most_pixels = whole, rows, whole.most_pixels

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: Indices) -> "list[Image]":
        return self._whole.take(self._rows[rows])

    def name(self, row: int) -> str:
        return self._whole.name(int(self._rows[row]))

    @cached_property
    def digest(self) -> str:
        return combined_digest(self._whole.digest, self._rows.tolist())


@dataclass(frozen=True, eq=False)
class Deployed:
    """What the system in service said about `rows`: decisions, probabilities or amounts."""

    rows: Indices
    decisions: Indices | None = None
    probabilities: Floats | None = None
    amounts: Floats | None = None

    def subset(self, rows: Indices) -> "Deployed | None":
        """For the test cases at `rows`, which must rise."""
        kept = np.isin(self.rows, rows)
        said = (self.decisions, self.probabilities, self.amounts)
        values: list[Any] = [None if each is None else each[kept] for each in said]
        return Deployed(np.searchsorted(rows, self.rows[kept]), *values) if kept.any() else None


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

    def case_keys(self) -> NDArray[np.uint64] | None:
        """A number for each case's input and label, the same in any order of rows and format."""
        if isinstance(self.inputs, Rows):
            # Text does not always keep a number's last digits.
            numbers = self.inputs.frame.select_dtypes(["number", "bool"])
            with np.errstate(over="ignore"):
                cells = self.inputs.frame.astype(dict.fromkeys(numbers, "float32"))
        elif isinstance(self.inputs, Texts):
            cells = pd.Series(self.inputs.texts)
        else:
            return None
        inputs = pd.util.hash_pandas_object(cells, index=False).to_numpy()
        return np.asarray(inputs ^ pd.util.hash_array(self.labels))

    def subset(self, rows: Indices) -> "Dataset":
        """The cases at `rows`, which must rise, numbered anew."""
        return replace(
            self,
            inputs=self.inputs.subset(rows),
            labels=self.labels[rows],
            table=self.table.take(rows).reset_index(drop=True),
            ids=None if self.ids is None else np.asarray(self.ids)[rows].tolist(),
            people=None if self.people is None else self.people[rows],
            deployed=self.deployed and self.deployed.subset(rows),
        )
