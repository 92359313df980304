"""What loaders of saved Python objects share."""

import importlib
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from auditkit.digests import file_digest
from auditkit.subject.fresh_imports import running
from auditkit.subject.loaders import Loaded


def unpack(
    path: Path, read: Callable[[Path], object], code: Sequence[Path] | None = None
) -> Loaded:
    """Read a model file, and record it if another version of scikit-learn saved any part.

    Give `code` if the user has agreed that the file may run code: the folders, if any, in which to
    look for it first. The user's modules that it imports become part of the model's identity.
    """
    with (
        nullcontext() if code is None else running(*code),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        value = read(path)
    files = {path.name: file_digest(path)}
    for warning in caught:
        if saved := getattr(warning.message, "original_sklearn_version", None):
            assumption = (
                f"The model was saved with scikit-learn {saved}, and is assumed to behave the same "
                f"under {importlib.import_module('sklearn').__version__}."
            )
            facts = {"Saved with": f"scikit-learn {saved}"}
            return Loaded(value, files, [path.name], facts, [assumption])
    return Loaded(value, files, [path.name])
