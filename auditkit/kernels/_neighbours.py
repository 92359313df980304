"""The few nearest rows to each query, on numpy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from auditkit.kernels._backends import run_on_arrays
from auditkit.kernels._checks import check_tensors

Array = NDArray[Any]
Marks = tuple[Array, Array]


def nearest_points(
    rows: Array,
    queries: Array,
    count: int,
    *,
    marks: Marks | None = None,
    costs: Array | None = None,
) -> tuple[Array, Array]:
    """Find the `count` nearest of `rows[n, c]` to each of `queries[m, c]`.

    Returns the squared Euclidean `distances[m, count]` in float64, least first, and the rows at
    them. Ties go to the first row. A row at an infinite or NaN distance is no neighbour, and where
    the rows run out, the distance is infinite and the row −1.

    `marks` holds int64 `[n, j]` for the rows and `[m, j]` for the queries. A row is no neighbour
    of a query with which it shares a mark other than 0, in the same one of the j columns.

    With `costs[k]`, the last k columns are categories, and each adds its cost where it differs.
    """
    both = _marks(rows, queries, count, marks)
    costs = np.zeros(0, rows.dtype) if costs is None else costs
    check_tensors(rows=(rows, "nc"), queries=(queries, "mc"), costs=(costs, "k"))
    width = rows.shape[1] - len(costs)
    if width < 0 or not (np.isfinite(costs) & (costs >= 0)).all():
        raise ValueError("costs must be finite, not negative, and no more than the columns")
    categories = rows[:, width:], queries[:, width:], costs
    return _search("nearest_points", rows[:, :width], queries[:, :width], count, *both, *categories)


def nearest_codes(
    rows: Array, queries: Array, count: int, *, marks: Marks | None = None
) -> tuple[Array, Array]:
    """`nearest_points` for uint8, uint16 or uint32, by the number of columns that differ."""
    both = _marks(rows, queries, count, marks)
    if not rows.dtype == queries.dtype in (np.uint8, np.uint16, np.uint32):
        raise TypeError(
            "rows and queries must both be uint8, uint16 or uint32, "
            f"not {rows.dtype} and {queries.dtype}"
        )
    return _search("nearest_codes", rows, queries, count, *both)


def _marks(rows: Array, queries: Array, count: int, marks: Marks | None) -> Marks:
    """Check what the searches share, and give the marks."""
    if not all(isinstance(array, np.ndarray) for array in (rows, queries, *(marks or ()))):
        raise TypeError("rows, queries and marks must be numpy arrays")
    if rows.ndim != 2 or rows.shape[1:] != queries.shape[1:]:
        shapes = f"{list(rows.shape)} and {list(queries.shape)}"
        raise ValueError(f"rows and queries must have shapes [n, c] and [m, c], not {shapes}")
    if count < 0:
        raise ValueError(f"count must not be negative, and is {count}")
    theirs, own = marks or (np.zeros((len(side), 0), np.int64) for side in (rows, queries))
    if not theirs.dtype == own.dtype == np.int64:
        raise TypeError(f"marks must be int64, not {theirs.dtype} and {own.dtype}")
    if own.ndim != 2 or (len(own), *theirs.shape) != (len(queries), len(rows), own.shape[1]):
        raise ValueError(f"marks must have shapes [{len(rows)}, j] and [{len(queries)}, j]")
    return theirs, own


def _search(kernel: str, *arguments: Any) -> tuple[Array, Array]:
    distances, winners = run_on_arrays(kernel, *arguments)
    return distances, winners
