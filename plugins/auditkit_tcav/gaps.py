"""A condition on what the model is not given: compare cases of one class with and without it."""

import math

import numpy as np

from auditkit import stats
from auditkit.plugin import Estimate, Floats, Indices
from auditkit_tcav.conditions import Mask, rows_with
from auditkit_tcav.effects import UNKNOWN, Z_95, Effect, Trial, count_people
from auditkit_tcav.responses import log_odds
from auditkit_tcav.settings import LEAST_CASES, TcavContext


def measure_gap(context: TcavContext, concept: str, classes: list[int]) -> Trial:
    test, outputs = context.test, context.outputs(context.test)
    meets, breaks = rows_with(context, concept, test)
    odds = None if outputs.logits is None else log_odds(outputs.logits, classes)

    def gap(values: Floats, strata: Indices, cases: Mask, is_share: bool = True) -> Estimate | None:
        return _gap(values, strata, meets & cases, breaks & cases, test.people, is_share)

    effects, overall, known = [], [], meets | breaks
    for at, position in enumerate(classes):
        own, shares = test.labels == position, outputs.probabilities[:, position]
        in_others, in_own = (gap(shares, test.labels, cases) or UNKNOWN for cases in (~own, own))
        in_odds = None if odds is None else gap(odds[:, at], test.labels, ~own, is_share=False)
        effects.append(Effect(position, in_others, in_own, in_odds))
        overall.append(gap(shares, np.zeros_like(test.labels), known) or UNKNOWN)
    cases, people = int(known.sum()), None if test.people is None else test.people[known]
    return Trial("gap", effects, cases, count_people(people, cases), overall=overall)


def _gap(
    values: Floats,
    strata: Indices,
    inside: Mask,
    outside: Mask,
    people: Indices | None,
    is_share: bool,
) -> Estimate | None:
    """The difference in means within strata, with Cochran-Mantel-Haenszel weights."""
    counts = [np.bincount(strata[side], minlength=strata.max() + 1) for side in (inside, outside)]
    weights = counts[0] * counts[1] / np.maximum(counts[0] + counts[1], 1)
    if min(count[weights > 0].sum() for count in counts) < LEAST_CASES:
        return None
    means = []
    for side, count in zip((inside, outside), counts, strict=True):
        each = side * (weights / weights.sum() / np.maximum(count, 1))[strata]
        mean, size = float(each @ values), 1 / stats.variance(each, people)
        if size < 2:
            return None
        centres = np.bincount(strata, values * side) / np.maximum(count, 1)
        # A stratum's own mean takes up one of its cases.
        inflation = np.sqrt(count / np.maximum(count - 1, 1))
        spread = stats.variance(each * (values - centres[strata]) * inflation[strata], people)
        if is_share:  # a few errors drive the mean, and a small side may hold none by chance
            means.append(stats.bounded(min(mean, 1), spread, size))
        else:
            reach = Z_95 * math.sqrt(spread)
            means.append(Estimate(value=mean, low=mean - reach, high=mean + reach))
    (first, (first_low, first_high)), (second, (second_low, second_high)) = (
        (mean.value, stats.ends(mean)) for mean in means
    )
    # Newcombe's square-and-add joins the two sides' intervals.
    return Estimate(
        value=first - second,
        low=first - second - math.hypot(first - first_low, second_high - second),
        high=first - second + math.hypot(first_high - first, second - second_low),
    )
