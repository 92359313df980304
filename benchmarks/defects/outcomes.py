"""Plant one kind of defect on one seed, audit it at each strength, and audit its twin."""

from defects.kinds import Kind
from defects.plantings import TWIN, CannotPlant
from defects.trials import audit

TWIN_NAME = "twin"


def outcomes(kind: Kind, seed: int) -> dict[str, dict | None]:
    """By strength. None where the defect could not be planted."""
    strengths = kind.strengths | {TWIN_NAME: TWIN}
    return {name: _outcome(kind, seed, strength) for name, strength in strengths.items()}


def _outcome(kind: Kind, seed: int, strength) -> dict | None:
    try:
        trial, judge = kind.plant(kind.source(seed), seed, strength), kind.judge
    except CannotPlant:
        return None
    is_twin = strength is TWIN
    is_weaker = not is_twin and strength != kind.full[1]
    result = audit(trial, only=judge.method if is_weaker else None)
    findings = [finding for record in result.evidence.values() for finding in record.findings]
    return {
        "raised": (judge.false_alarm if is_twin else judge.caught)(result, trial),
        "warnings": sorted({finding.code for finding in findings if finding.severity != "info"}),
        "faults": {
            method: record.status
            for method, record in result.evidence.items()
            if record.status in ("unreliable", "error")
        },
    }
