"""Safetensors files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

if TYPE_CHECKING:
    from torch import Tensor

MODEL_KEY = "auditkit.protopnet"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, and move it to `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file)
        partial.replace(path)


def write_tensors(path: Path, tensors: Mapping[str, "Tensor"], key: str, note: str) -> None:
    from safetensors.torch import save  # every audit imports this file, and few need torch

    # Copies, because the format refuses tensors that share memory.
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(plain, {key: note}))


def read_note(path: Path, key: str) -> str | None:
    """None if the file has no such note, or is no safetensors file."""
    try:
        with safe_open(path, "numpy") as file:
            note: str | None = (file.metadata() or {}).get(key)
    except (SafetensorError, OSError):
        return None
    return note


def is_model_file(path: Path) -> bool:
    return path.is_file() and read_note(path, MODEL_KEY) is not None
