"""Files and code that ``audit.toml`` names."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from auditkit.digests import combined_digest
from auditkit.errors import InputError, first_line, suggestion
from auditkit.subject.fresh_imports import running


def existing(folder: Path, name: str, key: str) -> Path:
    """Resolve the path that the setting `key` gives, relative to the audit file's folder."""
    path = folder / Path(name).expanduser()
    if not path.exists():
        raise InputError(f"{key}: there is no file or folder {path}")
    return path


def load_function(folder: Path, reference: str, key: str) -> tuple[Callable[..., Any], Path]:
    """Run the file in a reference such as ``net.py:build``; return the function and the file."""
    name, _, attribute = reference.rpartition(":")
    if not name.endswith(".py"):
        raise InputError(f'{key} must look like "net.py:build", not {reference!r}')
    path = existing(folder, name, key).resolve()
    alias = f"audited_{combined_digest(str(path))[:12]}"
    with running(path.parent) as imports:
        if package := imports.add_script(path):
            alias = f"{package}.{alias}"
        imports.hide_earlier()
        loader = imports.loader(alias, path)
        spec = importlib.util.spec_from_loader(alias, loader)
        assert spec is not None
        module = sys.modules[alias] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{key}: running {name} raised {type(error).__name__}: {first_line(error)}"
            ) from error
    functions = {name: value for name, value in vars(module).items() if callable(value)}
    if attribute not in functions:
        raise InputError(f"{key}: {name} has no {attribute!r}; {suggestion(attribute, functions)}")
    return functions[attribute], path
