"""One decision, explained by every method that can speak about it."""

from collections.abc import Mapping

import numpy as np

from auditkit.engine.passes import Passes
from auditkit.errors import InputError, suggestion
from auditkit.evidence.annex import Decision, Grounds, Reason, StatedReason
from auditkit.subject.columns import Spellings
from auditkit.subject.subject import Subject

_REASONS_THAT_MATTER = 3
_PRINCIPAL_REASONS = 4


def sides(subject: Subject, passes: Passes, case: str, versus: str | None) -> tuple[int, int]:
    """The class decided on, and the alternative: by default the runner-up."""
    data, row = subject.locate(case)
    task = subject.task
    probabilities = passes.outputs(data).probabilities[[row]]
    decided = int(task.decide(probabilities)[0])
    if versus is None:
        order = np.argsort(-task.margins(probabilities)[0], kind="stable")
        return decided, int(order[order != decided][0])
    shown = [subject.class_name(position) for position in range(len(task.classes))]
    rival = Spellings(task.classes).find(versus)
    rival = Spellings(shown).find(versus) if rival is None else rival
    if rival is None:
        raise InputError(f"there is no class {versus!r}; {suggestion(versus, task.classes)}")
    if rival == decided:
        raise InputError(f"the model decided {versus!r} for {case}: compare it with another class")
    return decided, rival


def check_versus(subject: Subject, passes: Passes, case: str, versus: str | None) -> None:
    if not subject.is_regression:
        sides(subject, passes, case, versus)
    elif versus is not None:
        raise InputError("remove --versus: a regression is compared with its average prediction")


def describe(
    subject: Subject,
    passes: Passes,
    case: str,
    chosen_as: str,
    versus: str | None,
    grounds: Mapping[str, Grounds],
    titles: Mapping[str, str],
) -> Decision:
    data, row = subject.locate(case)
    probability = versus_probability = None
    is_below = is_refusal = False
    rule = ""
    if subject.is_regression:
        predicted = passes.amounts(data)[row]
        average = passes.amounts(subject.train or subject.test).mean()
        decision, alternative = subject.amount(predicted), subject.amount(average)
        is_below = predicted < average
    else:
        decided, rival = sides(subject, passes, case, versus)
        decision, alternative = subject.class_name(decided), subject.class_name(rival)
        probability, versus_probability = passes.outputs(data).probabilities[row, [decided, rival]]
        is_refusal = subject.task.classes[decided] == subject.words.refusal
        if (threshold := subject.task.threshold) and (
            positive := subject.task.positive
        ) is not None:
            rule = (
                f"It decides {subject.class_name(positive)} from a probability of {threshold:g} up."
            )
    usable = {name: said for name, said in grounds.items() if said.reasons and said.reliable}
    # Reasons that account for the whole of the model's output come before any approximation.
    source = max(usable, key=lambda name: usable[name].complete, default=None)
    reasons = sorted(usable[source].reasons, key=lambda reason: -reason.value) if source else []
    toward = [reason for reason in reasons if _surely_above_zero(reason)]
    against = [r for r in reversed(reasons) if (r.value if r.high is None else r.high) < 0]
    if is_below:
        toward, against = against, toward

    def state(reason: Reason) -> StatedReason:
        words, name = subject.words, reason.about
        is_column = subject.kind == "table" and name in data.table.columns
        return StatedReason(
            **reason.model_dump(),
            name=words.column(name) if is_column else words.concept(name),
            shown=words.value(name, data.table[name].iloc[row]) if is_column else None,
        )

    principal = toward if is_refusal and source and usable[source].complete else []
    return Decision(
        case=case,
        chosen_as=chosen_as,
        decision=decision,
        probability=probability,
        versus=alternative,
        versus_probability=versus_probability,
        rule=rule,
        reasons=[state(reason) for reason in toward[:_REASONS_THAT_MATTER]],
        against=[state(reason) for reason in against[:1]],
        reasons_from=source,
        principal_reasons=list(
            dict.fromkeys(subject.words.reason(reason.about) for reason in principal)
        )[:_PRINCIPAL_REASONS],
        grounds=dict(grounds),
        titles={name: titles[name] for name in grounds},
    )


def _surely_above_zero(reason: Reason) -> bool:
    return (reason.value if reason.low is None else reason.low) > 0
