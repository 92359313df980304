"""Which concepts push one decision against its alternative."""

import numpy as np

from auditkit import wording
from auditkit.plugin import Batch, Example, Explanation, Floats, Gallery, Reason, Shelf
from auditkit_tcav.boxes import strongest_box
from auditkit_tcav.concept_exhibits import quoted
from auditkit_tcav.discovery import Discovery
from auditkit_tcav.reliance import conclude
from auditkit_tcav.settings import TcavContext
from auditkit_tcav.study import Study

_PATTERNS_SHOWN = 3
_NEGLIGIBLE = 0.01


def explain_case(
    context: TcavContext, case: str, versus: int, study: Study | None, discovery: Discovery | None
) -> Explanation | None:
    """A reason is the log-odds that the decision loses when a concept is taken out of the case."""
    subject = context.subject
    data, row = subject.locate(case)
    batch, decision = data.inputs.take(np.array([row])), int(context.decisions(data)[row])
    sides = np.zeros(len(subject.task.classes))
    sides[[decision, versus]] = 1, -1
    named = {} if study is None else _named_pushes(context, study, batch, sides)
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
    if not pushes:
        return None

    pushes.sort(key=lambda item: -abs(item[2]))
    _, leader, largest = max(pushes, key=lambda item: item[2])
    choice = f"“{subject.class_name(decision)}” rather than “{subject.class_name(versus)}”"
    summary = f"None of the concepts tested pushes this case toward {choice}."
    if largest >= _NEGLIGIBLE:
        summary = (
            f"Of the concepts tested, {leader} pushes hardest toward {choice}: without it the "
            f"log-odds would be {wording.number(largest, 2)} lower."
        )
    shelves = [Shelf(title="Where each is strongest", examples=examples)]
    return Explanation(
        summary=summary,
        reasons=[Reason(about=about, value=push) for about, _, push in pushes],
        unit="log-odds",
        exhibits=[Gallery(title="Patterns in this picture", shelves=shelves)] if examples else [],
        pictures=pictures if examples else {},
    )


def _named_pushes(
    context: TcavContext, study: Study, batch: Batch, sides: Floats
) -> dict[str, float]:
    trace, pushes = study.probe.trace(batch), {}
    for conclusion in conclude(study, context.settings):
        if conclusion.reading is None:
            continue
        layer = conclusion.reading.score.layer
        vector = study.vectors[conclusion.concept][layer]
        # Back to the level of the examples without the concept; a case below it has none to lose.
        presence = max(float(trace.activations(layer)[0] @ vector.direction) - vector.baseline, 0)
        without = trace.moved(layer, vector.direction, np.array([-presence]))
        pushes[conclusion.concept] = float((trace.logits - without)[0] @ sides) if presence else 0.0
    return pushes
