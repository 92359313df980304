"""Compares the model's results across groups, and looks for inputs that stand in for them."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_subgroups.method import Subgroups


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Subgroups()]
