"""Test each group of a grouping against everyone else."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import special

from auditkit import stats
from auditkit.grouping import LEAST_PEOPLE_SHOWN
from auditkit.plugin import Floats, Indices
from auditkit_subgroups.measures import Measure

# A group is not tested where even its most extreme result would be as likely as this (Tarone).
_MOST_LIKELY_EXTREME = 0.01
# The first sees many people who are somewhat off, and the second a few who are far off.
_HIGH_QUANTILES = (0.75, 0.95)


@dataclass(frozen=True, eq=False)
class Contrast:
    """One number for each group in each field."""

    own: Floats
    rest: Floats
    p_values: Floats
    """NaN where the group cannot be tested."""
    sure_excess: Floats
    """How far it surely lies beyond everyone else, allowing for the number of groups."""
    standard_errors: Floats


def contrast(
    measure: Measure, codes: Indices, sizes: Indices, is_small: stats.Flags, best: int | None = None
) -> Contrast:
    """Rates get Fisher's test, as mid-p unless the group is small; other means a z-test.

    `sizes` are the people counted in each group. A rate may be set against the `best` group in
    place of everyone else.
    """
    every, groups, counted = codes, len(sizes), measure.counted
    codes, values = codes[counted], measure.values[counted].astype(float)
    people = None if measure.people is None else measure.people[counted]
    inside, sums = np.bincount(codes, minlength=groups), np.bincount(codes, values, groups)
    counts = np.array([sums, inside, values.sum() - sums, len(codes) - inside])
    tested = (sizes > 0) & (sizes.sum() - sizes >= LEAST_PEOPLE_SHOWN)
    if not tested.any():
        return Contrast(*np.full((5, groups), np.nan))
    residuals = values - values.mean()
    alone = _gap_variance(residuals, codes, None, groups)
    together = alone if people is None else _gap_variance(residuals, codes, people, groups)
    inflation = np.maximum(together / np.maximum(alone, 1e-300), 1)
    if best is not None:
        counts[2:], inflation = counts[:2, [best]], np.maximum(inflation, inflation[best])
        tested[best] = False
    own, rest = counts[::2] / np.maximum(counts[1::2], 1)
    tail = stats.TAIL / groups
    if measure.is_rate:
        tables = np.rint(counts / inflation).astype(int)
        p_values = _test_rates(tables, tested, is_small, measure.is_two_sided)
        hits, size = tables[:2]
        lowest = np.nan_to_num(special.betaincinv(hits, size - hits + 1, tail))
        centres = (tables[::2] + 2) / (tables[1::2] + 4)
        errors = np.sqrt((centres * (1 - centres) / (tables[1::2] + 4)).sum(axis=0))
        return Contrast(own, rest, p_values, lowest - rest, errors)

    pooled = residuals.var() * (1 / np.maximum(counts[1::2], 1)).sum(axis=0)
    errors = np.sqrt(np.maximum(pooled * inflation, together).clip(min=1e-300))
    p_values = 2 * special.ndtr(-np.abs(own - rest) / errors)
    p_values[is_small | ~tested] = np.nan
    if measure.spread is not None and is_small.any():
        # A few amounts are far from normal. Whether each is among the highest can be counted.
        amounts = measure.values.astype(float)
        sides = [amounts, -amounts] if measure.is_two_sided else [amounts]
        tails = [
            replace(measure, name="high", values=side > edge)
            for side in sides
            for edge in np.quantile(side, _HIGH_QUANTILES)
        ]
        exact = np.fmin.reduce([contrast(high, every, sizes, is_small).p_values for high in tails])
        p_values[is_small] = len(tails) * exact[is_small]
    excess = np.abs(own - rest) if measure.is_two_sided else own - rest
    return Contrast(own, rest, p_values, excess + special.ndtri(tail) * errors, errors)


def _test_rates(
    tables: Indices, tested: stats.Flags, is_small: stats.Flags, is_two_sided: bool
) -> Floats:
    rate = tables[::2].sum(axis=0) / np.maximum(tables[1::2].sum(axis=0), 1)
    extreme = (np.minimum(rate, 1 - rate) if is_two_sided else rate) ** tables[1]
    p_values = np.full(len(tested), np.nan)
    for at in np.flatnonzero(tested & (~is_small | (extreme < _MOST_LIKELY_EXTREME))):
        more, same = fisher_chances(*tables[:, at].tolist())
        beyond = min(more, max(1 - more - same, 0)) if is_two_sided else more
        p_values[at] = (beyond + same / (1 if is_small[at] else 2)) * (1 + is_two_sided)
    return p_values


@lru_cache(maxsize=1024)
def fisher_chances(hits: int, size: int, other_hits: int, other_size: int) -> tuple[float, float]:
    """The chance of more hits, and that of as many. SciPy's takes 0.3 s to import."""
    total = hits + other_hits
    possible = np.arange(max(total - other_size, 0), min(total, size) + 1)
    cells = [possible, size - possible, total - possible, other_size - total + possible]
    chances = special.softmax(-special.gammaln(np.add(cells, 1)).sum(axis=0))
    return float(chances @ (possible > hits)), float(chances @ (possible == hits))


def _gap_variance(residuals: Floats, codes: Indices, people: Indices | None, groups: int) -> Floats:
    """Of each group's mean less everyone else's, with residuals summed by person."""
    in_group, in_all = residuals, residuals
    if people is not None:
        pair = pd.factorize(people.astype(np.int64) * groups + codes)[0]
        in_group = np.bincount(pair, residuals)[pair].astype(float)
        in_all = np.bincount(people, residuals)[people].astype(float)
    inside = np.bincount(codes, minlength=groups)
    against = 1 / np.maximum(len(codes) - inside, 1)
    both = 1 / np.maximum(inside, 1) + against
    spread: Floats = (
        both**2 * np.bincount(codes, residuals * in_group, groups)
        - 2 * both * against * np.bincount(codes, residuals * in_all, groups)
        + against**2 * (residuals @ in_all)
    )
    return spread
