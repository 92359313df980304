"""A mark that a concept's pictures share, in one place, so that it can be stamped on others."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from auditkit.plugin import Images, Indices, Inputs, combined_digest
from auditkit_tcav.conditions import Mask

if TYPE_CHECKING:
    from PIL.Image import Image

Pixels = NDArray[np.int16]

_GREY_LEVELS = 8
SHARED_BY = 0.95
OF_THE_RANDOM_AT_MOST = 0.5
_OUTLINE_PIXELS = 2
_FIRST_PICTURES = 5


@dataclass(frozen=True, eq=False)
class Mark:
    where: Mask
    """``[rows, columns]``."""
    colours: NDArray[Any]
    """``[pixels of the mark, 3]``."""

    def fits(self, picture: "Image") -> bool:
        return picture.size[::-1] == self.where.shape

    def under(self, picture: "Image") -> Pixels:
        found: Pixels = np.asarray(picture)[self.where].astype(np.int16)
        return found

    def is_on(self, picture: "Image") -> bool:
        return self.fits(picture) and _alike(self.under(picture), self.colours).mean() >= SHARED_BY

    def stamp(self, picture: "Image") -> "Image":
        from PIL import Image

        pixels = np.array(picture)
        pixels[self.where] = self.colours
        return Image.fromarray(pixels)

    def toggled(self, picture: "Image") -> "Image | None":
        """None where it is there already, since what it hides is not known."""
        return self.stamp(picture) if self.fits(picture) and not self.is_on(picture) else None


class Stamped(Images):
    def __init__(self, pictures: Images, mark: Mark) -> None:
        self._pictures, self._mark, self.most_pixels = pictures, mark, pictures.most_pixels

    def __len__(self) -> int:
        return len(self._pictures)

    def take(self, rows: Indices) -> "list[Image]":
        return [self._mark.stamp(picture) for picture in self._pictures.take(rows)]

    def name(self, row: int) -> str:
        return self._pictures.name(row)

    @property
    def digest(self) -> str:
        where = np.flatnonzero(self._mark.where).tolist()
        return combined_digest(self._pictures.digest, where, self._mark.colours.tolist())


def find_mark(examples: Inputs, rows: Indices, random: Inputs, random_rows: Indices) -> Mark | None:
    """The pixels that nearly all the examples have, and most of the random ones do not."""
    from scipy import ndimage

    pictures = _pixels(examples, rows)
    first = list(islice(pictures, _FIRST_PICTURES))
    if len({pixels.shape for pixels in first}) > 1:
        return None
    typical = np.sort(first, axis=0)[len(first) // 2]
    shared = _shared(chain(first, pictures), typical, (1 - SHARED_BY) * len(rows))
    if shared is None or not shared.any():
        return None
    common = np.zeros(shared.shape)
    for pixels in _pixels(random, random_rows):
        if pixels.shape != typical.shape:
            return None
        common += _alike(pixels, typical)
    telling = shared & (common <= OF_THE_RANDOM_AT_MOST * len(random_rows))
    # A dark outline belongs to the mark, even where most pictures are dark anyway.
    where = shared & ndimage.binary_dilation(telling, np.ones((3, 3)), _OUTLINE_PIXELS)
    return Mark(where, typical[where]) if where.any() else None


def _shared(pictures: Iterator[Pixels], typical: Pixels, most_misses: float) -> Mask | None:
    misses = np.zeros(typical.shape[:2])
    for pixels in pictures:
        if pixels.shape != typical.shape or misses.min() > most_misses:
            return None
        misses += ~_alike(pixels, typical)
    return misses <= most_misses


def _pixels(pictures: Inputs, rows: Indices) -> Iterator[Pixels]:
    for row in rows:
        yield np.asarray(pictures.take(np.array([row]))[0]).astype(np.int16)


def _alike(first: Pixels, second: Pixels) -> Mask:
    alike: Mask = np.abs(first - second).max(axis=-1) <= _GREY_LEVELS
    return alike
