"""Measure how far a head is from its optimum, and choose the fit that refits are compared with."""

from copy import copy

import numpy as np
from scipy import special

from auditkit.plugin import Check, Floats, Metric
from auditkit.wording import number
from auditkit_influence.estimator import Scope
from auditkit_influence.head import refit
from auditkit_influence.head.penalty import Penalty
from auditkit_influence.head.problem import Problem
from auditkit_influence.solvers import Operator

_LARGEST_GAP = 0.03
_LARGEST_UNFITTED_SHARE = 0.7


def find_baseline(
    problem: Problem,
    penalty: Penalty,
    inverse: Operator,
    self_influence: float,
    is_recorded: bool,
    scope: Scope,
) -> Floats:
    """The change in the weights that leads to it. `is_recorded`: the model told its objective.

    Near the optimum, it is the optimum. Otherwise it is the model as it stands, and refits hold
    the gradient that its training left constant, which makes the model the optimum.
    """
    unmoved = np.zeros_like(problem.start)
    slope = refit.slope(problem, unmoved)
    step = -inverse(slope[None])[0]
    if penalty.seeks_optimum:
        step, gap = _optimum(problem, penalty, inverse)
        scope.metrics["optimum_gap"] = Metric(
            value=gap, label="Distance from an exact fit, in probability"
        )
    # With much data the gap is small even for cases that the model never saw. But then the
    # gradient g is a sum of unrelated terms, and gᵀH⁻¹g is at least their total self-influence.
    unfitted = float(-slope @ step / max(self_influence, 1e-300))
    scope.metrics["unfitted_share"] = Metric(value=unfitted)
    is_near = penalty.seeks_optimum and gap <= _LARGEST_GAP and unfitted <= _LARGEST_UNFITTED_SHARE
    if is_recorded and penalty.seeks_optimum:
        scope.checks.append(_check(is_near, gap, unfitted))
    elif not is_near:
        scope.limits.append(
            "We assume that the model was trained on this data, and cannot confirm it."
        )
    if is_near and not penalty.damping:
        scope.procedure["Refits"] = "Exact fits with and without the cases are compared"
        return step  # type: ignore[no-any-return]
    scope.procedure["Refits"] = (
        "From the model as it stands, with its remaining gradient held constant"
    )
    cause = "Damping was asked for" if is_near else "The model is not an exact fit to this data"
    scope.limits.append(
        f"{cause}. So scores and refits show how the model would respond from where it stands, "
        "and not what training it afresh would give."
    )
    return unmoved


def _optimum(problem: Problem, penalty: Penalty, inverse: Operator) -> tuple[Floats, float]:
    """The change that leads to it, and the mean change in probability. Damping would hide that."""
    free, unmoved = copy(problem), np.zeros_like(problem.start)
    free.damping = problem.damping - penalty.damping * problem.design.cases
    everyone = np.ones((1, problem.design.cases), dtype=bool)
    optimum, _ = refit.minimise(free, everyone, unmoved, unmoved, inverse)
    moves = np.hstack([block.times(problem.shaped(optimum)[0]) for block in problem.design.blocks])
    exact = special.softmax(problem.logits + problem.basis @ moves, axis=0)
    return optimum[0], float(np.abs(exact - problem.probabilities).sum(axis=0).mean() / 2)


def _check(passed: bool, gap: float, unfitted: float) -> Check:
    message = (
        f"An exact fit to the training data differs from the model by {number(gap, 2)} in "
        f"probability on average (at most {_LARGEST_GAP} is allowed). What is left to learn from "
        f"this data scores {number(unfitted, 2)}, where unseen data scores about 1 or more "
        f"(at most {_LARGEST_UNFITTED_SHARE})."
    )
    if not passed:
        message += " The model was trained on other data or with case weights, or it stopped early."
    return Check(
        name="fitted_to_this_data", passed=passed, message=message, value=gap, limit=_LARGEST_GAP
    )
