"""Pictures in arrays, whose layout and scale must be beyond doubt."""

import hashlib
import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from auditkit.plugin import DataSpec, Images, Indices, InputError, Source, combined_digest
from auditkit_images.decoding import MOST_PIXELS, as_shown

Pixels = NDArray[np.uint8]

_CHANNEL_COUNTS = (1, 3, 4)
_SMALLEST_SIDE_OF_A_FLAT_ROW = 8
_VALUES_AT_A_TIME = 1 << 22


class ImageArray(Images):
    def __init__(self, pixels: Pixels, where: str) -> None:
        """`pixels` is ``[cases, height, width, channels]``."""
        self._pixels, self._where = pixels, where
        self.most_pixels = pixels.shape[1] * pixels.shape[2]

    def __len__(self) -> int:
        return len(self._pixels)

    def take(self, rows: Indices) -> list[Image.Image]:
        return [to_picture(pixels) for pixels in self._pixels[rows]]

    def name(self, row: int) -> str:
        return f"{self._where}, picture {row}"

    @cached_property
    def digest(self) -> str:
        return combined_digest(self._pixels.shape, hashlib.sha256(self._pixels.data).hexdigest())


def to_picture(pixels: Pixels) -> Image.Image:
    height, width, channels = pixels.shape
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[channels]
    image = Image.frombytes(mode, (width, height), pixels.tobytes())
    return as_shown(image) if mode == "RGBA" else image.convert("RGB")


def array_source(
    name: str, where: str, array: NDArray[Any], labels: NDArray[Any] | None, spec: DataSpec
) -> Source:
    """`name` is the source's name; `where` also says which of its arrays this is."""
    if array.size == 0:
        raise InputError(f"{where} holds no pictures")
    laid_out = channels_last(array, where)
    if array.dtype == np.uint8 and array.max() == 1:
        raise InputError(f"{where} holds only 0 and 1; if 1 is white, give it as floats")
    pixels, rounded = eight_bit(laid_out, where)
    assumptions = [rounding_remark(name)] if rounded else []
    if array.ndim == 2:
        side = pixels.shape[1]
        assumptions.append(
            f"Each row of {name} is assumed to be a grey picture of {side} × {side}, line by line."
        )
    return labelled(name, ImageArray(pixels, where), labels, spec, assumptions)


def rounding_remark(name: str) -> str:
    return f"The values in {name} were rounded to the 256 levels of an 8-bit picture."


def labelled(
    name: str, images: Images, labels: NDArray[Any] | None, spec: DataSpec, assumptions: list[str]
) -> Source:
    if labels is None:
        frame = pd.DataFrame({"picture": np.arange(len(images))})
        return Source(name, images.digest, frame, images=images, assumptions=tuple(assumptions))
    target = spec.target or "label"
    column = label_column(labels, len(images), name)
    digest = combined_digest(images.digest, column.tolist())
    frame = pd.DataFrame({target: column})
    return Source(name, digest, frame, images=images, target=target, assumptions=tuple(assumptions))


def label_column(labels: NDArray[Any], cases: int, where: str) -> NDArray[Any]:
    """One label a case, from a list, a column or one-hot rows."""
    if labels.ndim == 0 or len(labels) != cases:
        raise InputError(f"{where} has {cases:,} cases, but labels of shape {list(labels.shape)}")
    labels = labels.reshape(cases, -1)
    if labels.dtype.kind in "SO":
        labels = labels.astype(str)
    if labels.shape[1] > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise InputError(f"{where} has {labels.shape[1]} labels for each case, and not one")
        one_hot: NDArray[Any] = labels.argmax(axis=1)
        return one_hot
    whole = labels.dtype.kind == "f" and np.isfinite(labels).all() and not (labels % 1).any()
    return labels[:, 0].astype(np.int64) if whole else labels[:, 0]


def channels_last(array: NDArray[Any], where: str) -> NDArray[Any]:
    """A view shaped ``[cases, height, width, channels]``."""
    shape = list(array.shape)
    side = math.isqrt(shape[-1]) if shape else 0
    if array.ndim == 2 and side * side == shape[1] and side >= _SMALLEST_SIDE_OF_A_FLAT_ROW:
        array = array.reshape(-1, side, side, 1)
    elif array.ndim == 3 and shape[2] not in _CHANNEL_COUNTS:
        array = array[..., None]
    elif array.ndim == 4 and (shape[1] in _CHANNEL_COUNTS) != (shape[3] in _CHANNEL_COUNTS):
        array = array if shape[3] in _CHANNEL_COUNTS else array.transpose(0, 2, 3, 1)
    else:
        raise InputError(
            f"{where} has the shape {shape}, which is no clear layout of pictures; give "
            "[cases, height, width] for grey or [cases, height, width, 3] for colour"
        )
    if array.shape[1] * array.shape[2] > MOST_PIXELS:
        raise InputError(f"the pictures in {where} are over the limit of {MOST_PIXELS:,} pixels")
    return array


def eight_bit(array: NDArray[Any], where: str) -> tuple[Pixels, bool]:
    """Values from 0 to 255, and whether any had to be rounded."""
    scale = 255 / _white(array, where)
    if array.dtype == np.uint8:
        return np.array(array, order="C"), False
    pixels, rounded = np.empty(array.shape, np.uint8), False
    step = _VALUES_AT_A_TIME // array[0].size + 1
    for start in range(0, len(array), step):
        exact = array[start : start + step] * np.float32(scale)
        pixels[start : start + step] = nearest = np.rint(exact)
        rounded = rounded or bool(np.abs(exact - nearest).max() > 1e-3)
    return pixels, rounded


def _white(array: NDArray[Any], where: str) -> int:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{where} holds values of the type {array.dtype}, not numbers")
    low, high = float(array.min()), float(array.max())
    if array.dtype == np.uint8:
        return 255
    if low >= 0 and high <= 1:
        return 1
    # A top value in the lower half of a range suggests some other scale, such as 0 to 16.
    for white in (255, 65535) if array.dtype == np.uint16 else (255,):
        if low >= 0 and white / 2 < high <= white:
            return white
    raise InputError(
        f"the values in {where} run from {low:g} to {high:g}, so black and white are unknown; give "
        "uint8 or floats from 0 to 1, and put any normalising in [model.preprocess]"
    )
