"""What makes two cases the same case, whatever their row numbers and file formats."""

import hashlib
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from auditkit.plugin import Images, Indices, combined_digest
from auditkit.stats import Flags
from auditkit_cases.library import Cell


def cell(value: Any) -> Cell:
    """A table's value as JSON can hold it."""
    if pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def spelling(value: Any) -> str:
    """The same for 7, 7.0 and " 7", so that a case survives a change of file format."""
    plain = cell(value)
    if isinstance(plain, float) and plain.is_integer():
        plain = int(plain)
    text = "" if plain is None else str(plain).strip()
    return text.lower() if text.lower() in ("true", "false") else text


def spelt_like(column: pd.Series, values: Sequence[Any]) -> Flags:
    """Which cells are spelt like one of these values."""
    wanted = set(map(spelling, values))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        numbers = [_number(text) for text in wanted]
        return np.asarray(column.isin([number for number in numbers if number is not None]))
    codes, known = pd.factorize(column, use_na_sentinel=False)
    return np.isin(codes, [code for code, value in enumerate(known) if spelling(value) in wanted])


def _number(text: str) -> float | None:
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text or "nan")
    except ValueError:
        return None


def as_png(picture: Image.Image) -> bytes:
    """The pixels alone: a photo's metadata can name a person or a place."""
    content = io.BytesIO()
    Image.frombytes(picture.mode, picture.size, picture.tobytes()).save(content, "PNG")
    return content.getvalue()


class StoredImages(Images):
    def __init__(self, pictures: Sequence[bytes]) -> None:
        self._pictures = pictures

    def __len__(self) -> int:
        return len(self._pictures)

    def take(self, rows: Indices) -> list[Image.Image]:
        files = (io.BytesIO(self._pictures[row]) for row in rows)
        return [Image.open(file, formats=["PNG"]).convert("RGB") for file in files]

    def name(self, row: int) -> str:
        return "a retained picture"

    @property
    def digest(self) -> str:
        return combined_digest([hashlib.sha256(png).hexdigest() for png in self._pictures])
