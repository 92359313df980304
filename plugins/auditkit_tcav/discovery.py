"""Concepts that nobody named: found in some pictures, then confirmed and measured in others."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from auditkit import stats
from auditkit.plugin import Dataset, Estimate, Floats, Indices, Inputs, NotApplicable, Task, batches
from auditkit_tcav.boxes import Box, strongest_box
from auditkit_tcav.factors import Factors, factorise
from auditkit_tcav.responses import change, choose_classes, sample_classes
from auditkit_tcav.settings import LEAST_CASES, LEAST_EXAMPLES, TcavContext

if TYPE_CHECKING:
    from auditkit_tcav.patches import PatchLayer

LEAST_CORRELATION = 0.7
_PICTURES = 160
_CLASSES = 20
_PATCHES = 12_000
_SHOWN = 6
_BYTES_HELD = 1 << 28


@dataclass(frozen=True, eq=False)
class Pattern:
    index: int
    """Its place among the factors."""
    support: dict[int, Estimate]
    """By class: the log-odds that the class's own cases lose when the pattern is taken out."""
    sightings: list[tuple[int, Box]]
    """The test cases where it is strongest."""

    @property
    def favours(self) -> int:
        return max(self.support, key=lambda position: self.support[position].value)


@dataclass(frozen=True, eq=False)
class Discovery:
    layer: "PatchLayer"
    factors: Factors
    patterns: list[Pattern]
    """Those that were found again, the one that does most for a class first."""
    decisions_kept: Estimate
    """With the layer rebuilt from the patterns alone."""
    classes: list[int]
    searched: int
    measured: int


@dataclass(frozen=True, eq=False)
class _Sighted:
    patches: Floats
    peaks: Floats
    boxes: list[list[Box]]
    support: Floats
    """``[cases, patterns]``, for each case's own class."""
    kept: "np.typing.NDArray[np.bool_]"


def patch_layer(context: TcavContext) -> "PatchLayer":
    from auditkit_tcav.patches import open_patch_layer  # imports torch

    return open_patch_layer(context)


def announce(context: TcavContext) -> None:
    """Ask the audit's shared passes for the layer, so that no picture need run a second time."""
    with suppress(NotApplicable):
        layer = context.shared(patch_layer)
        source, searched, measured = _split(context, _largest_classes(context))
        if _fits(layer, searched, measured):
            both = np.concatenate([measured, searched])
            context.await_activations(source, layer.name, searched)
            context.await_activations(
                context.test, layer.name, both if source is context.test else measured
            )


def discover(context: TcavContext) -> Discovery:
    layer, test, classes = context.shared(patch_layer), context.test, _largest_classes(context)
    source, searched, measured = _split(context, classes)
    size, count = layer.network.batch_size, context.settings.patterns
    is_held, logits = _fits(layer, searched, measured), context.outputs(test).logits

    seed, task = int(context.rng("patches").integers(1 << 31)), context.subject.task
    most = _PATCHES // len(searched)
    if is_held:
        grids = layer.patches_in(context.activations(source, layer.name, searched))
        patches = _some(grids, searched, most, seed)
    else:
        read = partial(_read, layer, source.inputs, most, seed)
        shards = batches(searched, size)
        patches = np.concatenate(context.map(read, shards, "Searching for patterns"))
    factors = factorise(patches, count, context.rng("patterns"))
    held = context.activations(test, layer.name, measured) if is_held else None
    sight = partial(_sight, layer, factors, test, logits, task, _PATCHES // len(measured), seed)
    parts = [
        (measured[at], None if held is None else held[at]) for at in batches(len(measured), size)
    ]
    seen = context.map(sight, parts, "Measuring the patterns")

    fresh = np.concatenate([part.patches for part in seen])
    again = factorise(fresh, count, context.rng("patterns again"))
    likeness = _standard(factors.strengths(fresh)).T @ _standard(again.strengths(fresh))
    peaks = np.concatenate([part.peaks for part in seen])
    support = np.concatenate([part.support for part in seen])
    boxes = [own for part in seen for own in part.boxes]
    people = None if test.people is None else test.people[measured]
    cases = {position: test.labels[measured] == position for position in classes}
    patterns = [
        Pattern(
            int(index),
            {
                position: stats.mean(support[own, index], None if people is None else people[own])
                for position, own in cases.items()
            },
            [
                (int(measured[at]), boxes[at][index])
                for at in np.argsort(-peaks[:, index], kind="stable")[:_SHOWN]
            ],
        )
        for index in np.flatnonzero(likeness.max(axis=1) >= LEAST_CORRELATION)
    ]
    patterns.sort(key=lambda pattern: -pattern.support[pattern.favours].value)
    kept = stats.share(np.concatenate([part.kept for part in seen]), people)
    return Discovery(layer, factors, patterns, kept, classes, len(searched), len(measured))


def _largest_classes(context: TcavContext) -> list[int]:
    counts = np.bincount(context.test.labels)
    return sorted(sorted(choose_classes(context), key=lambda at: -counts[at])[:_CLASSES])


def _fits(layer: "PatchLayer", searched: Indices, measured: Indices) -> bool:
    return layer.case_bytes * (len(searched) + len(measured)) <= _BYTES_HELD


def _split(context: TcavContext, classes: list[int]) -> tuple[Dataset, Indices, Indices]:
    """Pictures to search, from the training data if there is any, and other ones to measure on."""
    train, rng = context.subject.train, context.rng("discovery")
    most = context.settings.cases or max(_PICTURES // max(len(classes), 2), LEAST_CASES)
    groups = sample_classes(context.test.labels, classes, 2 * most, rng)[:-1]
    if train is not None:
        searched = np.concatenate(sample_classes(train.labels, classes, most, rng)[:-1])
        measured = np.concatenate([rows[:most] for rows in groups])
    else:
        cuts = [max(len(rows) // 2, LEAST_CASES) for rows in groups]
        searched = np.concatenate([rows[cut:] for rows, cut in zip(groups, cuts, strict=True)])
        measured = np.concatenate([rows[:cut] for rows, cut in zip(groups, cuts, strict=True)])
    if min(len(searched), len(measured)) < LEAST_EXAMPLES:
        raise NotApplicable(
            f"Discovering concepts takes at least {LEAST_EXAMPLES} pictures to search, "
            f"and {LEAST_EXAMPLES} other ones to confirm them in."
        )
    return train or context.test, searched, measured


def _some(patches: Floats, rows: Indices, most: int, seed: int) -> Floats:
    """Up to so many patches from each picture, whatever batch it came in."""
    grids = patches.reshape(len(rows), -1, patches.shape[-1])
    orders = (np.random.default_rng([seed, row]).permutation(grids.shape[1]) for row in rows)
    return np.concatenate(
        [g[order[: max(most, 1)]] for g, order in zip(grids, orders, strict=True)]
    )


def _read(layer: "PatchLayer", inputs: Inputs, most: int, seed: int, rows: Indices) -> Floats:
    return _some(layer.patches(inputs.take(rows)), rows, most, seed)


def _sight(
    layer: "PatchLayer",
    factors: Factors,
    test: Dataset,
    logits: Floats | None,
    task: Task,
    most: int,
    seed: int,
    shard: tuple[Indices, Floats | None],
) -> _Sighted:
    (rows, activations), reaction = shard, None
    if activations is not None and logits is not None:
        reaction = layer.react_to(factors, activations, logits[rows])
    reaction = reaction or layer.react(factors, test.inputs.take(rows))
    classes, own = np.unique(test.labels[rows], return_inverse=True)
    support = [
        change(without, reaction.logits, classes.tolist())[np.arange(len(rows)), 1, own]
        for without in reaction.without
    ]
    before, after = (special.softmax(z, axis=1) for z in (reaction.logits, reaction.rebuilt))
    maps = np.moveaxis(reaction.strengths, 3, 1)
    return _Sighted(
        _some(reaction.patches, rows, most, seed),
        maps.max(axis=(2, 3)),
        [[strongest_box(pattern) for pattern in picture] for picture in maps],
        np.array(support).T,
        task.decide(before) == task.decide(after),
    )


def _standard(columns: Floats) -> Floats:
    centred = columns - columns.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    standard: Floats = centred / np.where(lengths, lengths, 1)
    return standard
