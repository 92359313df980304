"""The chapter is put together from separate examinations."""

from dataclasses import dataclass, field

from auditkit.plugin import Exhibit, Finding, Metric


@dataclass
class Part:
    """What one examination adds to the chapter."""

    summary: list[str] = field(default_factory=list)
    """What was looked for, and the result."""
    metrics: dict[str, Metric] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list)
