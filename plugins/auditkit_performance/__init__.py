"""Measures accuracy, ranking and calibration on the test data."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_performance.method import Performance


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Performance()]
