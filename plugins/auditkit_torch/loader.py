"""Recognises torch modules, without importing torch for any other model."""

import sys
from pathlib import Path

from auditkit.plugin import Config, Loaded, Model, ModelLoader


class TorchLoader(ModelLoader):
    name = "torch"
    reads = "torch modules from a factory and .safetensors weights"

    def load(self, config: Config, folder: Path) -> None:
        """A weights file does not say what its network is, so modules come from factories."""

    def adopt_loaded(self, loaded: Loaded, config: Config, folder: Path) -> Model | None:
        if loaded.build is None or not _is_module(loaded.value):
            return super().adopt_loaded(loaded, config, folder)
        from auditkit_torch.modules import from_factory

        return from_factory(loaded, config, folder)

    def adopt(self, model: object, config: Config, folder: Path) -> Model | None:
        if not _is_module(model):
            return None
        from auditkit_torch.modules import from_memory

        return from_memory(model, config, folder)


def _is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)
