"""Where in a picture a pattern is strongest."""

import numpy as np

from auditkit.plugin import Floats

Box = tuple[float, float, float, float]

_SMALLEST_BOX = 0.25


def strongest_box(strengths: Floats) -> Box:
    """Around the peak of one pattern's ``[rows, columns]`` in one picture."""
    (top, bottom), (left, right) = (
        _span(int(at), size)
        for at, size in zip(
            np.unravel_index(strengths.argmax(), strengths.shape), strengths.shape, strict=True
        )
    )
    return left, top, right, bottom


def _span(cell: int, cells: int) -> tuple[float, float]:
    centre, reach = (cell + 0.5) / cells, max(1 / cells, _SMALLEST_BOX / 2)
    return max(centre - reach, 0), min(centre + reach, 1)
