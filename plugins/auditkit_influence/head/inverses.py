"""The inverse of the head's Hessian: in full, or in a Kronecker-factored eigenbasis."""

from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy.linalg import lapack

from auditkit.plugin import Floats
from auditkit_influence.estimator import Mapper, SolverFailure
from auditkit_influence.head.design import Block
from auditkit_influence.head.problem import Problem

_WIDEST_EIGENBASIS = 2100


class FullInverse:
    """Over the active weights. The others get the inverse of their diagonal, for refits."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.columns = [np.flatnonzero(row) for row in problem.shaped(problem.active[None])[0]]
        ends = np.cumsum([0, *map(len, self.columns)])
        self.spans = [slice(*span) for span in pairwise(ends)]
        self.pairs = list(combinations_with_replacement(range(problem.free_logits), 2))
        hessian = np.zeros((ends[-1], ends[-1]))
        for a, b in self.pairs:
            gram = problem.design.gram(problem.logit_curvature(*problem.basis.T[[a, b]]))
            if not problem.active.all():
                gram = gram[np.ix_(self.columns[a], self.columns[b])]
            hessian[self.spans[a], self.spans[b]] = gram
        hessian[np.diag_indices(len(hessian))] += (problem.l2 + problem.damping)[problem.active]
        self.matrix = invert_in_place(hessian)

    def __call__(self, vectors: Floats) -> Floats:
        problem = self.problem
        solved = vectors / (problem.loss_diagonal + problem.l2 + problem.damping)
        solved[:, problem.active] = vectors[:, problem.active] @ self.matrix
        return solved

    def leave_out(self, map_shards: Mapper) -> tuple[Floats, Floats, Floats]:
        """One Newton step without each case in turn, by the Woodbury identity.

        With ``K = J H⁻¹ Jᵀ`` and W the curvature in its logits, a case whose error is e moves
        the weights as if it were ``(1 − WK)⁻¹ e``. Gives those errors, the change in each case's
        own logits, and ``eᵀKe``.
        """
        problem, size = self.problem, self.problem.free_logits
        inverses = {pair: self._block(*pair) for pair in self.pairs}

        def for_block(block: Block) -> tuple[Floats, Floats, Floats]:
            reach, curvature = np.empty((2, len(block.dense), size, size))
            for (a, b), inverse in inverses.items():
                reach[:, a, b] = reach[:, b, a] = block.quadratic_forms(inverse)
                curvature[:, a, b] = curvature[:, b, a] = problem.logit_curvature(
                    problem.basis[:, a], problem.basis[:, b], block.rows
                )
            errors = problem.errors.T[block.rows, :, None]
            corrected = np.linalg.solve(np.eye(size) - curvature @ reach, errors)
            return (
                corrected[..., 0],
                (reach @ corrected)[..., 0],
                (errors * (reach @ errors)).sum((1, 2)),
            )

        parts = map_shards(for_block, problem.design.blocks, "Leaving out each training case")
        corrected, shifts, own = map(np.concatenate, zip(*parts, strict=True))
        return corrected.T, shifts.T, own

    def _block(self, a: int, b: int) -> Floats:
        block = self.matrix[self.spans[a], self.spans[b]]
        if self.problem.active.all():
            return block
        padded = np.zeros((self.problem.design.width,) * 2)
        padded[np.ix_(self.columns[a], self.columns[b])] = block
        return padded


def invert_in_place(upper: Floats) -> Floats:
    """From the upper triangle of a positive definite matrix."""
    if not len(upper):
        return upper
    factor, fault = lapack.dpotrf(upper.T, lower=True, overwrite_a=True, clean=False)
    if fault:
        raise SolverFailure("The curvature cannot be inverted. Set a larger damping.")
    inverse: Floats = lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T
    for start in range(0, len(inverse), 256):
        rows = slice(start, start + 256)
        inverse[rows, :start] = inverse[:start, rows].T
        inverse[rows, rows] = np.triu(inverse[rows, rows]) + np.triu(inverse[rows, rows], 1).T
    return inverse


class FactoredInverse:
    """EK-FAC: the exact diagonal, in the eigenvectors of the classes' and the inputs' factors.

    Rare columns keep their own axes, and so does everything under an L1 penalty.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        design, p = problem.design, problem.probabilities
        self.classes, self.inputs = np.eye(problem.free_logits), np.eye(0)
        if not problem.l1.any():
            mean_curvature = np.diag(p @ problem.weights) - (p * problem.weights) @ p.T
            self.classes = np.linalg.eigh(problem.basis.T @ mean_curvature @ problem.basis)[1]
            if design.dense.shape[1] <= _WIDEST_EIGENBASIS:
                doubt = problem.weights * (p * (1 - p)).sum(axis=0)
                moments = sum((b.dense.T * doubt[b.rows]) @ b.dense for b in design.blocks)
                self.inputs = np.linalg.eigh(moments)[1]
        axes = problem.basis @ self.classes
        curvatures = np.maximum((axes**2).T @ p - (axes.T @ p) ** 2, 0) * problem.weights
        penalty = self.classes.T**2 @ problem.shaped((problem.l2 + problem.damping)[None])[0]
        penalty[:, : len(self.inputs)] = penalty[:, : len(self.inputs)] @ self.inputs**2
        self.eigenvalues = penalty + sum(
            self.squared(block).weighted_sums(curvatures[:, block.rows]) for block in design.blocks
        )

    def __call__(self, vectors: Floats) -> Floats:
        turned, split = self.classes.T @ self.problem.shaped(vectors), len(self.inputs)
        flat = turned.reshape(-1, turned.shape[-1])
        flat[:, :split] = flat[:, :split] @ self.inputs
        turned /= self.eigenvalues
        flat[:, :split] = flat[:, :split] @ self.inputs.T
        return (self.classes @ turned).reshape(vectors.shape)

    def leave_out(self, map_shards: Mapper) -> tuple[Floats, Floats, Floats]:
        """As `FullInverse.leave_out`, to first order: the errors are not corrected."""
        problem = self.problem
        inverse = problem.shaped(problem.active[None])[0] / self.eigenvalues
        parts = map_shards(
            lambda block: self.squared(block).times(inverse),
            problem.design.blocks,
            "Leaving out each training case",
        )
        shifts = self.classes @ (np.hstack(parts) * (self.classes.T @ problem.errors))
        return problem.errors, shifts, (shifts * problem.errors).sum(axis=0)

    def squared(self, block: Block) -> Block:
        dense = block.dense @ self.inputs if len(self.inputs) else block.dense
        return Block(block.rows, dense, block.rare).squared()
