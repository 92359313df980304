"""The head's inputs in float64: common columns dense, rare ones sparse, in blocks of rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from auditkit.plugin import Floats, Matrix

_BLOCK_ROWS = 2048
_DENSE_FROM_SHARE = 0.02
_ALL_DENSE_UP_TO = 1 << 18


@dataclass(frozen=True, eq=False)
class Block:
    rows: slice
    dense: Floats
    rare: Matrix

    def times(self, vectors: Floats) -> Floats:
        """``[..., columns]`` to ``[..., rows]``."""
        flat, split = vectors.reshape(-1, vectors.shape[-1]), self.dense.shape[1]
        products = flat[:, :split] @ self.dense.T
        if self.rare.nnz:
            products += (self.rare @ flat[:, split:].T).T
        return products.reshape(*vectors.shape[:-1], -1)

    def weighted_sums(self, weights: Floats) -> Floats:
        """``[..., rows]`` to ``[..., columns]``."""
        flat = weights.reshape(-1, weights.shape[-1])
        sums = flat @ self.dense
        if self.rare.shape[1]:
            sums = np.concatenate([sums, (self.rare.T @ flat.T).T], axis=1)
        return sums.reshape(*weights.shape[:-1], -1)

    def squared(self) -> "Block":
        return Block(self.rows, self.dense**2, self.rare.power(2))

    def quadratic_forms(self, matrix: Floats) -> Floats:
        """``xᵀ M x`` for each row x."""
        split, rare = self.dense.shape[1], self.rare
        left = self.dense @ matrix[:split, :split]
        if not rare.nnz:
            return np.einsum("ij,ij->i", left, self.dense)  # type: ignore[no-any-return]
        left += rare @ (matrix[split:, :split] + matrix[:split, split:].T)
        # Every pair of rare entries within a row.
        counts = np.diff(rare.indptr)
        owners = np.repeat(np.arange(len(counts)), counts)
        partners = counts[owners]
        first = np.repeat(np.arange(rare.nnz), partners)
        second = np.arange(len(first)) + (rare.indptr[owners] - partners.cumsum() + partners)[first]
        entries = matrix[split + rare.indices[first], split + rare.indices[second]]
        pairs = np.bincount(
            owners[first], entries * rare.data[first] * rare.data[second], len(counts)
        )
        return np.einsum("ij,ij->i", left, self.dense) + pairs  # type: ignore[no-any-return]


class Design:
    """Columns are reordered: the dense ones, a column of ones for any bias, the rare ones."""

    def __init__(self, features: Matrix, bias: bool) -> None:
        self.cases, width = features.shape
        self.bias = bias
        is_common = np.ones(width, dtype=bool)
        if sparse.issparse(features) and self.cases * width > _ALL_DENSE_UP_TO:
            counts = np.bincount(features.indices, minlength=width)
            is_common = counts >= _DENSE_FROM_SHARE * self.cases
        self._common, self._uncommon = np.flatnonzero(is_common), np.flatnonzero(~is_common)
        self.width = width + bias
        self.dense = np.ones((self.cases, len(self._common) + bias))
        self.blocks = []
        for start in range(0, self.cases, _BLOCK_ROWS):
            rows = slice(start, min(start + _BLOCK_ROWS, self.cases))
            part = features[rows]
            if sparse.issparse(part):
                part, rare = part[:, self._common].toarray(), part[:, self._uncommon]
            else:
                rare = sparse.csr_array((len(part), 0))
            self.dense[rows, : len(self._common)] = part
            self.blocks.append(Block(rows, self.dense[rows], rare))
        self.rare = sparse.vstack([block.rare for block in self.blocks], format="csr")

    @property
    def is_dense(self) -> bool:
        return not len(self._uncommon)

    def arrange(self, columns: Matrix, bias: Floats | float | None) -> Floats:
        """Put rows of features or weights, and what goes with the bias, into this order."""
        columns = columns.toarray() if sparse.issparse(columns) else columns
        middle = np.empty((len(columns), int(self.bias)))
        middle.T[:] = 0 if bias is None else bias
        return np.hstack([columns[:, self._common], middle, columns[:, self._uncommon]])

    def gram(self, weights: Floats) -> Floats:
        """``Σ wᵢ xᵢ xᵢᵀ``."""
        split = self.dense.shape[1]
        gram = np.zeros((self.width, self.width))
        for block in self.blocks:
            gram[:split] += block.weighted_sums(block.dense.T * weights[block.rows])
        gram[split:, :split] = gram[:split, split:].T
        if self.rare.nnz:
            rare = (self.rare.T @ self.rare.multiply(weights[:, None]).tocsr()).tocoo()
            gram[split + rare.row, split + rare.col] = rare.data
        return gram
