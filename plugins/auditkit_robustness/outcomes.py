"""How many of the model's answers one change moved, and how surely."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from auditkit import stats
from auditkit.plugin import Context, Estimate, Floats, Indices, Metric
from auditkit_robustness.change import Change
from auditkit_robustness.terms import FAR
from auditkit_robustness.trials import Trials

_CASES_NAMED = 10


@dataclass(frozen=True)
class Share:
    metric: Metric
    surely_above: float
    """The lower end of its interval, corrected for the number of changes."""

    def exceeds(self, limit: float) -> bool:
        return self.metric.value >= limit and self.surely_above >= limit / 2


@dataclass(frozen=True, eq=False)
class Outcome:
    change: Change
    flips: Share
    hardest_hit: tuple[int, Share] | None
    """With two classes: the decision that surely lost the larger share of its cases."""
    quality: Estimate | None
    surest: Indices
    """The test rows that flipped with the most confidence, or shifted the farthest."""


def measure_outcome(context: Context[Any], trials: Trials, change: Change) -> Outcome:
    subject, rows = context.subject, trials.rows
    before, people = answers(context, rows), _people(context, rows)
    after, stronger = (
        each.get(change.name, before) for each in (trials.decisions, trials.stronger)
    )
    if subject.is_regression:
        far = FAR * subject.regression.spread
        severity, farther = (
            np.nan_to_num(np.abs(each - before), nan=np.inf) for each in (after, stronger)
        )
        flipped, at_most = severity > far, farther > far * (1 - _error_of_spread(context))
    else:
        severity = subject.task.confidence(context.outputs(context.test).probabilities[rows])
        flipped, at_most = before != after, before != stronger

    def share(among: stats.Flags) -> Share:
        hits, own = flipped[among], None if people is None else people[among]
        estimate = stats.share(hits, own)
        low, high = stats.ends(estimate)
        of_cases = (high - low) / (2 * special.ndtri(1 - stats.TAIL))
        error = math.hypot(of_cases, at_most[among].mean() - estimate.value)
        surely = stats.share(hits, own, stats.TAIL / max(len(trials.decisions), 1))
        return Share(Metric(**estimate.model_dump(), standard_error=error), surely.low or 0)

    hardest_hit = None
    if len(subject.classes) == 2:
        sides = [(label, share(before == label)) for label in np.unique(before).tolist()]
        hardest_hit = max(sides, key=lambda side: side[1].surely_above)
    surest = np.sort(rows[flipped][np.argsort(-severity[flipped], stable=True)[:_CASES_NAMED]])
    everyone = np.ones(len(rows), bool)
    return Outcome(change, share(everyone), hardest_hit, quality(context, after, rows), surest)


def answers(context: Context[Any], rows: Indices) -> NDArray[Any]:
    read = context.amounts if context.subject.is_regression else context.decisions
    return read(context.test)[rows]


def quality(context: Context[Any], given: NDArray[Any], rows: Indices) -> Estimate | None:
    """Accuracy, or the mean absolute error, which has no value if an answer is lacking."""
    recorded, people = context.test.labels[rows], _people(context, rows)
    if not context.subject.is_regression:
        return stats.share(given == recorded, people)
    return None if np.isnan(given).any() else stats.mean_size(np.abs(given - recorded), people)


def _people(context: Context[Any], rows: Indices) -> Indices | None:
    return None if context.test.people is None else context.test.people[rows]


def _error_of_spread(context: Context[Any]) -> float:
    """The relative standard error of the amounts' standard deviation, which defines a shift."""
    amounts: Floats = context.test.labels
    squares = np.square((amounts - amounts.mean()) / context.subject.regression.spread)
    return min(stats.standard_error(squares - squares.mean(), context.test.people)[0] / 2, 1.0)
