"""Shapley values of columns, image regions and words."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_shap.method import Shap


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Shap()]
