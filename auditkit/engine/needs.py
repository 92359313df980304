"""Whether a subject has what a method declares that it needs."""

from typing import Any

from auditkit.engine.context import NO_TRAINING_DATA, Context
from auditkit.engine.method import AnyMethod
from auditkit.errors import NotApplicable


def require_needs(method: AnyMethod, context: Context[Any]) -> None:
    subject = context.subject
    if subject.task_kind not in method.tasks:
        raise NotApplicable(
            "It is for models that choose a class, and this one predicts an amount."
            if subject.is_regression
            else "It is for models that predict an amount, and this one chooses a class."
        )
    lacks = {
        "train": (subject.train is None, NO_TRAINING_DATA),
        "table": (subject.kind != "table", "It works on tables only."),
        "images": (subject.kind != "image", "It works on images only."),
        "linear_head": (
            subject.model.head is None,
            "It needs a model that ends in a linear layer"
            + ("." if subject.is_regression else " under a sigmoid or softmax."),
        ),
        "gradients": (
            "gradients" in method.needs and subject.model.network is None,
            "It needs a neural network, whose gradients it follows.",
        ),
        "embeddings": (
            "embeddings" in method.needs and context.outputs(subject.test).embeddings is None,
            "It needs the model's own representation of a case, and this model exposes none.",
        ),
    }
    for need in method.needs:
        is_lacking, reason = lacks[need]
        if is_lacking:
            raise NotApplicable(reason)
