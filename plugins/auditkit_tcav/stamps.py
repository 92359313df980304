"""The direct test of a mark: stamp it on the test cases that lack it, or take its words out."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from auditkit.plugin import Batch, Floats, Indices, Inputs, Model, batches
from auditkit_tcav.conditions import Mask
from auditkit_tcav.effects import Trial, count_people, paired_effect
from auditkit_tcav.examples import Part
from auditkit_tcav.marks import Mark
from auditkit_tcav.phrases import TextMark
from auditkit_tcav.responses import change, sample_cases
from auditkit_tcav.settings import LEAST_CASES, TcavContext

_CASES = 1000
_COVERS = 16


def try_stamp(context: TcavContext, mark: Mark | TextMark, classes: list[int]) -> Trial | None:
    """None where the test cases cannot take the mark, or hold no second class to move."""
    test, logits = context.test, context.outputs(context.test).logits
    if logits is None or len(np.unique(test.labels)) < 2:
        return None
    model = context.subject.model
    shards = batches(np.concatenate(sample_cases(context, classes, _CASES)), model.batch_size)
    parts = context.map(partial(_stamp, model, test.inputs, mark), shards, "Stamping the mark")
    rows = np.concatenate([own for own, _, _ in parts])
    if len(rows) < LEAST_CASES:
        return None
    changes = change(logits[rows], np.concatenate([z for *_, z in parts if z is not None]), classes)
    changes[np.concatenate([had_it for _, had_it, _ in parts])] *= -1
    people = None if test.people is None else test.people[rows]
    effects = [
        paired_effect(position, changes[..., at], test.labels[rows], people)
        for at, position in enumerate(classes)
    ]
    kind: Literal["stamp", "words"] = "stamp" if isinstance(mark, Mark) else "words"
    return Trial(kind, effects, len(rows), count_people(people, len(rows)))


def erasure_loss(model: Model, mark: Mark | TextMark, random: Part, batch: Batch) -> Floats | None:
    """What each logit loses without the words, or with random examples' pixels over the mark."""
    (case,) = batch
    if not mark.is_on(case):
        return None
    erased: list[Any]
    if isinstance(mark, TextMark):
        erased = [mark.toggled(case)]
        if erased == [None]:
            return None
    else:
        covers = [mark.under(other) for other in random.inputs.take(random.rows[:_COVERS])]
        erased = [replace(mark, colours=cover).stamp(case) for cover in covers]
    logits = model.brief_outputs([case, *erased]).logits
    return None if logits is None else logits[0] - logits[1:].mean(axis=0)


def _stamp(
    model: Model, inputs: Inputs, mark: Mark | TextMark, rows: Indices
) -> tuple[Indices, Mask, Floats | None]:
    """The rows that could be changed, which of them had the mark, and their new logits."""
    cases = inputs.take(rows)
    changed: dict[int, Any] = {
        at: new for at, case in enumerate(cases) if (new := mark.toggled(case)) is not None
    }
    had_it = np.array([mark.is_on(cases[at]) for at in changed], bool)
    logits = model.brief_outputs(list(changed.values())).logits if changed else None
    return rows[list(changed)], had_it, logits
