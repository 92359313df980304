"""Audit a trained model through examples and concepts, and write a signed dossier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from auditkit.errors import InputError
    from auditkit.evaluation import Audit, evaluate

__all__ = ["Audit", "InputError", "evaluate"]

# Imported on first use, so that `verify` and `--help` never pay for torch.
_HOMES = {
    "Audit": "evaluation",
    "InputError": "errors",
    "evaluate": "evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'auditkit' has no attribute {name!r}")
    return getattr(import_module(f"auditkit.{_HOMES[name]}"), name)
