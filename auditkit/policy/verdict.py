"""The verdict. A pass means "meets these rules", and nothing more."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, date, datetime

from auditkit import wording
from auditkit.config import Rule, Waiver
from auditkit.evidence.judgement import Comparison, Judgement, RuleOutcome
from auditkit.evidence.manifest import Verdict
from auditkit.evidence.records import Evidence, Finding, Retest, Severity
from auditkit.policy.rules import (
    STATUS_PHRASES,
    demands_skill,
    judge_again,
    judge_rule,
    parts_of,
)
from auditkit.policy.waivers import Waivers

Retester = Callable[[Sequence[Finding], Collection[str]], Retest]
"""Runs these methods again, without the test cases that these findings spoil."""

_ESSENTIAL = ("performance", "data")
_UNTESTED_CHANGES = [("undecided", "reliance"), ("undecided", "finding")]
_NO_RULE_ON_SKILL = (
    "No rule says how well the model must perform. Add one to [[rules]], such as a minimum for "
    "performance.auc, or for performance.r_squared in a regression."
)


def judge(
    evidence: Mapping[str, Evidence],
    rules: Sequence[Rule],
    retest: Retester,
    required: Collection[str] = (),
    min_methods: int = 3,
    waivers: Sequence[Waiver] = (),
    comparison: Comparison | None = None,
    today: date | None = None,
) -> Judgement:
    """`required` holds the methods that the audit file names."""
    ledger = Waivers(waivers, today or datetime.now(UTC).date())
    reliable = [record for record in evidence.values() if record.status == "ok"]
    unreliable = [record for record in evidence.values() if record.status == "unreliable"]
    outcomes = _judge_rules(rules, evidence, retest, ledger)
    comparison = comparison and _with_waivers(comparison, ledger)
    changes = comparison.changes if comparison else []
    failures = {
        "broken rule": [rule.explanation for rule in outcomes if rule.outcome == "broken"],
        "critical finding": [
            finding.message + ledger.shortfall(finding)
            for finding in _standing(reliable, "critical", ledger)
        ],
        "regression": [change.message for change in changes if change.effect == "worse"],
    }
    warnings = [finding.message for finding in _standing(reliable, "warning", ledger)]

    families = sorted({record.family for record in reliable if record.family})
    doubts = [
        *_method_doubts(evidence, required),
        *(
            f"Evidence that failed its self-check points to a critical fault: {finding.message}"
            for finding in _standing(unreliable, "critical", ledger)
        ),
        *(rule.explanation for rule in outcomes if rule.outcome == "undecided"),
        *(change.message for change in changes if change.effect == "undecided"),
    ]
    # An undecided rule may be that very rule, on a metric that is missing this time.
    if not any(
        demands_skill(rule, evidence) or (rule.metric and outcome.measured is None)
        for rule, outcome in zip(rules, outcomes, strict=True)
    ):
        doubts.insert(0, _NO_RULE_ON_SKILL)
    waiver_outcomes = ledger.outcomes()
    doubts += [
        f"The waiver for {waiver.covers} expired on {waiver.expires}: renew or remove it."
        for waiver in waiver_outcomes
        if waiver.state == "expired"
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
        waived = sum(len(waiver.waived) for waiver in waiver_outcomes)
        verdict, summary = "pass", _passed(outcomes, len(warnings), waived)
        summary += _against(comparison, rules) if comparison else ""
    return Judgement(
        verdict=verdict,
        summary=summary,
        failures=[failure for found in failures.values() for failure in found],
        doubts=doubts,
        warnings=warnings,
        rules=outcomes,
        waivers=waiver_outcomes,
        comparison=comparison,
        families=families,
        min_methods=min_methods,
    )


def _judge_rules(
    rules: Sequence[Rule], evidence: Mapping[str, Evidence], retest: Retester, ledger: Waivers
) -> list[RuleOutcome]:
    outcomes = [judge_rule(rule, evidence, ledger) for rule in rules]
    spoilers = [
        finding
        for severity in ("critical", "warning")
        for finding in _standing(evidence.values(), severity, ledger)
        if finding.spoils_test
    ]
    flattered = {
        at: method
        for at, (method, _) in enumerate(map(parts_of, rules))
        if outcomes[at].outcome in ("met", "waived") and evidence[method].scores_decisions
    }
    if spoilers and flattered:
        unspoiled = retest(spoilers, set(flattered.values()))
        for at in flattered:
            outcomes[at] = judge_again(rules[at], outcomes[at], unspoiled, ledger)
    return outcomes


def _standing(records: Collection[Evidence], severity: Severity, ledger: Waivers) -> list[Finding]:
    """The findings of that severity that no waiver answers."""
    return [
        finding
        for record in records
        for finding in record.findings
        if finding.severity == severity
        and not ledger.excuse("finding", finding.code, finding.about, finding.message)
    ]


def _method_doubts(evidence: Mapping[str, Evidence], required: Collection[str]) -> list[str]:
    named = "{} is named in the audit file, but {}."
    doubts = [named.format(name, "was skipped") for name in required if name not in evidence]
    for name, record in evidence.items():
        if record.status == "error" or (record.status != "ok" and name in _ESSENTIAL):
            doubts.append(f"{name} {STATUS_PHRASES[record.status]}.")
        elif record.status != "ok" and name in required:
            doubts.append(named.format(name, STATUS_PHRASES[record.status]))
        doubts += record.doubts
    return doubts


def _with_waivers(comparison: Comparison, ledger: Waivers) -> Comparison:
    changes = [
        change.model_copy(update={"effect": "waived"})
        if (change.effect == "worse" or (change.effect, change.kind) in _UNTESTED_CHANGES)
        and ledger.excuse(change.kind, change.name, change.about, change.message)
        else change
        for change in comparison.changes
    ]
    return comparison.model_copy(update={"changes": changes})


def _passed(rules: Sequence[RuleOutcome], warnings: int, waived: int) -> str:
    scope = "the one rule" if len(rules) == 1 else f"the {len(rules)} rules"
    start = f"The model meets {scope} set for it"
    if any(rule.outcome == "waived" for rule in rules):
        start = "No rule stands against the model"
    reserves = [
        f"nobody has answered {wording.count(warnings, 'warning')}" * bool(warnings),
        f"{wording.count(waived, 'fault is', 'faults are')} waived" * bool(waived),
    ]
    if reserve := " and ".join(filter(None, reserves)):
        return f"{start}, but {reserve}."
    return f"{start}, and the reliable evidence holds no warning or critical finding."


def _against(comparison: Comparison, rules: Sequence[Rule]) -> str:
    """So that a pass shows whether it had a baseline, and how closely it could look."""
    other = " else" if any(change.effect == "waived" for change in comparison.changes) else ""
    how = "case by case" if comparison.paired else "by intervals only"
    day = f"{comparison.baseline_created:%Y-%m-%d}"
    said = f" Compared {how} with the baseline of {day}, nothing{other} counts as worse."
    if ruled := [
        rule.metric for rule in rules if rule.metric and rule.metric in comparison.margins
    ]:
        margin = wording.number(comparison.margins[ruled[0]], 2)
        said += f" That would take a change of {margin} in {ruled[0]}."
    return said
