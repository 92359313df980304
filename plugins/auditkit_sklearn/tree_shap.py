"""Path-dependent SHAP for binary trees, one level at a time over many cases.

A leaf adds ``value · (oᵢ − zᵢ) · ∫₀¹ Πⱼ≠ᵢ (t·oⱼ + (1 − t)·zⱼ) dt`` to column i. Here zⱼ is the
share of training weight that follows the leaf's path at the splits on column j, and oⱼ is 1 if the
case does. The integrand is a polynomial, so Gauss–Legendre quadrature is exact. Its values pass
down the tree as products and come back up as sums, so the work is linear in the nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import sparse

from auditkit.plugin import Floats, Indices, on_all_cores

_NODES_IN_A_GROVE = 2048
_CELLS_IN_A_BLOCK = 1 << 20
_BUNDLES = 4  # fixed, so that the order of additions does not depend on the number of cores


@dataclass(frozen=True, eq=False)
class Nodes:
    """One tree's arrays. The root comes first."""

    left: Indices
    """−1 at a leaf."""
    right: Indices
    feature: Indices
    threshold: Floats
    missing_left: Any
    left_categories: Any
    """``[nodes, 8]`` bit sets where the threshold is NaN; ``[nodes, 0]`` if it never is."""
    weight: Floats
    value: Floats
    """``[nodes, outputs]``."""


class TreeSum:
    """A sum of trees with the same outputs."""

    def __init__(self, trees: Sequence[Nodes]) -> None:
        self.base = sum(t.weight[t.left < 0] @ t.value[t.left < 0] / t.weight[0] for t in trees)
        self._outputs = trees[0].value.shape[1]
        groups: dict[int, list[Nodes]] = {}
        ends = np.cumsum([len(tree.left) for tree in trees])
        for tree, end in zip(trees, ends, strict=True):
            if len(tree.left) > 1:
                groups.setdefault(end // _NODES_IN_A_GROVE, []).append(tree)
        self._groves = [_Grove(group) for group in groups.values()]

    def shap(self, cases: Floats) -> Floats:
        """``[cases, columns, outputs]``."""
        columns = np.ascontiguousarray(cases.T)

        def bundle(first: int) -> Floats:
            values = np.zeros((self._outputs, *columns.shape))
            for grove in self._groves[first::_BUNDLES]:
                grove.add_shap(columns, values)
            return values

        total: Floats = np.sum(on_all_cores(bundle, range(_BUNDLES)), axis=0)
        return total.T


class _Grove:
    """A few trees, numbered level by level, with each pair of children side by side."""

    def __init__(self, trees: Sequence[Nodes]) -> None:
        joined = {
            f.name: np.concatenate([getattr(t, f.name) for t in trees]) for f in fields(Nodes)
        }
        nodes, sizes = Nodes(**joined), [len(tree.left) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        children = np.column_stack([nodes.left, nodes.right]) + np.repeat(roots, sizes)[:, None]
        levels = [roots]
        self.forks: list[Indices] = []
        """For each level but the last, the positions in it of the nodes that split."""
        while len(forks := np.flatnonzero(nodes.left[levels[-1]] >= 0)):
            self.forks.append(forks)
            levels.append(children[levels[-1][forks]].ravel())
        order = np.concatenate(levels)
        self.starts = np.cumsum([0, *map(len, levels)]).tolist()
        splits = np.flatnonzero(nodes.left[order] >= 0)
        self.feature = nodes.feature[order[splits]]
        self.threshold = nodes.threshold[order[splits], None]
        self.missing_left = nodes.missing_left[order[splits], None].astype(bool)
        self.by_category = np.flatnonzero(np.isnan(self.threshold))
        self.left_categories = nodes.left_categories[order[splits[self.by_category]]]
        self.value = nodes.value[order]
        self._trace(splits, nodes.weight[order])

    def _trace(self, splits: Indices, weight: Floats) -> None:
        """Link each node to the last one above it that was reached by a split on the same column.

        Node 0, a root, stands for "none": every case reaches it, with all the weight.
        """
        roots = self.starts[1]
        parent = np.r_[np.zeros(roots, int), np.repeat(splits, 2)]
        feature = np.r_[np.full(roots, -1), np.repeat(self.feature, 2)]
        self.earlier = np.zeros_like(parent)
        asking = np.arange(roots, len(parent))
        above = parent[asking]
        while len(asking):
            found = feature[above] == feature[asking]
            self.earlier[asking[found]] = above[found]
            goes_on = ~found & (above >= roots)
            asking, above = asking[goes_on], parent[above[goes_on]]
        self.share, distinct = np.ones(len(parent)), np.zeros_like(parent)
        for level in map(slice, self.starts[1:-1], self.starts[2:]):
            earlier = self.earlier[level]
            self.share[level] = self.share[earlier] * weight[level] / weight[parent[level]]
            distinct[level] = distinct[parent[level]] + (earlier == 0)
        self.points = (int(distinct.max()) + 1) // 2
        self.used, rows = np.unique(feature[roots:], return_inverse=True)
        self.by_feature = sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))

    def add_shap(self, columns: Floats, values: Floats) -> None:
        factors, gains = self._tables()
        size = int(np.clip(_CELLS_IN_A_BLOCK // (len(self.share) * self.points), 32, 256))
        for start in range(0, columns.shape[1], size):
            block = slice(start, start + size)
            states = self._states(columns[self.feature, block])
            products = self._descend(factors, states)
            for output, total in enumerate(values):
                effects = self._ascend(products, gains, states, output)
                total[self.used, block] += self.by_feature @ effects

    def _tables(self) -> tuple[Floats, Floats]:
        """What a node multiplies the integrand by, and its column's part of it, in each state."""
        points, weights = np.polynomial.legendre.leggauss(self.points)
        t, weights = (points + 1) / 2, weights / 2
        share, earlier = self.share[:, None], self.share[self.earlier, None]
        followed, before = t + (1 - t) * share, t + (1 - t) * earlier
        factors = np.empty((len(share), 3, self.points))
        factors[:, 0], factors[:, 1] = followed / before, (1 - t) * share / before
        factors[:, 2] = share / earlier
        gains = np.empty((len(share), 2, self.points))
        gains[:, 0], gains[:, 1] = (1 - share) / followed, -1 / (1 - t)
        gains -= ((1 - earlier) / before)[:, None]
        return factors.transpose(0, 2, 1), gains * weights

    def _states(self, cells: Floats) -> Floats:
        """``[nodes, 3, cases]``: on a node's column, a case follows, leaves here, or left above."""
        left = cells <= self.threshold
        if len(self.by_category):
            codes = np.nan_to_num(cells[self.by_category]).astype(np.intp)
            words = np.take_along_axis(self.left_categories, codes >> 5, axis=1)
            left[self.by_category] = (words >> (codes & 31)) & 1
        left |= np.isnan(cells) & self.missing_left
        left &= ~np.isnan(cells) | self.missing_left
        roots = self.starts[1]
        follows = np.ones((len(self.share), cells.shape[1]), bool)
        follows[roots::2], follows[roots + 1 :: 2] = left, ~left
        for level in map(slice, self.starts[2:-1], self.starts[3:]):
            follows[level] &= follows[self.earlier[level]]
        before = follows[self.earlier]
        return np.stack([follows, before ^ follows, ~before], axis=1).astype(np.float64)

    def _descend(self, factors: Floats, states: Floats) -> Floats:
        products: Floats = factors @ states
        for depth, forks in enumerate(self.forks[1:], 1):
            above, start, end = self.starts[depth : depth + 3]
            pairs = products[start:end].reshape(len(forks), 2, -1)
            pairs *= products[above + forks].reshape(len(forks), 1, -1)
        return products

    def _ascend(self, products: Floats, gains: Floats, states: Floats, output: int) -> Floats:
        is_last = output == self.value.shape[1] - 1
        value = self.value[:, output, None, None]
        sums = np.multiply(products, value, out=products if is_last else None)
        for depth in range(len(self.forks) - 1, 0, -1):
            above, start, end = self.starts[depth : depth + 3]
            sums[above + self.forks[depth]] = sums[start:end:2] + sums[start + 1 : end : 2]
        below = slice(self.starts[1], None)
        effects: Floats = np.einsum("nsc,nsc->nc", gains[below] @ sums[below], states[below, :2])
        return effects
