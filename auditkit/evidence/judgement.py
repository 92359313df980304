"""The verdict and its grounds, stored as ``verdict.json``."""

from typing import Literal

from auditkit.evidence.base import FORMAT_VERSION, Record
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.manifest import Verdict


class RuleOutcome(Record):
    metric: str
    min: float | None
    max: float | None
    outcome: Literal["met", "broken", "undecided"]
    measured: Estimate | None
    explanation: str


class Judgement(Record):
    format_version: int = FORMAT_VERSION
    verdict: Verdict
    summary: str
    failures: list[str]
    """Each is enough for `fail`."""
    doubts: list[str]
    """Each is enough to block a pass."""
    rules: list[RuleOutcome]
    families: list[str]
    """The families of explanation method that gave reliable evidence."""
    min_methods: int
