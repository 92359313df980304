"""Prototypes that respond to a fixed mark, such as a stamp in the corner of a scan."""

from dataclasses import dataclass

import numpy as np

from auditkit.plugin import Indices
from auditkit.stats import Flags
from auditkit_protopnet.boxes import Edges
from auditkit_protopnet.painting import Canvas, Pixels, training_pixels
from auditkit_protopnet.places import PLACES, ninths_of

FEWEST_PICTURES = 8
_SAME_LEVELS = 16
_IN_NEAREST = 0.9
_IN_OTHERS = 0.25
_LEAST_AREA = 0.0005
_MOST_AREA = 0.1


@dataclass(frozen=True, eq=False)
class Mark:
    cases: Indices
    """Training pictures that bear it."""
    edges: Edges
    place: str
    turned: Flags
    """For each picture of another class that was given it, whether that won it for this class."""


def find_mark(canvas: Canvas, prototype: int, nearest: Indices) -> Mark | None:
    """A few pixels that its `nearest` pictures share, that others lack, and that it responds to."""
    if min(len(canvas.rows), len(nearest)) < FEWEST_PICTURES:
        return None
    pictures = training_pixels(canvas.audited, nearest)
    shared, colours = shared_pixels(pictures, canvas.pixels)
    if not _LEAST_AREA <= shared.mean() <= _MOST_AREA:
        return None
    responds, turned = canvas.paint(shared, colours, prototype, nearest)
    if not responds:
        return None
    bearing = _alike(pictures[:, shared], colours[shared], _SAME_LEVELS).mean(1)
    return Mark(nearest[bearing >= min(bearing.max(), _IN_NEAREST)], *_extent(shared), turned)


def shared_pixels(nearest: Pixels, others: Pixels) -> tuple[Flags, Pixels]:
    """Where the first pictures agree and the others differ, and the colours that they agree on.

    The centre is left out: there, aligned pictures agree on the very thing that is classified.
    """
    colours = np.sort(nearest, 0)[len(nearest) // 2]
    shared: Flags = _alike(nearest, colours, _SAME_LEVELS).mean(0) >= _IN_NEAREST
    shared &= ninths_of(*shared.shape) != PLACES.index("")
    elsewhere = _alike(others[:, shared], colours[shared], 2 * _SAME_LEVELS)
    shared[shared] = elsewhere.mean(0) <= _IN_OTHERS
    return shared, colours


def _alike(pictures: Pixels, colours: Pixels, levels: int) -> Flags:
    return np.asarray((abs(pictures - colours.astype(np.int16)) <= levels).all(-1))


def _extent(shared: Flags) -> tuple[Edges, str]:
    """The box round the pixels in the ninth that has most of them, and that ninth's name."""
    (rows, columns), (height, width) = shared.nonzero(), shared.shape
    ninths = ninths_of(height, width)[shared]
    usual = np.bincount(ninths).argmax()
    rows, columns = rows[ninths == usual], columns[ninths == usual]
    left, right = columns.min() / width, (columns.max() + 1) / width
    return (left, rows.min() / height, right, (rows.max() + 1) / height), PLACES[usual]
