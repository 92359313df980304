"""Concept against concept: which nearly coincide, and which a class leans to (relative TCAV)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from auditkit.plugin import Estimate, Floats
from auditkit_tcav.examples import Contrast
from auditkit_tcav.responses import Responses
from auditkit_tcav.ridge import Ridge, held_out
from auditkit_tcav.scores import Score, score_contrast
from auditkit_tcav.settings import TcavContext
from auditkit_tcav.vectors import Vector

_LEAST_SELF_COSINE = 0.1
_GROUPS = 8


@dataclass(frozen=True)
class Likeness:
    first: str
    second: str
    cosine: float
    standard_error: float


@dataclass(frozen=True, eq=False)
class Comparison:
    first: str
    second: str
    score: Score
    """Along the vector from the second concept to the first."""
    accuracy: Estimate


def likenesses(
    contrasts: Mapping[str, Contrast],
    vectors: Mapping[str, Mapping[str, Vector]],
    grams: Mapping[str, Floats],
) -> list[Likeness]:
    """The cosine between two concepts' vectors, freed of sampling noise.

    In a wide layer two samples of one concept give a cosine far below 1, while shared random
    examples raise that of unrelated ones. So each vector is fitted on two disjoint halves of the
    pool, and the cosine across halves is divided by each concept's cosine with itself.
    """
    names = [name for name, contrast in contrasts.items() if _fills_both_halves(contrast)]
    if len(names) < 2:
        return []
    own = [contrasts[name] for name in names]
    learned = {layer: [vectors[name][layer].learned for name in names] for layer in grams}
    cosines = _cosines(own, learned, grams, None)
    # The jackknife, with one group of the examples left out at a time.
    partial = np.nan_to_num([_cosines(own, learned, grams, group) for group in range(_GROUPS)])
    errors = partial.std(axis=0) * (_GROUPS - 1) ** 0.5
    return [
        Likeness(names[a], names[b], float(cosines[a, b].clip(-1, 1)), float(errors[a, b]))
        for a, b in combinations(range(len(names)), 2)
        if not np.isnan(cosines[a, b])
    ]


def _cosines(
    contrasts: list[Contrast],
    learned: Mapping[str, list[bool]],
    grams: Mapping[str, Floats],
    without: int | None,
) -> Floats:
    """NaN for two concepts that no layer has learned both of."""
    across, within = np.zeros((2, len(contrasts), len(contrasts)))
    for layer, gram in grams.items():
        even, odd = (
            np.array([_half_direction(gram, contrast, half, without) for contrast in contrasts])
            for half in (0, 1)
        )
        cosines = even @ gram @ odd.T
        own = cosines.diagonal() * learned[layer]
        own = np.where(own > _LEAST_SELF_COSINE, own, 0)
        across += (cosines + cosines.T) / 2 * (np.outer(own, own) > 0)
        within += np.sqrt(np.outer(own, own))
    return np.asarray(across / np.where(within, within, np.nan))


def _fills_both_halves(contrast: Contrast) -> bool:
    return all(len(np.unique(side % 2)) == 2 for side in (contrast.inside, contrast.outside))


def _half_direction(gram: Floats, contrast: Contrast, half: int, without: int | None) -> Floats:
    members = contrast.members  # the pool is in random order
    chosen = (members % 2 == half) & (members // 2 % _GROUPS != without)
    return Ridge(gram, members[chosen], contrast.labels[chosen]).direction()


def compare(
    context: TcavContext,
    contrasts: Mapping[str, Contrast],
    grams: Mapping[str, Floats],
    responses: Responses,
    classes: Sequence[int],
    concepts: int,
) -> list[Comparison]:
    """These concepts were picked by their results, so the correction counts every possible pair."""
    comparisons = []
    names = [name for name in context.settings.concepts if name in contrasts]
    for first, second in combinations(names, 2):
        ours, theirs = contrasts[first].inside, contrasts[second].inside
        pair = Contrast(np.setdiff1d(ours, theirs), np.setdiff1d(theirs, ours))
        if not pair.is_enough:
            continue
        name, family = f"{first}/{second}", concepts * (concepts - 1) // 2
        accuracy = {
            layer: held_out(gram, pair.members, pair.labels, context.rng(f"folds/{name}"))[0]
            for layer, gram in grams.items()
        }
        scores = score_contrast(context, name, pair, grams, responses, classes, family)
        comparisons += [Comparison(first, second, score, accuracy[score.layer]) for score in scores]
    return comparisons
