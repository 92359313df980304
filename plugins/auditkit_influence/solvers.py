"""Iterative solvers for ``H x = b``, with one system in each row."""

from collections.abc import Callable

import numpy as np

from auditkit.plugin import Floats
from auditkit_influence.estimator import SolverFailure

Operator = Callable[[Floats], Floats]

_POWER_STEPS = 12


def dots(left: Floats, right: Floats) -> Floats:
    """Row by row, as a column."""
    products: Floats = np.einsum("ij,ij->i", left, right)[:, None]
    return products


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero where the divisor is not positive."""
    quotient: Floats = np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
    return quotient


def relative_residual(product: Operator, solutions: Floats, wanted: Floats) -> float:
    errors, sizes = product(solutions) - wanted, np.linalg.norm(wanted, axis=1)
    return float((np.linalg.norm(errors, axis=1) / np.where(sizes == 0, 1, sizes)).max())


def conjugate_gradients(
    product: Operator, wanted: Floats, precondition: Operator, tolerance: float, iterations: int
) -> Floats:
    solutions, residuals = np.zeros_like(wanted), wanted.copy()
    goal = tolerance**2 * dots(wanted, wanted)
    directions, alignment = np.zeros_like(wanted), np.zeros_like(goal)
    for _ in range(iterations):
        # A finished row stands still, so that its answer does not depend on the other rows.
        if not (unfinished := dots(residuals, residuals) > goal).any():
            break
        eased = precondition(residuals)
        previous, alignment = alignment, dots(residuals, eased)
        directions = eased + ratio(alignment, previous) * directions
        curved = product(directions)
        steps = unfinished * ratio(alignment, dots(directions, curved))
        solutions += steps * directions
        residuals -= steps * curved
    return solutions


def lissa(
    product: Operator,
    wanted: Floats,
    precondition: Operator,
    tolerance: float,
    iterations: int,
    scale: float | None,
) -> Floats:
    """The recursion of Agarwal, Bullins and Hazan, ``x += P(b − Hx) / scale``.

    Every step uses all cases, so that there is no sampling noise. It converges if the scale is
    over half the largest eigenvalue of PH, and by default the scale is that eigenvalue.
    """
    scale = scale or _largest_eigenvalue(lambda x: precondition(product(x)), precondition(wanted))
    solutions, residuals = np.zeros_like(wanted), wanted
    goal = tolerance**2 * dots(wanted, wanted)
    start = dots(wanted, precondition(wanted))
    for _ in range(iterations):
        if not (unfinished := dots(residuals, residuals) > goal).any():
            break
        eased = precondition(residuals)
        # In this norm, the residual of a convergent recursion never grows.
        if not (dots(residuals, eased) <= 2 * start).all():
            raise SolverFailure(
                f"LiSSA diverged: its scale of {scale:g} is too small. Raise it, or leave it unset."
            )
        solutions += unfinished * eased / scale
        residuals = wanted - product(solutions)
    return solutions


def _largest_eigenvalue(operator: Operator, starts: Floats) -> float:
    vector, size = np.abs(starts).sum(axis=0, keepdims=True) + starts[:1], 1.0
    for _ in range(_POWER_STEPS):
        vector = operator(vector / (np.linalg.norm(vector) or 1))
        size = float(np.linalg.norm(vector))
    return size or 1.0
