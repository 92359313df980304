"""Influence functions: the training cases behind a model's decisions."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_influence.method import Influence


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Influence()]
