"""The verdict and its grounds, stored as ``verdict.json``."""

from datetime import date
from typing import Literal

from pydantic import AwareDatetime

from auditkit.evidence.base import FORMAT_VERSION, Record
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.manifest import Verdict

Outcome = Literal["met", "broken", "undecided", "waived"]
Effect = Literal["worse", "undecided", "better", "changed", "waived"]


class RuleOutcome(Record):
    rule: str
    """In words: "performance.auc at least 0.65"."""
    outcome: Outcome
    measured: Estimate | None = None
    explanation: str


class WaiverOutcome(Record):
    covers: str
    reason: str
    owner: str
    expires: date
    state: Literal["in_force", "expired", "unused"]
    waived: list[str]


class Change(Record):
    kind: Literal["subject", "method", "metric", "finding", "reliance"]
    name: str
    """A metric, a finding's code, a method, or a column or concept."""
    about: list[str] = []
    effect: Effect
    """`worse` fails the audit, and `undecided` blocks a pass."""
    message: str


class Comparison(Record):
    baseline_created: AwareDatetime
    baseline_digest: str
    """The SHA-256 of its manifest."""
    baseline_approved: bool | None = None
    """None where its signatures were not examined."""
    paired: bool
    """Whether metrics were compared case by case."""
    margins: dict[str, float] = {}
    """By metric: how far it could have worsened without counting as worse."""
    changes: list[Change]


class Judgement(Record):
    format_version: int = FORMAT_VERSION
    verdict: Verdict
    summary: str
    failures: list[str]
    """Each is enough for `fail`."""
    doubts: list[str]
    """Each is enough to block a pass."""
    warnings: list[str] = []
    """Those of the reliable evidence that no waiver answers."""
    rules: list[RuleOutcome]
    waivers: list[WaiverOutcome] = []
    comparison: Comparison | None = None
    families: list[str]
    """The families of explanation method that gave reliable evidence."""
    min_methods: int

    @property
    def headline(self) -> str:
        return "pass with warnings" if self.verdict == "pass" and self.warnings else self.verdict
