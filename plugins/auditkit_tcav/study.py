"""The test of the named concepts: a direct trial where there is one, and the concept vectors."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from auditkit import stats
from auditkit.plugin import Estimate, Floats, NotApplicable
from auditkit_tcav.comparisons import Comparison, Likeness, compare, likenesses
from auditkit_tcav.conditions import conditions_of
from auditkit_tcav.effects import Z_95, Effect, Trial, paired_effect
from auditkit_tcav.examples import Contrast, Pool, gather_pool
from auditkit_tcav.gaps import measure_gap
from auditkit_tcav.probes import Probe, open_probe
from auditkit_tcav.responses import Responses, choose_classes, respond
from auditkit_tcav.ridge import held_out
from auditkit_tcav.scores import Score, score_contrast
from auditkit_tcav.settings import TcavContext
from auditkit_tcav.stamps import try_stamp
from auditkit_tcav.swaps import find_swaps, try_swap
from auditkit_tcav.vectors import Vector, encode_pool, is_learned, learn_vectors, plan_move

_CONCEPTS_COMPARED = 5


@dataclass(frozen=True, eq=False)
class Reading:
    """One concept, for one class, at one layer."""

    concept: str
    score: Score
    counts: bool
    """The concept was learned at this layer, and the layer reaches the decision."""
    move: Effect | None
    """Of moving the layer along the vector, for a concept that has no trial."""


@dataclass(frozen=True, eq=False)
class Study:
    pool: Pool
    contrasts: dict[str, Contrast]
    probe: Probe | None
    classes: list[int]
    trials: dict[str, Trial]
    vectors: dict[str, dict[str, Vector]] = field(default_factory=dict)
    """By concept and layer. A concept with too few examples has none."""
    readings: list[Reading] = field(default_factory=list)
    likenesses: list[Likeness] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    cases: int = 0
    stand_ins: int = 0

    def is_learned(self, concept: str) -> bool:
        return any(vector.learned for vector in self.vectors.get(concept, {}).values())

    def readings_of(self, concept: str) -> list[Reading]:
        return [reading for reading in self.readings if reading.concept == concept]


def optional_probe(context: TcavContext) -> Probe | None:
    """A condition can be tried on any model. Sets of examples need layers."""
    try:
        return open_probe(context)
    except NotApplicable:
        if all(isinstance(each, str) for each in context.settings.concepts.values()):
            raise
        return None


def study_concepts(context: TcavContext) -> Study:
    pool, probe = context.shared(gather_pool), context.shared(optional_probe)
    classes, swaps = choose_classes(context), context.shared(find_swaps)
    trials = {
        name: try_swap(context, swaps[name], classes)
        if name in swaps
        else measure_gap(context, name, classes)
        for name in context.settings.concepts
        if conditions_of(context, name)
    }
    if probe is None or not len(pool):
        return Study(pool, pool.contrasts, probe, classes, trials)
    stores, contrasts = encode_pool(context, probe, pool)
    usable = {name: contrast for name, contrast in contrasts.items() if contrast.is_enough}
    with ExitStack() as cleanup:
        for store in stores.values():
            cleanup.callback(store.close)
        if not usable:
            return Study(pool, contrasts, probe, classes, trials)
        grams = {layer: store.gram() for layer, store in stores.items()}
        learnt = {name: learn_vectors(context, stores[name], grams[name], usable) for name in grams}
        vectors = {name: {layer: learnt[layer][name] for layer in grams} for name in usable}
        for name, (mark, stamped) in pool.marks.items():
            if name in usable and _is_all_mark(
                context, replace(usable[name], outside=stamped), grams
            ):
                trial = try_stamp(context, mark, classes)
                trials |= {} if trial is None else {name: trial}
        moves = {
            (name, layer): plan_move(
                context, name, usable[name], vector, stores[layer], grams[layer]
            )
            for name in usable
            if name not in trials
            for layer, vector in vectors[name].items()
        }
        responses = respond(context, probe, stores, moves, classes, pool.random)

    readings = [
        _reading(name, score, vectors[name][score.layer], responses, classes)
        for name, contrast in usable.items()
        for score in score_contrast(
            context, name, contrast, grams, responses, classes, family=len(usable)
        )
    ]
    learned = {name: usable[name] for name in _by_strength(readings)}
    leading = dict(list(learned.items())[:_CONCEPTS_COMPARED])
    return Study(
        pool,
        contrasts,
        probe,
        classes,
        trials,
        vectors,
        readings,
        likenesses({name: usable[name] for name in usable if name in learned}, vectors, grams),
        compare(context, leading, grams, responses, classes, len(usable)),
        cases=int((responses.labels >= 0).sum()),
        stand_ins=int((responses.labels < 0).sum()),
    )


def _is_all_mark(context: TcavContext, contrast: Contrast, grams: Mapping[str, Floats]) -> bool:
    """Once the random examples are stamped, no layer may tell them from the concept's own."""
    return not any(
        is_learned(
            context, held_out(gram, contrast.members, contrast.labels, context.rng("marks"))[0]
        )
        for gram in grams.values()
    )


def _reading(
    concept: str, score: Score, vector: Vector, responses: Responses, classes: list[int]
) -> Reading:
    counts = vector.learned and bool(responses.agreement[score.layer].any())
    if (changes := responses.changes.get((concept, score.layer))) is None:
        return Reading(concept, score, counts, None)
    move, *refits = (
        paired_effect(score.position, each, responses.labels, responses.people)
        for each in np.moveaxis(changes[..., classes.index(score.position)], 1, 0)
    )
    if refits:
        move = Effect(
            move.position,
            _widened(move.in_others, [refit.in_others for refit in refits]),
            _widened(move.in_own, [refit.in_own for refit in refits]),
            move.log_odds and _widened(move.log_odds, [refit.log_odds for refit in refits]),
        )
    return Reading(concept, score, counts, move)


def _widened(estimate: Estimate, refits: list[Estimate | None]) -> Estimate:
    """To cover the choice of examples, as well as that of the cases."""
    value, (low, high) = estimate.value, stats.ends(estimate)
    reach = Z_95 * float(np.std([refit.value for refit in refits if refit], ddof=1))
    below, above = math.hypot(value - low, reach), math.hypot(high - value, reach)
    return Estimate(value=value, low=value - below, high=value + above)


def _by_strength(readings: list[Reading]) -> list[str]:
    ranked = sorted(readings, key=lambda reading: -abs(reading.score.cosine))
    return list(dict.fromkeys(reading.concept for reading in ranked if reading.counts))
