"""Evidence that is made by hand, and its verdict."""

from datetime import date

from auditkit.config import Rule, Waiver
from auditkit.evidence.records import Evidence, Examination, Finding, Metric, Retest
from auditkit.policy.verdict import judge

TODAY = date(2027, 3, 1)


def record(method="m", status="ok", family=None, **fields):
    stamp = {"title": "T", "question": "Q", "version": "1", "model_digest": None, "seed": 0}
    stamp |= {"data_digests": {}, "settings": {}, "answer": "A"}
    return {method: Evidence(method=method, status=status, family=family, **stamp, **fields)}


SKILL = record(
    "skill",
    scores_decisions=True,
    metrics={"auc": Metric(value=0.9, better="higher", measures_skill=True)},
)


def finding(severity, about=(), code="m.bad", **fields):
    return Finding(
        code=code, severity=severity, message="Bad.", action="Fix.", about=about, **fields
    )


def examined(*covers, **fields):
    return Examination(sought="Faults", covers=covers, **fields)


def waiver(expires=TODAY, **covers):
    return Waiver(reason="Known.", owner="Model Risk Team", expires=expires, **covers)


def verdict(evidence, rules=(), with_skill=True, **options):
    """By default a rule on skill is added, and met, so that the rest decides."""
    if with_skill:
        evidence, rules = evidence | SKILL, [*rules, Rule(metric="skill.auc", min=0.5)]
    usual = {"min_methods": 0, "today": TODAY, "retest": lambda *_: Retest(left_out=9, kept=0)}
    return judge(evidence, rules, **usual | options)
