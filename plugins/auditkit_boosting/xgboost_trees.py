"""XGBoost's trees, read from its JSON as its own predictor reads them."""

from typing import Any

import numpy as np

from auditkit.kernels import Tree
from auditkit.plugin import Floats, Matrix


def read_trees(booster: dict[str, Any], count: int) -> list[Tree]:
    """The first `count` trees of the file's ``gradient_booster``."""
    model = booster.get("gbtree", booster)["model"]
    scales = booster.get("weight_drop", [1.0] * count)  # DART's
    return list(map(_tree, model["trees"][:count], model["tree_info"], scales))


def _tree(nodes: dict[str, Any], output: int, scale: float) -> Tree:
    # At a leaf the condition is the value. Elsewhere a case goes left if it is below it.
    conditions = np.array(nodes["split_conditions"], np.float32)
    thresholds = np.nextafter(conditions, np.float32(-np.inf))
    # XGBoost sends the listed categories to the right, so there the children change places.
    by_category = np.array(nodes["split_type"], bool)
    sides = np.array([nodes["left_children"], nodes["right_children"]])
    left, right = np.where(by_category, sides[::-1], sides)
    owners = np.repeat(np.array(nodes["categories_nodes"], int), nodes["categories_sizes"])
    return Tree(
        left,
        right,
        nodes["split_indices"],
        np.where(by_category, np.nan, thresholds),
        np.array(nodes["default_left"], bool) != by_category,
        nodes["sum_hessian"],
        scale * conditions.astype(np.float64)[:, None],
        output,
        np.column_stack([owners, nodes["categories"]]),
    )


@np.errstate(over="ignore")
def as_seen(cells: Matrix, missing: float) -> Floats:
    """In single precision, and NaN where a cell is `missing` or a sparse matrix has no entry."""
    if hasattr(cells, "tocoo"):
        entries, seen = cells.tocoo(), np.full(cells.shape, np.nan, np.float32)
        seen[entries.row, entries.col] = entries.data
    else:
        seen = np.array(cells, np.float32)
    seen[seen == np.float32(missing)] = np.nan
    return seen
