"""Offer the model and data to the registered loaders."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from auditkit.config import Config, DataSpec, ModelSpec, parse
from auditkit.digests import frame_digest
from auditkit.engine.model_loading import ModelLoading
from auditkit.engine.registry import Registry
from auditkit.errors import InputError
from auditkit.subject.assemble import assemble
from auditkit.subject.columns import find_column
from auditkit.subject.files import existing
from auditkit.subject.loaders import Source
from auditkit.subject.model import Model
from auditkit.subject.subject import Subject


@dataclass(frozen=True, eq=False)
class Loaders:
    registry: Registry
    config: Config
    folder: Path
    data_in_memory: Mapping[str, object] = field(default_factory=dict)

    def subject(self, model_in_memory: object = None) -> Subject:
        return assemble(self.config, self.model(model_in_memory), self.sources())

    def with_model(self, table: dict[str, Any], key: str) -> Subject:
        spec = parse(ModelSpec, table, key)
        config = self.config.model_copy(update={"model": spec})
        return assemble(config, self._model(config, None), self.sources())

    def source(self, path: Path, spec: DataSpec, split: str) -> Source:
        for loader in self.registry.data_loaders:
            try:
                source = loader.load(path, spec, split)
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror or error}") from error
            if source is not None:
                return self._with_pictures(source, spec, path.parent)
        known = "; ".join(loader.reads for loader in self.registry.data_loaders)
        raise InputError(f"cannot read {path.name}: the installed loaders read {known}")

    def model(self, in_memory: object = None) -> Model:
        self._paths()  # a missing data file should not wait for a large model to load
        return self._model(self.config, in_memory)

    def sources(self) -> dict[str, Source]:
        paths, spec = self._paths(), self.config.data
        return {
            split: self.source(paths[split], spec, split)
            if split in paths
            else self._with_pictures(
                self._adopt(self.data_in_memory[split], split), spec, self.folder
            )
            for split in ("train", "test")
            if split in paths or split in self.data_in_memory
        }

    def _paths(self) -> dict[str, Path]:
        paths = {
            split: existing(self.folder, name, f"data.{split}")
            for split in ("train", "test")
            if split not in self.data_in_memory and (name := getattr(self.config.data, split))
        }
        if "test" not in paths and "test" not in self.data_in_memory:
            raise InputError("the key data.test is missing")
        return paths

    def _with_pictures(self, source: Source, spec: DataSpec, folder: Path) -> Source:
        if spec.image is None or source.images is not None:
            return source
        column = find_column(source, spec.image, "[data] image")
        for loader in self.registry.data_loaders:
            if (illustrated := loader.pictures(source, column, folder)) is not None:
                return illustrated
        raise InputError("[data] image: no installed loader reads pictures")

    def _model(self, config: Config, in_memory: object) -> Model:
        return ModelLoading(self.registry.model_loaders, config, self.folder).model(in_memory)

    def _adopt(self, data: object, split: str) -> Source:
        if isinstance(data, pd.DataFrame):
            frame = data.reset_index(drop=True).rename(columns=str)
            if frame.columns.has_duplicates:
                raise InputError(f"the {split} data has two columns of the same name")
            return Source(f"the {split} data in memory", frame_digest(frame), frame)
        for loader in self.registry.data_loaders:
            if (source := loader.adopt(data, self.config.data, split)) is not None:
                return source
        raise InputError(f"cannot read the {split} data from a {type(data).__name__}")
