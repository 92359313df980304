"""Describes the data, and looks for overlap, conflicting labels, leaks and drift."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_data.method import Data


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Data()]
