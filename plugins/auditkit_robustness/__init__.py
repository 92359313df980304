"""Counts the decisions that flip under small, plausible changes to the input."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_robustness.method import Robustness


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Robustness()]
