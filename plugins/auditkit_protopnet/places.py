"""Names for the parts of a picture, and whether a prototype lives on its edge."""

import numpy as np
from scipy import special

from auditkit.plugin import Indices
from auditkit.stats import Flags
from auditkit_protopnet.painting import Canvas, training_pixels

PLACES = [
    *("top left", "top", "top right"),
    *("left", "", "right"),
    *("bottom left", "bottom", "bottom right"),
]

_ON_THE_EDGE = 0.9
_IN_ONE_PLACE = 3 / 4
_BY_CHANCE = 0.01
_RIM = 1 / 6


def ninths_of(height: int, width: int) -> Indices:
    """For each cell of a grid, the position in `PLACES` of its centre."""
    rows, columns = ((6 * np.arange(side) + 3) // (2 * side) for side in (height, width))
    return 3 * rows[:, None] + columns


def edge_place(rows: Indices, columns: Indices, height: int, width: int) -> str:
    """Where these matches gather, if it is one outer ninth of the picture or its outermost ring."""

    def is_unusual(hits: Flags, least: float, chance: float) -> bool:
        tail = special.bdtrc(hits.sum() - 1, len(hits), chance)
        return bool(hits.mean() >= least and tail < _BY_CHANCE)

    all_ninths = ninths_of(height, width)
    ninths = all_ninths[rows, columns]
    usual = np.bincount(ninths).argmax()
    if PLACES[usual] and is_unusual(ninths == usual, _IN_ONE_PLACE, (all_ninths == usual).mean()):
        return PLACES[usual]
    on_ring = np.isin(rows, (0, height - 1)) | np.isin(columns, (0, width - 1))
    inner = max(height - 2, 0) * max(width - 2, 0) / (height * width)
    return "border" if is_unusual(on_ring, _ON_THE_EDGE, 1 - inner) else ""


def rim_suffices(canvas: Canvas, prototype: int, nearest: Indices) -> bool:
    """Whether it responds to the outer sixth of its nearest pictures, round another's centre.

    Place alone will not do: in aligned pictures, a part of the object keeps its place too.
    """
    pictures = training_pixels(canvas.audited, np.resize(nearest, len(canvas.rows)))
    rim = np.ones(pictures.shape[1:3], bool)
    top, left = round(_RIM * pictures.shape[1]), round(_RIM * pictures.shape[2])
    rim[top:-top, left:-left] = False
    return canvas.paint(rim, pictures, prototype, nearest)[0]
