"""How the model responds to each concept vector on the test cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from auditkit import wording
from auditkit.plugin import Floats, Indices, InputError, Inputs, NotApplicable, batches, suggestion
from auditkit_tcav.examples import Part
from auditkit_tcav.probes import Probe
from auditkit_tcav.settings import LEAST_CASES, TcavContext
from auditkit_tcav.store import Store, in_waves
from auditkit_tcav.vectors import Move

Key = tuple[str, str]
"""A concept and a layer."""

_CASES_IN_ALL = {"image": 200, "text": 400, "table": 2000}
_CASES_A_CLASS_AT_LEAST = 10


@dataclass(frozen=True, eq=False)
class Responses:
    labels: Indices
    """Each case's class; −1 for a random example that stands in for cases of other classes."""
    people: Indices | None
    projections: dict[str, Floats]
    """``[cases, pool]``: the unit gradient of a case's own class times each example."""
    agreement: dict[str, Floats]
    """For each tested class, the length of its mean unit gradient: 1 where all are the same."""
    changes: dict[Key, Floats]
    """``[cases, fits, 2, tested classes]``: what a move does to probability and log-odds."""


@dataclass(frozen=True, eq=False)
class _Shard:
    inputs: Inputs
    rows: Indices
    labels: Indices | None
    """Set where gradients are wanted."""


def choose_classes(context: TcavContext) -> list[int]:
    names, asked = context.subject.task.classes, context.settings.classes
    counts = np.bincount(context.test.labels, minlength=len(names))
    if asked is None:
        if counts.max() < LEAST_CASES:
            raise NotApplicable(f"It needs at least {LEAST_CASES} test cases of one class.")
        return [int(position) for position in np.flatnonzero(counts >= LEAST_CASES)]
    for name in map(str, asked):
        if name not in names:
            raise InputError(f"methods.tcav.classes: no class {name!r}; {suggestion(name, names)}")
        if (count := int(counts[names.index(name)])) < LEAST_CASES:
            raise InputError(
                f"methods.tcav.classes: {name!r} has {wording.count(count, 'test case')}, "
                f"and needs {LEAST_CASES}"
            )
    return sorted({names.index(str(name)) for name in asked})


def sample_classes(
    labels: Indices, classes: Sequence[int], most: int, rng: np.random.Generator
) -> list[Indices]:
    """Up to `most` cases of each class, and last as many from all other classes together."""
    order = rng.permutation(len(labels))
    groups = [labels[order] == position for position in classes]
    return [order[group][:most] for group in [*groups, ~np.isin(labels[order], classes)]]


def sample_cases(context: TcavContext, classes: Sequence[int], in_all: int = 0) -> list[Indices]:
    """`sample_classes` on the test cases, with an even share for each."""
    even_share = (in_all or _CASES_IN_ALL[context.subject.kind]) // max(len(classes), 2)
    most = context.settings.cases or max(even_share, _CASES_A_CLASS_AT_LEAST)
    return sample_classes(context.test.labels, classes, most, context.rng("cases"))


def log_odds(logits: Floats, classes: Sequence[int]) -> Floats:
    """Each of these classes against all the others, exact where a probability rounds to 1."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    terms, top = np.exp(shifted), (np.arange(len(logits)), logits.argmax(axis=1))
    rest = np.log(np.maximum(terms.sum(axis=1, keepdims=True) - terms, 1))
    others = shifted.copy()
    others[top] = -np.inf
    rest[top] = special.logsumexp(others, axis=1)
    odds: Floats = (shifted - rest)[:, list(classes)]
    return odds


def change(before: Floats, after: Floats, classes: Sequence[int]) -> Floats:
    """``[cases, 2, classes]`` from two sets of logits: in probability, and in log-odds."""
    old, new = log_odds(before, classes), log_odds(after, classes)
    return np.stack([special.expit(new) - special.expit(old), new - old], axis=1)


def respond(
    context: TcavContext,
    probe: Probe,
    stores: Mapping[str, Store],
    moves: Mapping[Key, Move],
    classes: Sequence[int],
    stand_ins: Part | None,
) -> Responses:
    test = context.test
    *tested, others = sample_cases(context, classes)
    rows = np.concatenate(tested)
    labels, people = test.labels[np.concatenate([rows, others])], None
    if test.people is not None:
        people = test.people[np.concatenate([rows, others])]
    size = probe.batch_size
    shards = [_Shard(test.inputs, part, test.labels[part]) for part in batches(rows, size)]
    shards += [_Shard(test.inputs, part, None) for part in batches(others, size) if moves]
    if not moves:
        labels, people = labels[: len(rows)], None if people is None else people[: len(rows)]
    elif stand_ins is not None and len(classes) == 1 and len(others) < LEAST_CASES:
        extra = stand_ins.rows[: context.settings.cases or _CASES_IN_ALL[context.subject.kind] // 2]
        shards += [_Shard(stand_ins.inputs, part, None) for part in batches(extra, size)]
        labels = np.concatenate([labels, np.full(len(extra), -1)])
        if people is not None:
            people = np.concatenate([people, people.max() + 1 + np.arange(len(extra))])

    projections: dict[str, list[Floats]] = {layer: [] for layer in stores}
    agreements = {layer: _Agreement() for layer in stores}
    changes: dict[Key, list[Floats]] = {key: [] for key in moves}
    shard_bytes = 4 * size * sum(len(store.origin) for store in stores.values())
    work, done = partial(_trace, probe, moves, classes), 0
    for wave in in_waves(context, work, shards, shard_bytes, "Following the concepts"):
        for key in moves:
            changes[key] += [moved[key] for _, moved in wave]
        if not (traced := [gradients for gradients, _ in wave if gradients]):
            continue
        for layer, store in stores.items():
            units = np.concatenate([gradients[layer] for gradients in traced])
            projections[layer].append(store.project(units))
            agreements[layer].add(units, labels[done : done + len(units)])
        done += len(units)
    return Responses(
        labels,
        people,
        {layer: np.concatenate(parts) for layer, parts in projections.items()},
        {layer: agreement.lengths() for layer, agreement in agreements.items()},
        {key: np.concatenate(parts) for key, parts in changes.items()},
    )


def _trace(
    probe: Probe,
    moves: Mapping[Key, Move],
    classes: Sequence[int],
    shard: _Shard,
) -> tuple[dict[str, Floats], dict[Key, Floats]]:
    trace = probe.trace(shard.inputs.take(shard.rows), shard.labels)
    units = {}
    for layer, gradients in trace.gradients.items():
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
        units[layer] = (gradients / np.where(lengths, lengths, 1)).astype(np.float32, copy=False)
    moved: dict[Key, Floats] = {}
    for (concept, layer), move in moves.items():
        # A case that shows the concept loses it. A second dose overstates the effect.
        signs = 1.0 - 2 * move.vector.is_in(trace.activations(layer))
        fits = [change(trace.logits, trace.moved(layer, s, signs), classes) for s in move.shifts]
        moved[concept, layer] = signs[:, None, None, None] * np.stack(fits, axis=1)
    return units, moved


class _Agreement:
    """The length of each class's mean unit gradient, from cases that arrive class by class."""

    def __init__(self) -> None:
        self._label, self._count = -1, 0
        self._sum: Floats = np.zeros(0)
        self._lengths: dict[int, float] = {}

    def add(self, units: Floats, labels: Indices) -> None:
        for label in np.unique(labels):
            own = units[labels == label]
            if label != self._label:
                self._label, self._count, self._sum = int(label), 0, np.zeros(units.shape[1])
            self._sum += own.sum(axis=0, dtype=np.float64)
            self._count += len(own)
            self._lengths[self._label] = float(np.linalg.norm(self._sum)) / self._count

    def lengths(self) -> Floats:
        return np.array(list(self._lengths.values()))
