"""The verdict. A pass means "meets these rules", and nothing more."""

from collections.abc import Collection, Mapping, Sequence

from auditkit import wording
from auditkit.config import Rule
from auditkit.errors import listing
from auditkit.evidence.judgement import Judgement
from auditkit.evidence.manifest import Verdict
from auditkit.evidence.records import Evidence
from auditkit.policy.rules import STATUS_PHRASES, judge_rule


def judge(
    evidence: Mapping[str, Evidence],
    rules: Sequence[Rule] = (),
    required: Collection[str] = (),
    min_methods: int = 3,
) -> Judgement:
    """`required` holds the methods that the audit file names."""
    reliable = [record for record in evidence.values() if record.status == "ok"]
    outcomes = [judge_rule(rule, evidence) for rule in rules]
    critical = [f for record in reliable for f in record.findings if f.severity == "critical"]
    broken = [rule.explanation for rule in outcomes if rule.outcome == "broken"]
    failures = [*broken, *(finding.message for finding in critical)]

    doubts = [
        f"{name} is named in the audit file, but was skipped."
        for name in required
        if name not in evidence
    ]
    for name, record in evidence.items():
        if record.status == "error":
            doubts.append(f"{name} crashed.")
        elif record.status != "ok" and name in required:
            doubts.append(
                f"{name} is named in the audit file, but {STATUS_PHRASES[record.status]}."
            )
        doubts += record.doubts
        if record.untested:
            doubts.append(
                f"{name} could not reliably test the forbidden {listing(record.untested)}."
            )
    doubts += [rule.explanation for rule in outcomes if rule.outcome == "undecided"]
    families = sorted({record.family for record in reliable if record.family})
    if len(families) < min_methods:
        doubts.append(
            f"{wording.count(len(families), 'family', 'families')} of explanation method gave "
            f"reliable evidence, and the policy asks for {min_methods}."
        )

    verdict: Verdict
    if failures:
        grounds = [wording.count(len(broken), "broken rule")] if broken else []
        grounds += [wording.count(len(critical), "critical finding")] if critical else []
        verdict, summary = "fail", f"The audit found {' and '.join(grounds)}."
    elif doubts:
        verdict, summary = "inconclusive", "The evidence is not enough to pass or fail the model."
    elif rules:
        scope = "the one rule" if len(rules) == 1 else f"all {len(rules)} rules"
        verdict, summary = "pass", f"The model meets {scope} set for it, with no critical finding."
    else:
        verdict, summary = "pass", "No rules set. The audit made no critical finding."
    return Judgement(
        verdict=verdict,
        summary=summary,
        failures=failures,
        doubts=doubts,
        rules=outcomes,
        families=families,
        min_methods=min_methods,
    )
