"""Leave out the cases whose score is wild, as a cell of 1e300 makes a linear model's.

Attributions are means over cases and over a background, so one such case would be all they show.
"""

from typing import Any

import numpy as np

from auditkit import wording
from auditkit.attribution.scores import GREATEST_SCORE, natural_scorer
from auditkit.attribution.tables import sample_rows
from auditkit.engine.context import Context
from auditkit.errors import NotApplicable
from auditkit.subject.arrays import Floats, Indices
from auditkit.subject.data import Dataset

_TIMES_THE_USUAL_DEVIATION = 1e4
_TIMES_THE_MEAN_TO_FAVOUR = 2


def ordinary_rows(
    context: Context[Any], data: Dataset, most: int, rng: np.random.Generator
) -> Indices:
    """`sample_rows`, among the cases that are not wild."""
    rows = np.delete(np.arange(len(data)), _wild_rows(context, data))
    if not len(rows):
        raise NotApplicable(f"The model's score is extreme for every {data.split} case.")
    return rows[sample_rows(len(rows), most, rng)]


def weighted_rows(
    context: Context[Any], data: Dataset, most: int, rng: np.random.Generator
) -> tuple[Indices, Floats]:
    """Ordinary rows, and weights under which a mean over them estimates the mean over all.

    A few far scores can hold much of a column's effect, and a small sample would have them by luck.
    So they are drawn more often and weigh less. The draws step evenly from near scores to far.
    """
    if len(rows := ordinary_rows(context, data, len(data), rng)) <= most:
        return rows, np.ones(len(rows))
    deviations = _deviations(_scores(context, data)[rows])
    order = np.argsort(deviations, kind="stable")
    sizes = np.maximum(deviations[order] / (deviations.mean() or 1), _TIMES_THE_MEAN_TO_FAVOUR)
    reached = sizes.cumsum()
    steps = (np.arange(most) + rng.random()) / most * reached[-1]
    drawn, counts = np.unique(np.searchsorted(reached[:-1], steps), return_counts=True)
    return rows[order[drawn]], counts * sizes.mean() / sizes[drawn] * len(drawn) / most


def left_out(context: Context[Any]) -> list[str]:
    """A sentence for the limits, if there are wild cases."""
    count = sum(len(_wild_rows(context, data)) for data in context.subject.splits.values())
    sentence = (
        f"{wording.count(count, 'case was', 'cases were')} left out for a score far beyond all "
        "others, which usually means a wrongly recorded value."
    )
    return [sentence] if count else []


def _wild_rows(context: Context[Any], data: Dataset) -> Indices:
    def find() -> Indices:
        scores = _scores(context, data)
        deviations = _deviations(scores)
        is_far = deviations > _TIMES_THE_USUAL_DEVIATION * (1 + np.median(deviations))
        return np.flatnonzero(is_far | (np.abs(scores) == GREATEST_SCORE).any(axis=1))

    return context.once(("wild rows", data.split), find)


def _scores(context: Context[Any], data: Dataset) -> Floats:
    outputs = context.outputs(data)
    scores = natural_scorer(context.subject, outputs).read(outputs)
    return scores.clip(-GREATEST_SCORE, GREATEST_SCORE)


def _deviations(scores: Floats) -> Floats:
    deviations: Floats = np.abs(scores - np.median(scores, axis=0)).max(axis=1)
    return deviations
