"""Libraries that an install may lack."""

import importlib
from types import ModuleType

from auditkit.errors import InputError


def require_extra(package: str, extra: str) -> ModuleType:
    """Import a package, or name the command that installs it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}, from the {extra} extra: run "
            f"pip install '.[{extra}]' in your checkout of auditkit"
        ) from error
