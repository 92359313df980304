"""The interfaces through which plugins read model and data files."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pandas as pd

from auditkit.config import Config, DataSpec
from auditkit.subject.data import Images
from auditkit.subject.model import Model


@dataclass(frozen=True, eq=False)
class Source:
    """One split as it was read, before it is fitted to the model."""

    name: str
    digest: str
    frame: pd.DataFrame
    """One row a case."""
    typed: bool = True
    """False where the format has no types, as in CSV: every cell is then a string."""
    images: Images | None = None
    """One for each row, if the cases are pictures."""
    target: str | None = None
    """The column of labels, if the format itself says which it is."""
    decimal: str = "."
    """The decimal mark in cells that are text."""
    assumptions: tuple[str, ...] = ()
    """What the loader had to assume. Page one prints these."""
    class_folders: bool = False
    """Whether the labels are the names of folders."""


class ModelLoader(ABC):
    name: ClassVar[str]
    reads: ClassVar[str]
    """For messages: "scikit-learn models in .skops files"."""

    @abstractmethod
    def load(self, config: Config, folder: Path) -> Model | None:
        """Load the model that `config.model` names, or return None if it is another loader's."""

    def adopt(self, model: object, config: Config, folder: Path) -> Model | None:
        """Wrap a model that is in memory, or return None if it is another loader's."""
        return None


class DataLoader(ABC):
    name: ClassVar[str]
    reads: ClassVar[str]

    @abstractmethod
    def load(self, path: Path, spec: DataSpec, split: str) -> Source | None:
        """Read a file or folder, which exists, or return None if it is another loader's."""

    def adopt(self, data: object, spec: DataSpec, split: str) -> Source | None:
        """Wrap data that is in memory, or return None if it is another loader's."""
        return None

    def pictures(self, source: Source, column: str, folder: Path) -> Source | None:
        """Give a table the pictures whose paths, relative to `folder`, are in `column`."""
        return None
