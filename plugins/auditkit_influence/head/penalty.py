"""Settle the penalty and the damping, also for a head that does not record how it was trained."""

from dataclasses import dataclass

import numpy as np

from auditkit.plugin import Objective
from auditkit.wording import number
from auditkit_influence.head.inverses import FactoredInverse
from auditkit_influence.head.problem import Problem

# Shares of the curvature. The first only makes collinear columns solvable.
_TRACE_OF_DAMPING = 1e-9
_DAMPING_UNDER_L1 = 1e-6
_DAMPING_OFF_THE_OPTIMUM = 0.01
_LARGEST_LEVERAGE = 0.3
# Shares of the gradient that chance would give, below which a head counts as at its optimum.
_GRADIENT_WITHOUT_DECAY = 0.01
_UNEXPLAINED_GRADIENT = 0.05


@dataclass(frozen=True)
class Penalty:
    seeks_optimum: bool
    """The model's solver does, or else its gradient shows that training arrived there."""
    damping: float
    """Of the mean loss, beyond the trace that makes the curvature invertible."""
    procedure: dict[str, str]


def settle_penalty(problem: Problem, objective: Objective | None, damping: float | None) -> Penalty:
    """Set the penalty and the damping on the problem."""
    cases, diagonal = problem.design.cases, problem.loss_diagonal
    is_stationary = objective.converges if objective else _infer_l2(problem)
    trace = _DAMPING_UNDER_L1 if problem.l1.any() else _TRACE_OF_DAMPING
    problem.damping = (problem.l2 == 0) * trace * np.where(diagonal > 0, diagonal, 1)
    if damping is None:
        damping = 0.0 if is_stationary else _damping_off_the_optimum(problem) / cases
    problem.damping += damping * cases
    strengths = {"L2": problem.l2.max() / cases, "L1": problem.l1.max() / cases}
    named = ", ".join(f"{kind} {number(value)}" for kind, value in strengths.items() if value)
    source = "read from the model" if objective else "inferred from the weights"
    if objective is None and not is_stationary:
        source = "a best guess from the weights"
    procedure = {
        "Penalty": f"{named or 'None'} on the mean loss, {source}",
        "Class weights": "Read from the model" if objective else "Taken as equal",
        "Damping": number(damping),
    }
    return Penalty(is_stationary, damping, procedure)


def _damping_off_the_optimum(problem: Problem) -> float:
    """Enough that no case holds a direction alone, where one Newton step would not describe it."""
    inverse, p = FactoredInverse(problem), problem.probabilities
    doubt = problem.weights * (p * (1 - p)).sum(axis=0)
    least = _DAMPING_OFF_THE_OPTIMUM * problem.loss_diagonal.mean()
    ladder = max(least, 1e-300) * 2.0 ** np.arange(24)
    # A case's leverage is about its curvature times xᵀH⁻¹x.
    reaches = np.array([(1 / (inverse.eigenvalues + rung)).mean(axis=0) for rung in ladder])
    blocks = problem.design.blocks
    leverages = [(inverse.squared(b).times(reaches) * doubt[b.rows]).max(axis=1) for b in blocks]
    too_low = int((np.max(leverages, axis=0)[:-1] > _LARGEST_LEVERAGE).sum())
    return float(ladder[too_low])


def _infer_l2(problem: Problem) -> bool:
    """Find the weight decay that best balances the loss's gradient. True if it does balance it."""
    [gradient] = problem.loss_gradients(np.ones((1, problem.design.cases)))
    scales = 1 / np.where(problem.loss_diagonal > 0, problem.loss_diagonal, np.inf)
    fits = []
    for decayed in (problem.spread(1, 1), problem.spread(1, 0)):
        weights = decayed * problem.start
        l2 = max(-(gradient @ weights) / max(weights @ weights, 1e-300), 0) * decayed
        fits.append(((gradient + l2 * problem.start) ** 2 @ scales, l2))
    # Unrelated cases' gradients would leave this much when summed.
    squares = [
        block.squared().weighted_sums(problem.errors[:, block.rows] ** 2)
        for block in problem.design.blocks
    ]
    chance = np.sum(squares, axis=0).ravel() @ scales
    if gradient**2 @ scales <= chance * _GRADIENT_WITHOUT_DECAY**2:
        return True
    left, problem.l2 = min(fits, key=lambda fit: fit[0])
    return bool(left <= chance * _UNEXPLAINED_GRADIENT**2)
