"""Loads torch modules from a factory and safetensors."""

from auditkit.plugin import ModelLoader, hookimpl
from auditkit_torch.loader import TorchLoader


@hookimpl
def auditkit_model_loaders() -> list[ModelLoader]:
    return [TorchLoader()]
