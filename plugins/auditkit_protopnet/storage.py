"""Safetensors files that appear whole or not at all."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from auditkit.plugin import replacing

if TYPE_CHECKING:
    from torch import Tensor

MODEL_KEY = "auditkit.protopnet"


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
