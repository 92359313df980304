"""The test of the named concepts: score, effect and significance for each class and layer."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from auditkit import stats
from auditkit.plugin import Estimate, Floats
from auditkit_tcav.comparisons import Comparison, Likeness, compare, likenesses
from auditkit_tcav.examples import Contrast, Part, Pool, gather_pool
from auditkit_tcav.probes import Probe, open_probe
from auditkit_tcav.responses import Responses, choose_classes, respond
from auditkit_tcav.scores import Score, score_contrast
from auditkit_tcav.settings import TcavContext
from auditkit_tcav.vectors import Vector, encode_pool, learn_vectors

_CONCEPTS_COMPARED = 5


@dataclass(frozen=True, eq=False)
class Reading:
    """One concept, for one class, at one layer."""

    concept: str
    score: Score
    effect: Estimate
    """What adding the concept does to the class's probability, in cases of other classes."""
    log_odds_effect: Estimate
    own_effect: Estimate
    """The same in the class's own cases, where the probability has room to fall."""
    counts: bool
    """The concept was learned at this layer, and the layer reaches the decision."""
    prevalence: float
    """The class's share of the test cases, where an even share is 1."""


@dataclass(frozen=True, eq=False)
class Study:
    pool: Pool
    contrasts: dict[str, Contrast]
    probe: Probe
    classes: list[int]
    vectors: dict[str, dict[str, Vector]] = field(default_factory=dict)
    """By concept and layer. A concept with too few examples has none."""
    readings: list[Reading] = field(default_factory=list)
    likenesses: list[Likeness] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    cases: int = 0
    stand_ins: int = 0


def study_concepts(context: TcavContext) -> Study:
    pool, probe = context.shared(gather_pool), context.shared(open_probe)
    classes = choose_classes(context)
    stores, contrasts = encode_pool(context, probe, pool)
    usable = {name: contrast for name, contrast in contrasts.items() if contrast.is_enough}
    with ExitStack() as cleanup:
        for store in stores.values():
            cleanup.callback(store.close)
        if not usable:
            return Study(pool, contrasts, probe, classes)
        grams = {layer: store.gram() for layer, store in stores.items()}
        learnt = {name: learn_vectors(context, stores[name], grams[name], usable) for name in grams}
        vectors = {name: {layer: learnt[layer][name] for layer in grams} for name in usable}
        shifts = {
            (name, layer): vector.gap * vector.direction
            for name in usable
            for layer, vector in vectors[name].items()
        }
        responses = respond(context, probe, stores, shifts, classes, _stand_ins(pool, usable))

    readings, sizes = [], np.bincount(context.test.labels)
    prevalence = sizes / sizes[sizes > 0].mean()
    for name, contrast in usable.items():
        for score in score_contrast(
            context, name, contrast, grams, responses, classes, family=len(usable)
        ):
            vector, common = vectors[name][score.layer], float(prevalence[score.position])
            readings.append(_reading(name, score, vector, responses, classes, common))
    learned = {name: usable[name] for name in _by_effect(readings)}
    leading = dict(list(learned.items())[:_CONCEPTS_COMPARED])
    return Study(
        pool,
        contrasts,
        probe,
        classes,
        vectors,
        readings,
        likenesses({name: usable[name] for name in usable if name in learned}, vectors, grams),
        compare(context, leading, grams, responses, classes, len(usable)),
        cases=int((responses.labels >= 0).sum()),
        stand_ins=int((responses.labels < 0).sum()),
    )


def _stand_ins(pool: Pool, contrasts: Mapping[str, Contrast]) -> Part:
    """Examples without a concept, for test data that holds only one class."""
    located = [pool.locate(int(at)) for at in next(iter(contrasts.values())).outside]
    return Part(located[0][0].inputs, np.array([row for _, row in located]))


def _reading(
    concept: str,
    score: Score,
    vector: Vector,
    responses: Responses,
    classes: list[int],
    prevalence: float,
) -> Reading:
    changes = responses.changes[concept, score.layer][:, :, classes.index(score.position)]
    own, people = responses.labels == score.position, responses.people

    def mean(values: Floats, cases: "np.typing.NDArray[np.bool_]") -> Estimate:
        return stats.mean(values[cases], None if people is None else people[cases])

    return Reading(
        concept,
        score,
        effect=mean(changes[:, 0], ~own),
        log_odds_effect=mean(changes[:, 1], ~own),
        own_effect=mean(changes[:, 0], own),
        counts=vector.learned and bool(responses.agreement[score.layer].any()),
        prevalence=prevalence,
    )


def _by_effect(readings: list[Reading]) -> list[str]:
    ranked = sorted(readings, key=lambda reading: -abs(reading.effect.value))
    return list(dict.fromkeys(reading.concept for reading in ranked if reading.counts))
