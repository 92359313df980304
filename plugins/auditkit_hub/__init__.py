"""Loads timm and transformers classifiers by hub name or from a folder."""

from auditkit.plugin import ModelLoader, hookimpl
from auditkit_hub.loader import HubLoader


@hookimpl
def auditkit_model_loaders() -> list[ModelLoader]:
    return [HubLoader()]
