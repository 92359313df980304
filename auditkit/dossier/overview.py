"""What page one says."""

from dataclasses import dataclass

from auditkit import wording
from auditkit.errors import listing
from auditkit.evidence.records import Evidence, Finding
from auditkit.evidence.scope import Scope
from auditkit.evidence.store import Dossier

_SEVERITY_ORDER = {"critical": 0, "warning": 1, "info": 2}


@dataclass(frozen=True)
class Raised:
    finding: Finding
    record: Evidence


def gravest_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _SEVERITY_ORDER[finding.severity])


def ranked_findings(dossier: Dossier) -> list[Raised]:
    """Those from reliable evidence: gravest first, and each code once before any repeats."""
    ranked = []
    for record in dossier.evidence.values():
        codes = [finding.code for finding in record.findings]
        for at, finding in enumerate(record.findings if record.status == "ok" else []):
            rank = (_SEVERITY_ORDER[finding.severity], codes[:at].count(finding.code))
            ranked.append((rank, Raised(finding, record)))
    return [raised for _, raised in sorted(ranked, key=lambda pair: pair[0])]


def decision_rule(scope: Scope) -> str:
    if scope.amount is not None:
        return f"Predicts an amount: {scope.amount} (a regression)"
    if not scope.classes:
        return "Not known: the model was not loaded"
    classes = wording.count(len(scope.classes), "class", "classes")
    if scope.threshold is not None:
        return (
            f"Decides {scope.positive!r} from a probability of {scope.threshold:g} up, "
            f"among {listing(scope.classes, 5)}"
        )
    positive = f"; positive class {scope.positive!r}" if scope.positive else ""
    return f"The likeliest of {classes} ({listing(scope.classes, 5)}){positive}"


def not_examined(dossier: Dossier) -> list[str]:
    records, skipped = dossier.evidence.values(), dossier.scope.skipped
    gaps = [f"{r.title}: {r.answer}" for r in records if r.status in ("not_applicable", "error")]
    gaps += [
        f"{record.title}: its self-check failed, so its results are not counted."
        for record in records
        if record.status == "unreliable"
    ]
    gaps += dict.fromkeys(
        f"{record.title}: {each.note}"
        for record in records
        for each in record.examined
        if record.status == "ok" and each.extent != "full" and each.note
        # The verdict tells the required ones, and one without cases concerns only its own rules.
        if not each.required and each.cases != 0
    )
    if skipped:
        gaps.append(f"Skipped by the audit file: {', '.join(skipped)}.")
    return gaps
