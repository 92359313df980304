"""For plugin authors: `check_method` holds any method to the host's contract."""

from auditkit.testing.conformance import ConformanceError, check_method
from auditkit.testing.specimens import Specimen, specimens

__all__ = ["ConformanceError", "Specimen", "check_method", "specimens"]
