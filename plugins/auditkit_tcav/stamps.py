"""The direct test of a mark: stamp it on the test pictures that lack it."""

from dataclasses import replace
from functools import partial

import numpy as np

from auditkit.plugin import Batch, Floats, Indices, Inputs, Model, batches
from auditkit_tcav.effects import Trial, count_people, paired_effect
from auditkit_tcav.examples import Part
from auditkit_tcav.marks import Mark
from auditkit_tcav.responses import change, sample_cases
from auditkit_tcav.settings import LEAST_CASES, TcavContext

_PICTURES = 1000
_COVERS = 16


def try_stamp(context: TcavContext, mark: Mark, classes: list[int]) -> Trial | None:
    """None where the test pictures cannot take the mark, or hold no second class to move."""
    test, logits = context.test, context.outputs(context.test).logits
    if logits is None or len(np.unique(test.labels)) < 2:
        return None
    model = context.subject.model
    shards = batches(np.concatenate(sample_cases(context, classes, _PICTURES)), model.batch_size)
    parts = context.map(partial(_stamp, model, test.inputs, mark), shards, "Stamping the mark")
    rows = np.concatenate([own for own, _ in parts])
    if len(rows) < LEAST_CASES:
        return None
    changes = change(logits[rows], np.concatenate([z for _, z in parts if z is not None]), classes)
    people = None if test.people is None else test.people[rows]
    effects = [
        paired_effect(position, changes[..., at], test.labels[rows], people)
        for at, position in enumerate(classes)
    ]
    return Trial("stamp", effects, len(rows), count_people(people, len(rows)))


def erasure_loss(model: Model, mark: Mark, random: Part, batch: Batch) -> Floats | None:
    """What each logit loses when the mark is covered with the random examples' pixels."""
    (picture,) = batch
    if not mark.is_on(picture):
        return None
    covers = [mark.under(other) for other in random.inputs.take(random.rows[:_COVERS])]
    erased = [replace(mark, colours=cover).stamp(picture) for cover in covers]
    logits = model.brief_outputs([picture, *erased]).logits
    return None if logits is None else logits[0] - logits[1:].mean(axis=0)


def _stamp(
    model: Model, inputs: Inputs, mark: Mark, rows: Indices
) -> tuple[Indices, Floats | None]:
    pictures = inputs.take(rows)
    bare = [at for at, one in enumerate(pictures) if mark.fits(one) and not mark.is_on(one)]
    stamped = [mark.stamp(pictures[at]) for at in bare]
    return rows[bare], model.brief_outputs(stamped).logits if bare else None
