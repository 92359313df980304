"""Settle the penalty and the damping, also for a head that does not record how it was trained."""

import numpy as np

from auditkit.plugin import Objective
from auditkit.wording import number
from auditkit_influence.head.problem import Problem

# Shares of the curvature. The first only makes collinear columns solvable.
_TRACE_OF_DAMPING = 1e-9
_DAMPING_UNDER_L1 = 1e-6
_DAMPING_OFF_THE_OPTIMUM = 0.1
_UNEXPLAINED_GRADIENT = 0.05


def settle_penalty(
    problem: Problem, objective: Objective | None, damping: float | None
) -> dict[str, str]:
    """Set them on the problem, and describe them on the scale of the mean loss."""
    cases, diagonal = problem.design.cases, problem.loss_diagonal
    is_settled = objective.converges if objective else _infer_l2(problem)
    if damping is None:
        shortfall = _DAMPING_OFF_THE_OPTIMUM * diagonal.mean() - problem.l2.max()
        damping = 0.0 if is_settled else max(float(shortfall), 0) / cases
    trace = _DAMPING_UNDER_L1 if problem.l1.any() else _TRACE_OF_DAMPING
    unpenalised = (problem.l2 == 0) * trace * np.where(diagonal > 0, diagonal, 1)
    problem.damping = damping * cases + unpenalised
    strengths = {"L2": problem.l2.max() / cases, "L1": problem.l1.max() / cases}
    penalty = ", ".join(f"{kind} {number(value)}" for kind, value in strengths.items() if value)
    source = "read from the model" if objective else "inferred from the weights"
    return {
        "Penalty": f"{penalty or 'None'} on the mean loss, {source}",
        "Class weights": "Read from the model" if np.ptp(problem.weights) else "Equal",
        "Damping": number(damping),
    }


def _infer_l2(problem: Problem) -> bool:
    """Find the weight decay that best balances the loss's gradient. True if it does balance it."""
    [gradient] = problem.loss_gradients(np.ones((1, problem.design.cases)))
    scales = 1 / np.where(problem.loss_diagonal > 0, problem.loss_diagonal, np.inf)
    fits = []
    for decayed in (problem.spread(1, 1), problem.spread(1, 0)):
        weights = decayed * problem.start
        l2 = max(-(gradient @ weights) / max(weights @ weights, 1e-300), 0) * decayed
        fits.append(((gradient + l2 * problem.start) ** 2 @ scales, l2))
    left, problem.l2 = min(fits, key=lambda fit: fit[0])
    # Unrelated cases' gradients would leave this much when summed.
    squares = [
        block.squared().weighted_sums(problem.errors[:, block.rows] ** 2)
        for block in problem.design.blocks
    ]
    return bool(left <= _UNEXPLAINED_GRADIENT**2 * (np.sum(squares, axis=0).ravel() @ scales))
