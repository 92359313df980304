"""Loads ONNX classifiers."""

from auditkit.plugin import ModelLoader, hookimpl
from auditkit_onnx.loader import OnnxLoader


@hookimpl
def auditkit_model_loaders() -> list[ModelLoader]:
    return [OnnxLoader()]
