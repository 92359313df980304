"""The leaves and exact SHAP values of a sum of binary trees, on numpy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auditkit.kernels._backends import run_on_arrays

Array = NDArray[Any]

_MICROSECONDS_A_NODE_AND_POINT = 0.00012


@dataclass(frozen=True, eq=False)
class Tree:
    """Each array has an entry for each node, and the root is first.

    A case goes left if its cell is at most the threshold. Where the threshold is NaN, it goes left
    if the cell is not negative and its whole part is one of the node's `categories`.
    """

    left: ArrayLike
    """Negative at a leaf."""
    right: ArrayLike
    column: ArrayLike
    threshold: ArrayLike
    missing_left: ArrayLike
    """Where a cell that is NaN goes."""
    weight: ArrayLike
    """Of the training cases that reached the node."""
    value: ArrayLike
    """``[nodes, values]``, which are added to the outputs from `first_output` on."""
    first_output: int = 0
    categories: ArrayLike = ()
    """``[pairs, 2]``: a node, and a category that goes left there."""
    zero_missing: ArrayLike | None = None
    """Whether a cell that is 0 goes where NaN does."""


class Forest(NamedTuple):
    """The trees as `Forest` in csrc/kernels.h describes them."""

    trees: Array
    children: Array
    columns: Array
    thresholds: Array
    missing: Array
    set_starts: Array
    sets: Array
    shares: Array
    values: Array
    points: Array
    weights: Array


class TreeSum:
    """Path-dependent SHAP: where a column is hidden, a case takes both branches, by their weights.

    `base + shap(cells).sum(axis=1)` is the sum of the values of the leaves that the cases reach.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        sizes = [np.size(tree.left) for tree in trees]
        if not trees or not all(sizes):
            raise ValueError("there must be a tree, and each must have a root")
        owner = np.repeat(np.arange(len(trees)), sizes)
        roots = np.cumsum([0, *sizes[:-1]])
        nodes = {name: _joined(trees, name, dtype) for name, dtype in _BY_NODE.items()}
        sides = np.column_stack([nodes["left"], nodes["right"]])
        levels = _levels(sides, roots, owner)
        level_order = np.concatenate(levels)
        # Within a tree the nodes stay level by level, so each pair of children is side by side.
        order = level_order[np.argsort(owner[level_order], stable=True)]
        place = np.full(len(owner), -1)
        place[order] = np.arange(len(order))

        is_fork = sides[:, 0] >= 0
        sides += roots[owner, None]
        values, shares, means = _weigh(levels, is_fork, nodes["weight"], nodes["value"])
        first_outputs = np.array([tree.first_output for tree in trees])
        self.base = np.zeros(first_outputs.max() + values.shape[1])
        """``[outputs]``: the trees' mean, by the weights of their leaves."""
        np.add.at(self.base, first_outputs[:, None] + np.arange(values.shape[1]), means[roots])

        forks = order[is_fork[order]]
        self._used, columns = np.unique(nodes["column"][forks], return_inverse=True)
        if self._used.min(initial=0) < 0 or first_outputs.min() < 0:
            raise ValueError("a column or an output has a negative number")
        nodes["column"][forks] = columns
        depths, widths = np.zeros((2, len(trees)), np.int64)
        for depth, level in enumerate(levels):
            depths[owner[level]] = depth
        np.add.at(widths, np.unique(columns * len(trees) + owner[forks]) % len(trees), 1)
        first_points, point_counts, *quadrature = _quadratures(_points(depths, widths))
        self.cost = values.shape[1] * self.microseconds(sizes, depths, widths)
        """Rough microseconds of `shap` for one case."""
        self._numbers = (order - roots[owner[order]]).astype(np.int32)
        self._forest = Forest(
            np.column_stack([place[roots], first_outputs, first_points, point_counts]),
            np.where(is_fork, place.take(sides[:, 0], mode="clip"), -1)[order],
            nodes["column"][order],
            nodes["threshold"][order],
            (nodes["missing_left"] + 2 * nodes["zero_missing"]).astype(np.uint8)[order],
            *_category_sets(trees, roots, place, np.isnan(nodes["threshold"][order])),
            shares[order],
            values[order],
            *quadrature,
        )

    def shap(self, cells: Array) -> Array:
        """From `cells[cases, columns]`, the values `[cases, columns, outputs]` in float64."""
        found = self._run("tree_shap", cells)
        values = np.zeros((*cells.shape, len(self.base)))
        values[:, self._used] = found
        return values

    def leaves(self, cells: Array) -> Array:
        """`[cases, trees]` in int32: the node that a case ends in."""
        return self._run("tree_leaves", cells, self._numbers)

    def _run(self, kernel: str, cells: Array, *more: Array) -> Array:
        if not isinstance(cells, np.ndarray) or cells.dtype.kind not in "biuf":
            raise TypeError("cells must be a numpy array of numbers")
        if cells.ndim != 2 or cells.shape[1] <= self._used.max(initial=-1):
            width = self._used.max(initial=-1) + 1
            raise ValueError(f"cells must have shape [n, {width} or more], not {list(cells.shape)}")
        used = cells.take(self._used, axis=1).astype(np.float64, copy=False)
        found: Array = run_on_arrays(kernel, used, self._forest, len(self.base), *more)
        return found

    @staticmethod
    def microseconds(sizes: ArrayLike, depths: ArrayLike, widths: ArrayLike) -> float:
        """Roughly, for one case and one value a leaf, from each tree's nodes, depth and columns."""
        points = _points(np.asarray(depths), np.asarray(widths))
        return _MICROSECONDS_A_NODE_AND_POINT * float(np.asarray(sizes) @ (points + 2))


_BY_NODE = {
    "left": np.int64,
    "right": np.int64,
    "column": np.int64,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "zero_missing": np.bool_,
    "weight": np.float64,
    "value": np.float64,
}


def _joined(trees: Sequence[Tree], name: str, dtype: type) -> Array:
    parts: list[Array] = []
    for tree in trees:
        size, given = np.size(tree.left), getattr(tree, name)
        parts.append(np.asarray(np.zeros(size) if given is None else given, dtype))
        if parts[-1].shape[:1] != (size,) or parts[-1].ndim != 1 + (name == "value"):
            raise ValueError(f"{name} has shape {list(parts[-1].shape)} in a tree of {size} nodes")
    return np.concatenate(parts)


def _levels(sides: Array, roots: Array, owner: Array) -> list[Array]:
    """The nodes at each depth. Those that no root reaches, as pruning leaves them, are left out."""
    levels, sizes, seen = [roots], np.bincount(owner), 0
    while len(forks := levels[-1][sides[levels[-1], 0] >= 0]):
        children, seen = sides[forks], seen + 2 * len(forks)
        if seen > len(owner) or ((children < 1) | (children >= sizes[owner[forks], None])).any():
            raise ValueError("a tree points outside its nodes, or back into them")
        levels.append((children + roots[owner[forks], None]).ravel())
    if np.bincount(np.concatenate(levels)).max() > 1:
        raise ValueError("a tree points outside its nodes, or back into them")
    return levels


def _weigh(
    levels: list[Array], is_fork: Array, weight: Array, value: Array
) -> tuple[Array, Array, Array]:
    """The values, with a fork's 0 only if all below it are; each node's share; and its mean."""
    shares, means = np.ones(len(weight)), value.copy()
    for level, below in reversed(list(pairwise(levels))):
        forks, pairs = level[is_fork[level]], below.reshape(-1, 2)
        total = weight[forks, None]
        shares[pairs] = np.divide(weight[pairs], total, np.full(pairs.shape, 0.5), where=total > 0)
        means[forks] = (shares[pairs, None] * means[pairs]).sum(axis=1)
        value[forks] = (value[pairs] != 0).any(axis=1)
    return value, shares, means


def _points(depths: Array, widths: Array) -> Array:
    """The degree is below the number of columns on a path, and n points are exact to 2n − 1."""
    points: Array = np.maximum((np.minimum(depths, widths) + 1) // 2, 1)
    return points


def _quadratures(counts: Array) -> tuple[Array, Array, Array, Array]:
    """Each tree's first point and their number, and all the points and weights, on (0, 1)."""
    distinct, which = np.unique(counts, return_inverse=True)
    points, weights = np.hstack([np.polynomial.legendre.leggauss(count) for count in distinct])
    return (distinct.cumsum() - distinct)[which], counts, (points + 1) / 2, weights / 2


def _category_sets(
    trees: Sequence[Tree], roots: Array, place: Array, by_category: Array
) -> tuple[Array, Array]:
    pairs = [np.reshape(tree.categories, (-1, 2)).astype(np.int64) for tree in trees]
    for tree, own in zip(trees, pairs, strict=True):
        if len(own) and (own.min() < 0 or own[:, 0].max() >= np.size(tree.left)):
            raise ValueError("a category is negative, or belongs to no node")
    nodes, codes = np.concatenate(pairs).T
    nodes = place[nodes + np.repeat(roots, [len(own) for own in pairs])]
    nodes, codes = nodes[nodes >= 0], codes[nodes >= 0]
    lengths = by_category.astype(np.int64)
    np.maximum.at(lengths, nodes, codes // 8 + 1)
    starts = np.append(0, lengths.cumsum())
    sets = np.zeros(starts[-1], np.uint8)
    np.bitwise_or.at(sets, starts[nodes] + codes // 8, (1 << codes % 8).astype(np.uint8))
    return starts, sets
