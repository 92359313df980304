"""From what a method says that it examined, derive what it did not."""

from typing import Any

from auditkit.engine.context import Context
from auditkit.engine.method import AnyMethod
from auditkit.engine.result import Result
from auditkit.engine.rule_checks import matches
from auditkit.errors import listing
from auditkit.evidence.records import Examination


def examination_fields(
    method: AnyMethod, context: Context[Any], result: Result, is_reliable: bool
) -> dict[str, Any]:
    """The fields of `Evidence` that follow from the method's record."""
    examined = _in_one_piece(method, context) if result.examined is None else result.examined
    examined = [*examined, *_without_a_positive_class(method, context, result)]
    for name in (name for each in examined for name in each.covers):
        if name not in method.findings and not matches(name, method.metrics):
            raise ValueError(f"an examination covers {name!r}, which the method does not declare")
    sought = {name for each in examined if each.extent != "none" for name in each.covers}
    unsettled = [e for e in examined if e.required and (e.extent != "full" or not is_reliable)]
    return {
        "examined": examined,
        "unexamined": [f"{method.name}.{code}" for code in method.findings if code not in sought],
        "untested": list(dict.fromkeys(name for each in unsettled for name in each.about)),
        "doubts": list(dict.fromkeys(_doubt(method.name, each) for each in unsettled)),
    }


def _in_one_piece(method: AnyMethod, context: Context[Any]) -> list[Examination]:
    unexamined = method.unexamined(context)
    return [
        Examination(
            sought=code.replace("_", " ").capitalize(), covers=[code], cases=len(context.test)
        )
        for code in method.findings
        if code not in unexamined
    ]


def _without_a_positive_class(
    method: AnyMethod, context: Context[Any], result: Result
) -> list[Examination]:
    subject = context.subject
    if subject.is_regression or not subject.task.positive_is_assumed:
        return []
    names = [name for name in result.metrics if matches(name, method.of_positive)]
    note = (
        f"The positive class is only assumed to be {subject.positive_label!r}: "
        "set [model] positive."
    )
    sought = "Rates of the class that the model is there to detect"
    return [Examination(sought=sought, covers=names, extent="none", note=note)] if names else []


def _doubt(method: str, examination: Examination) -> str:
    if examination.extent != "full" and examination.note:
        return examination.note
    what = listing(examination.about or [examination.sought])
    return f"{method} could not reliably test {what}, which a pass rests on."
