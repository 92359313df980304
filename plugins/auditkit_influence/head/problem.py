"""The head's training objective, as a function of the change in its weights.

It is a sum over cases: ``Σ wᵢ·lossᵢ + l2/2·θ² + l1·|θ| + damping/2·(θ − θ₀)²``. Changes are flat
rows of `free_logits` × `design.width` numbers.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from auditkit import kernels
from auditkit.plugin import Floats, Indices, LinearHead, Objective
from auditkit_influence.head.design import Design

Kept = NDArray[np.bool_]
"""``[fits, cases]``: the training cases that each fit uses."""


class Problem:
    def __init__(
        self, head: LinearHead, design: Design, labels: Indices, objective: Objective | None
    ) -> None:
        self.design = design
        weights = design.arrange(head.weight, head.bias)
        if len(weights) == 1:
            weights = np.vstack([np.zeros_like(weights), weights])
        self.model_logits = np.hstack([block.times(weights) for block in design.blocks])
        self.class_basis, moving = _basis(head, labels, objective)
        """``[classes, free logits]``, orthonormal: the ways in which the logits can change."""
        self.free_logits = self.class_basis.shape[1]
        self.start = (self.class_basis.T @ weights).ravel()
        self.basis, self.logits, self.labels = self.class_basis, self.model_logits, labels
        if moving is not None:
            # The classes that are held fixed act as one, however many there are.
            rest = special.logsumexp(np.delete(self.logits, moving, axis=0), axis=0)
            self.logits = np.vstack([self.logits[moving], rest])
            self.basis = np.eye(len(moving) + 1, len(moving))
            self.labels = np.searchsorted(moving, labels)
        self.probabilities = special.softmax(self.logits, axis=0)
        objective = objective or Objective(np.ones(len(labels)), l2=0.0)
        self.weights = objective.case_weights
        self.l2 = self.spread(objective.l2, objective.bias_l2)
        self.l1 = self.spread(objective.l1, objective.bias_l1)
        self.damping = np.zeros_like(self.l2)
        self.active = (self.start != 0) | (self.l1 == 0)
        """An L1 penalty holds the other weights at zero under a small change in the data."""

    def spread(self, on_weights: float, on_bias: float) -> Floats:
        row = np.full((1, self.design.width - self.design.bias), on_weights)
        return np.tile(self.design.arrange(row, on_bias)[0], self.free_logits)

    def shaped(self, changes: Floats) -> Floats:
        return changes.reshape(len(changes), self.free_logits, self.design.width)

    @cached_property
    def errors(self) -> Floats:
        """``[free logits, cases]``: the gradient of each case's weighted loss in its logits."""
        errors, own = self.probabilities.copy(), (self.labels, np.arange(len(self.labels)))
        errors[own] = 0
        errors[own] = -errors.sum(axis=0)  # p − 1 would cancel for a case that is fitted well
        return self.basis.T @ errors * self.weights  # type: ignore[no-any-return]

    def logit_curvature(self, first: Floats, second: Floats, rows: slice = slice(None)) -> Floats:
        """Each case's weighted second derivative along two directions among the classes."""
        p = self.probabilities[:, rows]
        centred = (first[:, None] - first @ p) * (second[:, None] - second @ p)
        return np.einsum("kn,kn->n", p, centred) * self.weights[rows]  # type: ignore[no-any-return]

    @cached_property
    def loss_diagonal(self) -> Floats:
        """The diagonal of the Hessian, without penalty or damping."""
        curvatures = np.stack([self.logit_curvature(axis, axis) for axis in self.basis.T])
        parts = [b.squared().weighted_sums(curvatures[:, b.rows]) for b in self.design.blocks]
        return np.sum(parts, axis=0).ravel()  # type: ignore[no-any-return]

    def loss_gradients(self, cases: Floats | Kept) -> Floats:
        """For each row of case weights, the gradient of those cases' losses."""
        sums = np.zeros((len(cases), self.free_logits, self.design.width))
        for block in self.design.blocks:
            sums += block.weighted_sums(cases[:, None, block.rows] * self.errors[:, block.rows])
        return sums.reshape(len(cases), -1)

    def product(self, vectors: Floats, kept: Kept | None = None) -> Floats:
        """Multiply by the Hessian of the active weights, over all cases or each row's own."""
        shaped = self.shaped(vectors * self.active)
        if self.design.is_dense and kept is None:
            products = self._kernel_product(shaped)
        else:
            products = np.zeros_like(shaped)
            for block in self.design.blocks:
                p, weights = self.probabilities[:, block.rows], self.weights[block.rows]
                pushed = self.basis @ block.times(shaped) * p
                pushed -= p * pushed.sum(axis=1, keepdims=True)
                pushed *= weights if kept is None else weights * kept[:, None, block.rows]
                products += block.weighted_sums(self.basis.T @ pushed)
        whole = products.reshape(vectors.shape) + (self.l2 + self.damping) * vectors
        return whole * self.active  # type: ignore[no-any-return]

    def _kernel_product(self, vectors: Floats) -> Floats:
        # A class whose logit never moves need not be passed if the other is a plain sigmoid.
        classes = np.flatnonzero(self.basis.any(axis=1)) if len(self.basis) == 2 else slice(None)
        basis = self.basis[classes]
        means = kernels.head_hvp(
            self.design.dense,
            self.probabilities[classes].T.copy(),
            basis @ vectors,
            weights=self.weights,
        )
        return basis.T @ means * self.design.cases  # type: ignore[no-any-return]

    def evaluate(self, changes: Floats, kept: Kept) -> tuple[Floats, Floats]:
        """The objective without its L1 term, and its gradient, for each row of changes."""
        shaped = self.shaped(changes)
        values, gradients = np.zeros(len(changes)), np.zeros_like(shaped)
        for block in self.design.blocks:
            weights = kept[:, block.rows] * self.weights[block.rows]
            is_label = self.labels[block.rows] == np.arange(len(self.basis))[:, None]
            logits = self.basis @ block.times(shaped)
            logits += self.logits[:, block.rows]
            logits -= logits.max(axis=1, keepdims=True)
            own = np.einsum("mkn,kn->mn", logits, is_label.astype(np.float64))
            errors = np.exp(logits, out=logits)
            totals = errors.sum(axis=1)
            values += np.einsum("mn,mn->m", np.log(totals) - own, weights)
            errors /= totals[:, None]
            errors -= is_label
            gradients += block.weighted_sums(self.basis.T @ errors * weights[:, None])
        moved = self.start + changes
        values += (moved**2 @ self.l2 + changes**2 @ self.damping) / 2
        return values, gradients.reshape(changes.shape) + self.l2 * moved + self.damping * changes


def _basis(
    head: LinearHead, labels: Indices, objective: Objective | None
) -> tuple[Floats, Indices | None]:
    """Also gives the classes that may move, where some have no training case and are held fixed."""
    classes, present = len(head.weight), np.unique(labels)
    if classes == 1:
        return np.array([[0.0], [1.0]]), None
    if objective is None and len(present) < classes:
        return np.eye(classes)[:, present], present
    if objective is not None and objective.l1:
        return np.eye(classes), None
    # Adding one number to all logits changes nothing, so that direction is left out.
    return linalg.helmert(classes).T, None
