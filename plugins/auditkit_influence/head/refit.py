"""Really refit the head: many subsets of the training data at once, by L-BFGS.

Each fit runs until the true gradient of its own objective vanishes. The approximate inverse
Hessian only speeds that up, so a wrong one cannot make a wrong estimate look right.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from auditkit.plugin import Floats
from auditkit_influence.head.problem import Kept, Problem
from auditkit_influence.solvers import Operator, dots, ratio

HISTORY = 8
_MOST_STEPS = 300
_MOST_BACKTRACKS = 20
_GRADIENT_REDUCTION = 1e-3
_ROUNDING = 1e-13


def steepest(problem: Problem, changes: Floats, gradients: Floats) -> Floats:
    """The smallest subgradient, once the L1 term is added to the smooth part's gradient."""
    if not problem.l1.any():
        return gradients
    signs = np.sign(problem.start + changes)
    at_zero = gradients - np.clip(gradients, -problem.l1, problem.l1)
    return np.where(signs == 0, at_zero, gradients + problem.l1 * signs)


def slope(problem: Problem, change: Floats) -> Floats:
    """`steepest`, over all cases."""
    _, gradients = problem.evaluate(change[None], np.ones((1, problem.design.cases), dtype=bool))
    return steepest(problem, change[None], gradients)[0]  # type: ignore[no-any-return]


def minimise(
    problem: Problem, kept: Kept, start: Floats, tilt: Floats, inverse: Operator
) -> tuple[Floats, NDArray[np.bool_]]:
    """Minimise the objective less ``tilt·change``. Gives the changes, and which fits converged."""

    def evaluate(changes: Floats, cases: Kept) -> tuple[Floats, Floats]:
        values, gradients = problem.evaluate(changes, cases)
        values += np.abs(problem.start + changes) @ problem.l1
        return values - changes @ tilt, gradients - tilt

    results, converged = np.tile(start, (len(kept), 1)), np.zeros(len(kept), dtype=bool)
    live, changes = np.arange(len(kept)), results.copy()
    values, gradients = evaluate(changes, kept)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=HISTORY)
    goal, stuck = None, np.zeros(len(kept), dtype=bool)
    for _ in range(_MOST_STEPS):
        slopes = steepest(problem, changes, gradients)
        directions = _descent(problem, changes, slopes, history, inverse)
        decrease = -dots(slopes, directions)[:, 0]
        if goal is None:
            goal = np.maximum(_GRADIENT_REDUCTION**2 * decrease, 1e-18)
        converged[live] = decrease <= goal[live]
        if not (going := ~converged[live] & ~stuck).all():
            live, changes, values = live[going], changes[going], values[going]
            gradients, slopes, directions = gradients[going], slopes[going], directions[going]
            history = deque(((s[going], y[going]) for s, y in history), maxlen=HISTORY)
        if not len(live):
            break
        before = changes.copy(), gradients.copy()
        stuck = np.ones(len(live), dtype=bool)
        for backtrack in range(_MOST_BACKTRACKS):
            at = np.flatnonzero(stuck)
            trial = _step(problem, changes[at], directions[at] / 3**backtrack)
            new_values, new_gradients = evaluate(trial, kept[live[at]])
            promised = np.minimum(dots(slopes[at], trial - changes[at])[:, 0], 0)
            slack = _ROUNDING * (np.abs(values[at]) + kept.shape[1])
            better = new_values <= values[at] + 1e-4 * promised + slack
            at = at[better]
            changes[at], values[at], gradients[at] = (
                trial[better],
                new_values[better],
                new_gradients[better],
            )
            stuck[at] = False
            if not stuck.any():
                break
        history.append((changes - before[0], gradients - before[1]))
        results[live] = changes
    return results, converged


def _descent(
    problem: Problem,
    changes: Floats,
    slopes: Floats,
    history: "deque[tuple[Floats, Floats]]",
    inverse: Operator,
) -> Floats:
    """The two-loop recursion, among the weights that an L1 penalty does not hold at zero."""
    pairs, movable = list(history), None
    at_zero = (problem.l1 > 0) & (problem.start + changes == 0)
    if at_zero.any():
        movable = ~at_zero | (slopes != 0)
        pairs = [(s * movable, y * movable) for s, y in pairs]
    directions, amounts = -slopes, []
    for s, y in reversed(pairs):
        curvature = dots(s, y)
        amounts.append((ratio(dots(s, directions), curvature), curvature))
        directions -= amounts[-1][0] * y
    directions = inverse(directions)
    for (s, y), (amount, curvature) in zip(pairs, reversed(amounts), strict=True):
        directions += (amount - ratio(dots(y, directions), curvature)) * s
    if movable is not None:
        directions[at_zero & (directions * slopes >= 0)] = 0
    return directions


def _step(problem: Problem, changes: Floats, steps: Floats) -> Floats:
    """A weight under an L1 penalty stops at zero rather than cross it."""
    moved = changes + steps
    crosses = (problem.l1 > 0) & ((problem.start + changes) * (problem.start + moved) < 0)
    return np.where(crosses, -problem.start, moved)
