"""The verdict. A pass means "meets these rules", and nothing more."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, date, datetime

from auditkit import wording
from auditkit.config import Rule, Waiver
from auditkit.errors import listing
from auditkit.evidence.judgement import Comparison, Judgement, RuleOutcome
from auditkit.evidence.manifest import Verdict
from auditkit.evidence.records import Evidence
from auditkit.policy.rules import STATUS_PHRASES, judge_rule
from auditkit.policy.waivers import Waivers


def judge(
    evidence: Mapping[str, Evidence],
    rules: Sequence[Rule] = (),
    required: Collection[str] = (),
    min_methods: int = 3,
    waivers: Sequence[Waiver] = (),
    comparison: Comparison | None = None,
    today: date | None = None,
) -> Judgement:
    """`required` holds the methods that the audit file names."""
    ledger = Waivers(waivers, today or datetime.now(UTC).date())
    reliable = [record for record in evidence.values() if record.status == "ok"]
    outcomes = [judge_rule(rule, evidence, ledger) for rule in rules]
    comparison = comparison and _with_waivers(comparison, ledger)
    changes = comparison.changes if comparison else []
    failures = {
        "broken rule": [rule.explanation for rule in outcomes if rule.outcome == "broken"],
        "critical finding": [
            finding.message + ledger.shortfall(finding)
            for record in reliable
            for finding in record.findings
            if finding.severity == "critical"
            and not ledger.excuse("finding", finding.code, finding.about, finding.message)
        ],
        "regression": [change.message for change in changes if change.effect == "worse"],
    }

    waiver_outcomes = ledger.outcomes()
    families = sorted({record.family for record in reliable if record.family})
    doubts = [
        *_method_doubts(evidence, required),
        *(rule.explanation for rule in outcomes if rule.outcome == "undecided"),
        *(change.message for change in changes if change.effect == "undecided"),
        *(
            f"The waiver for {waiver.covers} expired on {waiver.expires}: renew or remove it."
            for waiver in waiver_outcomes
            if waiver.state == "expired"
        ),
    ]
    if len(families) < min_methods:
        doubts.append(
            f"{wording.count(len(families), 'family', 'families')} of explanation method gave "
            f"reliable evidence, and the policy asks for {min_methods}."
        )

    verdict: Verdict
    if grounds := [wording.count(len(found), kind) for kind, found in failures.items() if found]:
        verdict, summary = "fail", f"The audit found {' and '.join(grounds)}."
    elif doubts:
        verdict, summary = "inconclusive", "The evidence is not enough to pass or fail the model."
    else:
        verdict, summary = "pass", _passed(outcomes, sum(len(w.waived) for w in waiver_outcomes))
        summary += _against(comparison) if comparison else ""
    return Judgement(
        verdict=verdict,
        summary=summary,
        failures=[failure for found in failures.values() for failure in found],
        doubts=doubts,
        rules=outcomes,
        waivers=waiver_outcomes,
        comparison=comparison,
        families=families,
        min_methods=min_methods,
    )


def _method_doubts(evidence: Mapping[str, Evidence], required: Collection[str]) -> list[str]:
    named = "{} is named in the audit file, but {}."
    doubts = [named.format(name, "was skipped") for name in required if name not in evidence]
    for name, record in evidence.items():
        if record.status == "error":
            doubts.append(f"{name} {STATUS_PHRASES['error']}.")
        elif record.status != "ok" and name in required:
            doubts.append(named.format(name, STATUS_PHRASES[record.status]))
        doubts += record.doubts
        if record.untested:
            forbidden = listing(record.untested)
            doubts.append(f"{name} could not reliably test the forbidden {forbidden}.")
    return doubts


def _with_waivers(comparison: Comparison, ledger: Waivers) -> Comparison:
    changes = [
        change.model_copy(update={"effect": "waived"})
        if (change.effect == "worse" or change.kind == "reliance")
        and ledger.excuse(change.kind, change.name, change.about, change.message)
        else change
        for change in comparison.changes
    ]
    return comparison.model_copy(update={"changes": changes})


def _passed(rules: Sequence[RuleOutcome], waived: int) -> str:
    if waived:
        start = (
            "Nothing else stands against the model"
            if rules
            else "No rules set. Nothing else is critical"
        )
        return f"{start}, but {wording.count(waived, 'fault is', 'faults are')} waived."
    if not rules:
        return "No rules set. The reliable evidence holds no critical finding."
    scope = "the one rule" if len(rules) == 1 else f"the {len(rules)} rules"
    return (
        f"The model meets {scope} set for it, and the reliable evidence holds no critical finding."
    )


def _against(comparison: Comparison) -> str:
    """So that a pass shows whether it had a baseline, and how closely it could look."""
    other = " else" if any(change.effect == "waived" for change in comparison.changes) else ""
    how = "case by case" if comparison.paired else "by intervals only"
    day = f"{comparison.baseline_created:%Y-%m-%d}"
    return f" Compared {how} with the baseline of {day}, nothing{other} counts as worse."
