"""Local linear imitations of a model, over columns, image regions and words."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_lime.method import Lime


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Lime()]
