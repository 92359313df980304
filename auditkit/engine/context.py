"""What the engine hands to a running method."""

import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from auditkit.config import DataSpec
from auditkit.engine.chosen_cases import choose_cases
from auditkit.engine.executor import Executor, Shard, Value
from auditkit.engine.method import SettingsType
from auditkit.engine.passes import Passes
from auditkit.errors import NotApplicable
from auditkit.subject.arrays import Floats, Indices
from auditkit.subject.data import Dataset
from auditkit.subject.files import existing, load_function
from auditkit.subject.loaders import Source
from auditkit.subject.model import Outputs
from auditkit.subject.subject import Subject

if TYPE_CHECKING:
    from auditkit.engine.loading import Loaders

NO_TRAINING_DATA = "It needs the training data, and none was given."


@dataclass(frozen=True, eq=False)
class Context(Generic[SettingsType]):
    subject: Subject
    settings: SettingsType
    method: str
    _loaders: "Loaders"
    _passes: Passes
    _executor: Executor
    _shared: dict[object, Any] = field(default_factory=dict)
    foreign_code: list[str] = field(default_factory=list)
    """The settings through which the method ran the user's code. It is then never cached."""

    @property
    def train(self) -> Dataset:
        """The training data. Without any, the method is not applicable."""
        if self.subject.train is None:
            raise NotApplicable(NO_TRAINING_DATA)
        return self.subject.train

    @property
    def test(self) -> Dataset:
        return self.subject.test

    @property
    def folder(self) -> Path:
        """The audit file's folder, for a file that need not exist yet. See also `path`."""
        return self._loaders.folder

    @property
    def data_spec(self) -> DataSpec:
        """The ``[data]`` table."""
        return self._loaders.config.data

    def rng(self, purpose: str = "") -> np.random.Generator:
        """A fresh generator that depends only on the audit's seed, the method and `purpose`."""
        stream = zlib.crc32(f"{self.method}/{purpose}".encode())
        return np.random.default_rng([self._loaders.config.run.seed, stream])

    def outputs(self, data: Dataset) -> Outputs:
        """Probabilities, logits and embeddings for a whole split: computed once, read-only."""
        return self._passes.outputs(data)

    def decisions(self, data: Dataset) -> Indices:
        return self.subject.task.decide(self.outputs(data).probabilities)

    def amounts(self, data: Dataset) -> Floats:
        """What a regression predicts for a whole split."""
        return self._passes.amounts(data)

    def await_activations(self, data: Dataset, layer: str, rows: Indices) -> None:
        """In `validate`: have the shared pass keep what `activations` will be asked for."""
        self._passes.await_activations(data, layer, rows)

    def activations(self, data: Dataset, layer: str, rows: Indices) -> Floats:
        """What a network's layer gives for some cases, whole and in memory."""
        return self._passes.activations(data, layer, rows)

    def chosen_cases(self) -> dict[str, str]:
        """The decisions that every method should explain, each with why it was chosen."""
        return choose_cases(self.subject, self._passes, self._loaders.config.run.cases, self.map)

    @property
    def has_named_cases(self) -> bool:
        """Whether the user chose the cases, in ``[run] cases``."""
        return bool(self._loaders.config.run.cases)

    def map(
        self, function: Callable[[Shard], Value], shards: Sequence[Shard], label: str
    ) -> list[Value]:
        """Do work that grows with the data, shard by shard, under a progress bar.

        The results come back in order. A shard may run in another process, so `function` must
        return all that it finds, change nothing else, and set any hooks on the network itself.
        """
        return self._executor.map(function, shards, label)

    def shared(self, build: "Callable[[Context[SettingsType]], Value]") -> Value:
        """Call `build` with this context once, and keep its value for `run` and `explain`."""
        if build not in self._shared:
            self._shared[build] = build(self)
        value: Value = self._shared[build]
        return value

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Keep a small value for all methods. It must not depend on which of them computes it."""
        if key not in self._passes.kept:
            self._passes.kept[key] = compute()
        value: Value = self._passes.kept[key]
        return value

    def path(self, name: str, key: str) -> Path:
        """Resolve a path from the setting `key`. A missing one is an input error."""
        return existing(self._loaders.folder, name, f"methods.{self.method}.{key}")

    def read(self, name: str, key: str) -> Source:
        """Read further data, such as a folder of images, with the installed data loaders."""
        unlabelled = self._loaders.config.data.model_copy(update={"target": None})
        return self._loaders.source(self.path(name, key), unlabelled, "test")

    def function(self, reference: str, key: str) -> tuple[Callable[..., Any], Path]:
        """Load the user's code, such as ``train.py:fit``; return the function and its file."""
        self.foreign_code.append(key)
        return load_function(self._loaders.folder, reference, f"methods.{self.method}.{key}")

    def other_subject(self, model: dict[str, Any], key: str) -> Subject:
        """The same data under a second model, described by a table like ``[model]``."""
        self.foreign_code.append(key)
        return self._loaders.with_model(model, f"methods.{self.method}.{key}")

    def about(self, other: Subject) -> "Context[SettingsType]":
        """This context for a subject from `other_subject`, with passes of its own."""
        passes = Passes(other.model, self._executor)
        return replace(self, subject=other, _passes=passes, _shared={})
