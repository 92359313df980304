"""LightGBM's trees, read from its text as its own predictor reads them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from auditkit.kernels import Tree
from auditkit.plugin import Floats, Matrix

_AS_GOOD_AS_ZERO = float(np.float32(1e-35))
_NOTHING_IS_MISSING, _ZERO_IS_MISSING = 0, 1


def read_trees(text: str, count: int, outputs: int, scale: float) -> list[Tree]:
    """The first `count` trees. They take the outputs in turn."""
    blocks = text.partition("\nend of trees")[0].split("\nTree=")[1 : count + 1]
    return [
        _tree(dict(line.partition("=")[::2] for line in block.splitlines()), at % outputs, scale)
        for at, block in enumerate(blocks)
    ]


def _tree(lines: dict[str, str], output: int, scale: float) -> Tree:
    """The file numbers forks from 0 and leaves from −1 down. Here the leaves follow the forks."""
    forks = int(lines["num_leaves"]) - 1

    def numbers(key: str, dtype: type = int) -> NDArray[Any]:
        return np.array(lines.get(key, "").split(), dtype)

    def padded(of_forks: NDArray[Any], at_leaves: int = 0) -> NDArray[Any]:
        return np.append(of_forks, np.full(forks + 1, at_leaves, of_forks.dtype))

    left, right = numbers("left_child"), numbers("right_child")
    kinds, thresholds = numbers("decision_type"), numbers("threshold", float)
    by_category, default_left, missing = kinds & 1 > 0, kinds & 2 > 0, kinds >> 2 & 3
    # Where nothing was missing in training, NaN counts as 0. As a category it always goes right.
    missing_left = np.where(missing == _NOTHING_IS_MISSING, thresholds >= 0, default_left)
    # There the threshold is the number of a set of bits.
    ends, words = numbers("cat_boundaries"), numbers("cat_threshold", np.uint32)
    word, bit = np.nonzero(words[:, None] >> np.arange(32) & 1)
    which = np.searchsorted(ends, word, "right") - 1
    owners = np.flatnonzero(by_category)[np.argsort(thresholds[by_category])]
    return Tree(
        padded(np.where(left < 0, forks + ~left, left), -1),
        padded(np.where(right < 0, forks + ~right, right), -1),
        padded(numbers("split_feature")),
        padded(np.where(by_category, np.nan, thresholds)),
        padded(missing_left & ~by_category),
        np.append(numbers("internal_count"), numbers("leaf_count")) if forks else [1],
        scale * np.append(np.zeros(forks), numbers("leaf_value", float))[:, None],
        output,
        np.column_stack([owners[which], 32 * (word - ends[which]) + bit]),
        padded((missing == _ZERO_IS_MISSING) & ~by_category),
    )


def as_seen(cells: Matrix, unordered: list[int]) -> Floats:
    """Dense, with the tiniest numbers as 0, and categories rounded toward 0."""
    if hasattr(cells, "toarray"):
        cells = cells.toarray().astype(np.float64)
    seen: Floats = np.array(cells, np.float64 if cells.dtype == np.float64 else np.float32)
    seen[np.abs(seen) <= _AS_GOOD_AS_ZERO] = 0
    seen[:, unordered] = np.trunc(seen[:, unordered])
    return seen
