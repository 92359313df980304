"""The interfaces through which plugins read model and data files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import pandas as pd

from auditkit.config import Config, DataSpec
from auditkit.digests import combined_digest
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


@dataclass(frozen=True, eq=False)
class Loaded:
    """A Python object that a file held or a factory returned. Any loader may adopt it."""

    value: object
    files: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file, by name. Empty for a model that was given in memory."""
    weights: Sequence[str] = ()
    """The names in `files` that hold learned parameters."""
    facts: Mapping[str, str] = field(default_factory=dict)
    assumptions: Sequence[str] = ()
    build: Callable[[int], object] | None = None
    """Calls the factory again under a torch seed. `value` was built under 0."""

    def stamp(self, model: Model, config: Config) -> Model:
        """Add where the value came from to the identity of the model that wraps it."""
        own, spec = model.identity, config.model
        settings = [spec.rounds, spec.categories, spec.outputs, spec.encode]
        # A factory can read anything, so its code alone does not identify what it returns.
        content = own.digest if self.build or not self.files else None
        digest = combined_digest(sorted({**own.files, **self.files}.values()), settings, content)
        model.identity = own.model_copy(
            update={
                "digest": digest if self.weights or content else None,
                "files": {**own.files, **self.files},
                "weights": [*own.weights, *self.weights],
                "facts": {**own.facts, **self.facts},
            }
        )
        model.assumptions = [*self.assumptions, *model.assumptions]
        return model


class ModelLoader(ABC):
    name: ClassVar[str]
    reads: ClassVar[str]
    """For messages: "scikit-learn models in .skops files"."""
    last_resort: ClassVar[bool] = False
    """Whether it is offered an object only after all other loaders have declined."""

    @abstractmethod
    def load(self, config: Config, folder: Path) -> Model | Loaded | None:
        """Load what ``[model] path`` or ``hub`` names, or return None if it is another loader's."""

    def adopt(self, model: object, config: Config, folder: Path) -> Model | None:
        """Wrap a model that is in memory, or return None if it is another loader's."""
        return None

    def adopt_loaded(self, loaded: Loaded, config: Config, folder: Path) -> Model | None:
        """`adopt`, for a loader that also needs to know where the object came from."""
        model = self.adopt(loaded.value, config, folder)
        return model and loaded.stamp(model, config)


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
