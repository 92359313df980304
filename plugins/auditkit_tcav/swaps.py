"""The direct test of a condition on the model's inputs: change those columns, and nothing else."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from auditkit.attribution.scores import Scorer, natural_scorer
from auditkit.attribution.tables import Pool, input_columns, reference
from auditkit.plugin import Dataset, Estimate, Floats, Indices, batches
from auditkit_tcav.conditions import Mask, conditions_of, rows_with
from auditkit_tcav.effects import UNKNOWN, Trial, count_people, mean_change, paired_effect
from auditkit_tcav.responses import log_odds, sample_cases
from auditkit_tcav.settings import TcavContext

_DRAWS = 8
_DRAWS_FOR_ONE_CASE = 200
_CASES_A_SHARD = 500


@dataclass(frozen=True, eq=False)
class Swap:
    concept: str
    columns: list[str]
    source: Dataset
    inside: Indices
    outside: Indices
    """The rows of `source` that lend their values, with the concept and without it."""


def find_swaps(context: TcavContext) -> dict[str, Swap]:
    """The concepts that the model is told outright."""
    inputs, source, swaps = input_columns(context.subject), reference(context.subject), {}
    for name in context.settings.concepts if inputs else ():
        meets, breaks = rows_with(context, name, source)
        named = {condition.column for condition in conditions_of(context, name)}
        coding = _indicators(source.inputs.take(np.arange(len(source))), meets, breaks)
        if coding or named <= set(inputs):
            columns = [column for column in inputs if column in named | coding]
            swaps[name] = Swap(name, columns, source, np.flatnonzero(meets), np.flatnonzero(breaks))
    return swaps


def _indicators(frame: pd.DataFrame, meets: Mask, breaks: Mask) -> set[str]:
    """Columns of 0 and 1 that spell the concept again: a copy, or the rest of a one-hot code."""
    flags = {
        str(name): (column == 1).to_numpy(bool, na_value=False)
        for name, column in frame.items()
        if pd.api.types.is_numeric_dtype(column) and column.isin([0, 1]).all()
    }
    copies = {name for name, on in flags.items() if on[meets].all() and not on[breaks].any()}
    rest, covered = set(), meets.copy()
    for name in sorted(flags, key=lambda name: -flags[name].sum()):
        if flags[name].any() and not (flags[name] & covered).any():
            rest.add(name)
            covered |= flags[name]
    return copies | (rest if covered[breaks].all() else set())


def try_swap(context: TcavContext, swap: Swap, classes: list[int]) -> Trial:
    """Score each case with values from rows that have the concept, and from rows that lack it."""
    test, rng = context.test, context.rng(f"swaps/{swap.concept}")
    rows = np.concatenate(sample_cases(context, classes))
    donors = np.stack(
        [rng.choice(side, (len(rows), _DRAWS)) for side in (swap.inside, swap.outside)], 1
    )
    work = partial(_changes, _scorer(context), swap, test, classes)
    shards = [(rows[at], donors[at]) for at in batches(len(rows), _CASES_A_SHARD)]
    changes = np.concatenate(context.map(work, shards, "Changing the columns"))
    people = None if test.people is None else test.people[rows]
    effects = [
        paired_effect(position, changes[..., at].mean(axis=1), test.labels[rows], people)
        for at, position in enumerate(classes)
    ]
    either_way = _either_way(changes[:, :, 0], people)
    return Trial("swap", effects, len(rows), count_people(people, len(rows)), either_way)


def swap_loss(context: TcavContext, swap: Swap, data: Dataset, row: int) -> Floats:
    """What each class's score loses when one case is given values without the concept."""
    scorer, rng = _scorer(context), context.rng(f"swaps/{swap.concept}")
    rows, donors = np.array([row]), rng.choice(swap.outside, (1, _DRAWS_FOR_ONE_CASE))
    without = _scores(scorer, swap, data, rows, donors)[0].mean(axis=0)
    loss: Floats = scorer(data.inputs.take(rows))[0] - without
    return loss


def _scorer(context: TcavContext) -> Scorer:
    return natural_scorer(context.subject, context.outputs(context.test))


def _scores(scorer: Scorer, swap: Swap, data: Dataset, rows: Indices, donors: Indices) -> Floats:
    """``[*donors.shape, classes]``, where the first axis is that of `rows`."""
    # The whole model is run: a column is not cleared on our reading of its pipeline.
    pool = Pool(data.inputs.take(rows), swap.source.inputs.take(donors.ravel()), encodes_once=False)
    own = np.repeat(pool.cases, donors[0].size)
    keep = np.tile([column not in swap.columns for column in pool.columns], (len(own), 1))
    return pool.scores(scorer, own, pool.background, keep).reshape(*donors.shape, -1)


def _changes(
    scorer: Scorer, swap: Swap, test: Dataset, classes: list[int], shard: tuple[Indices, Indices]
) -> Floats:
    """``[cases, draws, probability and perhaps log-odds, classes]``."""
    scores = _scores(scorer, swap, test, *shard)
    flat = scores.reshape(-1, scores.shape[-1])
    scales = [scorer.predictions(flat)[:, classes]]
    if scorer.log_odds:
        scales.append(log_odds(flat, classes))
    found = np.stack(scales, axis=1).reshape(*scores.shape[:-1], len(scales), len(classes))
    changes: Floats = found[:, 0] - found[:, 1]
    return changes


def _either_way(changes: Floats, people: Indices | None) -> Estimate:
    """Half the draws give a case's direction and the others its size, so their noise adds none."""
    first, second = changes[:, ::2].mean(axis=1), changes[:, 1::2].mean(axis=1)
    by_class = (np.sign(first) * second + np.sign(second) * first) / 2
    return mean_change(by_class[:, by_class.mean(axis=0).argmax()], people) or UNKNOWN
