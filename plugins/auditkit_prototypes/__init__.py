"""Sums up each class by typical cases, and by the cases that those miss."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_prototypes.method import Prototypes


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Prototypes()]
