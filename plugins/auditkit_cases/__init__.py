"""Case-based reasoning: retrieve precedents, reuse their outcomes, revise and retain them."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_cases.method import Cases


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Cases()]
