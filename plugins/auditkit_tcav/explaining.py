"""Which concepts push one decision against its alternative."""

import numpy as np

from auditkit import wording
from auditkit.attribution.scores import natural_scorer
from auditkit.plugin import Batch, Dataset, Example, Explanation, Floats, Gallery, Reason, Shelf
from auditkit_tcav.boxes import strongest_box
from auditkit_tcav.concept_exhibits import quoted
from auditkit_tcav.conditions import rows_with
from auditkit_tcav.discovery import Discovery
from auditkit_tcav.reliance import conclude
from auditkit_tcav.settings import TcavContext
from auditkit_tcav.stamps import erasure_loss
from auditkit_tcav.study import Study
from auditkit_tcav.swaps import find_swaps, swap_loss

_PATTERNS_SHOWN = 3
_NEGLIGIBLE = 0.01


def explain_case(
    context: TcavContext, case: str, versus: int, study: Study | None, discovery: Discovery | None
) -> Explanation | None:
    """A reason is what the decision loses when a concept is really taken out of the case."""
    subject = context.subject
    data, row = subject.locate(case)
    batch, decision = data.inputs.take(np.array([row])), int(context.decisions(data)[row])
    sides = np.zeros(len(subject.task.classes))
    sides[[decision, versus]] = 1, -1
    named = {} if study is None else _removals(context, study, data, row, sides)
    leanings = [] if study is None else _leanings(context, study, batch, sides)
    pushes = [(name, quoted(subject, name), push) for name, push in named.items()]

    examples, pictures = [], {}
    if discovery is not None:
        reaction = discovery.layer.react(discovery.factors, batch)
        losses = (reaction.logits - reaction.without)[:, 0] @ sides
        numbered = list(enumerate(discovery.patterns, 1))
        numbered.sort(key=lambda pair: -abs(losses[pair[1].index]))
        pictures["view"] = discovery.layer.network.view(batch)[0]
        for number, pattern in numbered[:_PATTERNS_SHOWN]:
            push = float(losses[pattern.index])
            if abs(push) >= _NEGLIGIBLE:
                pushes.append((f"pattern {number}", f"discovered pattern {number}", push))
                box = strongest_box(reaction.strengths[0, :, :, pattern.index])
                note = f"Pattern {number}: {wording.number(push, 2)}"
                examples.append(Example(picture="view", box=box, note=note))
    if not pushes and not leanings:
        return None

    pushes.sort(key=lambda item: -abs(item[2]))
    unit = natural_scorer(subject, context.outputs(context.test)).unit
    choice = f"“{subject.class_name(decision)}” rather than “{subject.class_name(versus)}”"
    sentences = []
    if pushes and (leader := max(pushes, key=lambda item: item[2]))[2] >= _NEGLIGIBLE:
        sentences.append(
            f"Of the concepts that could be taken out, {leader[1]} pushes hardest toward {choice}: "
            f"without it the {unit} would be {wording.number(leader[2], 2)} lower."
        )
    if leanings:
        names = " and ".join(quoted(subject, name) for name in leanings)
        sentences.append(
            f"The model sees {names} in this case, which pushes toward {choice}; "
            "how far is not measured."
        )
    none = f"No concept that could be taken out pushes this case toward {choice}."
    shelves = [Shelf(title="Where each is strongest", examples=examples)]
    return Explanation(
        summary=" ".join(sentences) or none,
        reasons=[Reason(about=about, value=push) for about, _, push in pushes],
        unit=unit,
        exhibits=[Gallery(title="Patterns in this picture", shelves=shelves)] if examples else [],
        pictures=pictures if examples else {},
    )


def _removals(
    context: TcavContext, study: Study, data: Dataset, row: int, sides: Floats
) -> dict[str, float]:
    """A case without the concept has none to lose."""
    pushes, pool, swaps = {}, study.pool, context.shared(find_swaps)
    for name, trial in study.trials.items():
        if trial.kind == "swap":
            has_it = rows_with(context, name, data)[0][row]
            loss = swap_loss(context, swaps[name], data, row) if has_it else None
        elif trial.kind in ("stamp", "words") and pool.random is not None:
            batch = data.inputs.take(np.array([row]))
            loss = erasure_loss(context.subject.model, pool.marks[name][0], pool.random, batch)
            if loss is None and pool.marks[name][0].is_on(batch[0]):
                continue
        else:
            continue
        pushes[name] = 0.0 if loss is None else float(loss @ sides)
    return pushes


def _leanings(context: TcavContext, study: Study, batch: Batch, sides: Floats) -> list[str]:
    """Concepts that are relied on and cannot be taken out, where they favour this decision."""
    layers = {
        each.concept: each.reading.score.layer
        for each in conclude(context, study)
        if each.state == "relied on" and each.reading is not None
    }
    if not layers or study.probe is None:
        return []
    trace, names = study.probe.trace(batch), []
    for name, layer in layers.items():
        vector = study.vectors[name][layer]
        without = trace.moved(layer, vector.direction, np.array([-vector.gap]))
        if vector.is_in(trace.activations(layer))[0] and (trace.logits - without)[0] @ sides > 0:
            names.append(name)
    return names
