"""Loads Python functions, and pickles on request."""

from auditkit.plugin import ModelLoader, hookimpl
from auditkit_python.loader import PythonLoader


@hookimpl
def auditkit_model_loaders() -> list[ModelLoader]:
    return [PythonLoader()]
