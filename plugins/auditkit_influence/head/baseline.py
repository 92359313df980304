"""Measure how far a head is from its optimum, and choose the fit that refits are compared with."""

from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import special

from auditkit.plugin import Floats, Metric, Result
from auditkit.wording import number
from auditkit_influence.head import refit
from auditkit_influence.head.optimum import Optimum
from auditkit_influence.head.penalty import Penalty
from auditkit_influence.head.problem import Problem
from auditkit_influence.solvers import Operator

_LARGEST_GAP = 0.03


@dataclass(frozen=True, eq=False)
class Baseline:
    """Near the optimum, it is the optimum. Otherwise it is the model as it stands.

    Refits then hold the gradient that its training left constant, which makes it the optimum.
    """

    change: Floats
    """The change in the weights that leads to it."""
    optimum: Optimum | None
    """None where training does not seek one."""
    is_exact: bool
    """Whether a refit gives what training the head afresh would."""
    scope: Result


def find_baseline(
    problem: Problem, penalty: Penalty, inverse: Operator, self_influence: float, is_recorded: bool
) -> Baseline:
    """`is_recorded`: the model told its objective."""
    unmoved = np.zeros_like(problem.start)
    slope = refit.slope(problem, unmoved)
    step, optimum, scope = -inverse(slope[None])[0], None, Result()
    if penalty.seeks_optimum:
        step, gap = _optimum(problem, penalty, inverse)
    unfitted = float(-slope @ step / max(self_influence, 1e-300))
    if penalty.seeks_optimum:
        # The total self-influence estimates the effective number of parameters. The biases do not
        # count, since a stratified split balances them on unseen data too.
        freedom = min(self_influence, problem.active.sum()) - problem.free_logits
        optimum = Optimum(unfitted, freedom, gap, _LARGEST_GAP)
        differs = (
            f"An exact fit to the training data differs from the model by {number(gap, 2)} in "
            f"probability on average (at most {_LARGEST_GAP} is allowed)."
        )
        label = "Distance from an exact fit, in probability"
        scope = Result(
            metrics={"optimum_gap": Metric(value=gap, label=label)},
            checks=[optimum.check("fitted_to_this_data", differs)] if is_recorded else [],
        )
    scope += Result(metrics={"unfitted_share": Metric(value=unfitted)})
    is_near = optimum is not None and optimum.is_near
    if is_near and not penalty.damping:
        scope += Result(procedure={"Refits": "Exact fits with and without the cases are compared"})
        return Baseline(step, optimum, True, scope)
    cause = "Damping was asked for" if is_near else "The model is not an exact fit to this data"
    scope += Result(
        procedure={
            "Refits": "From the model as it stands, with its remaining gradient held constant"
        },
        limits=[
            f"{cause}. So scores and refits show how the model would respond from where it "
            "stands, and not what training it afresh would give."
        ],
    )
    return Baseline(unmoved, optimum, False, scope)


def _optimum(problem: Problem, penalty: Penalty, inverse: Operator) -> tuple[Floats, float]:
    """The change that leads to it, and the mean change in probability. Damping would hide that."""
    free, unmoved = copy(problem), np.zeros_like(problem.start)
    free.damping = problem.damping - penalty.damping * problem.design.cases
    everyone = np.ones((1, problem.design.cases), dtype=bool)
    optimum, _ = refit.minimise(free, everyone, unmoved, unmoved, inverse)
    moves = np.hstack([block.times(problem.shaped(optimum)[0]) for block in problem.design.blocks])
    exact = special.softmax(problem.logits + problem.basis @ moves, axis=0)
    return optimum[0], float(np.abs(exact - problem.probabilities).sum(axis=0).mean() / 2)
