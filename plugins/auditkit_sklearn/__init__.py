"""Loads scikit-learn classifiers and pipelines."""

from auditkit.plugin import ModelLoader, hookimpl
from auditkit_sklearn.loader import SklearnLoader


@hookimpl
def auditkit_model_loaders() -> list[ModelLoader]:
    return [SklearnLoader()]
