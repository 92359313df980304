"""Properties of the verdict that hold for random audits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records import examined, finding, record, verdict, waiver
from scipy import special
from sklearn.linear_model import LogisticRegression

import auditkit
from auditkit.config import Rule
from auditkit.evidence.records import Metric

METHODS = ["performance", "data", "subgroups", "shap"]
RANK = {"fail": 0, "inconclusive": 1, "pass": 2}


@st.composite
def audits(draw):
    """Mostly sound evidence, so that many audits are one step from a pass."""
    seldom = st.sampled_from([False] * 7 + [True])
    evidence, rules, waivers = {}, [], []
    for method in METHODS:
        code, value = f"{method}.bad", draw(st.sampled_from([0.4, 0.52, *[0.8] * 8]))
        severity = draw(st.sampled_from(["info", "warning", "critical"]))
        score = Metric(value=value, low=value - 0.05, high=value + 0.05, better="higher")
        evidence |= record(
            method,
            "unreliable" if draw(seldom) else "ok",
            family=method,
            scores_decisions=method in ("performance", "subgroups"),
            metrics={"score": score.model_copy(update={"measures_skill": method == "performance"})},
            findings=[finding(severity, code=code, spoils_test=draw(st.booleans()))] * draw(seldom),
            examined=[examined("bad", "score", extent="partial" if draw(seldom) else "full")],
        )
        rules += [Rule(metric=f"{method}.score", min=0.5)] * (not draw(seldom))
        rules += [Rule(finding=code)] * draw(st.booleans())
        waivers += [waiver(finding=code)] * draw(seldom)
        waivers += [waiver(metric=f"{method}.score")] * draw(seldom)
    return evidence, {"rules": rules, "waivers": waivers, "min_methods": draw(st.integers(0, 4))}


def with_finding(old, severity, **fields):
    return {"findings": [*old.findings, finding(severity, code=f"{old.method}.bad", **fields)]}


def with_score(old, **changes):
    return {"metrics": {"score": old.metrics["score"].model_copy(update=changes)}}


WORSE = [
    lambda old: with_finding(old, "warning"),
    lambda old: with_finding(old, "warning", spoils_test=True),
    lambda old: with_finding(old, "critical"),
    lambda old: with_score(old, value=0.1, low=0.05, high=0.15),
]
WEAKER = [
    lambda old: {"status": "unreliable"},
    lambda old: {"status": "error", "metrics": {}, "findings": [], "examined": []},
    lambda old: {"metrics": {}},
    lambda old: {"examined": [examined("bad", "score", extent="partial")]},
    lambda old: {"examined": [examined("bad", "score", extent="none")]},
    lambda old: with_score(old, low=0.0, high=1.0),
]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=250)


def judged(evidence, options, **more):
    return verdict(evidence, with_skill=False, **options, **more).verdict


def changed(evidence, method, change):
    return evidence | {method: evidence[method].model_copy(update=change(evidence[method]))}


@seeded
@given(audits())
def test_worse_evidence_never_improves_a_verdict(audit):
    evidence, options = audit
    before = RANK[judged(evidence, options)]
    for method in METHODS:
        for change in WORSE:
            assert RANK[judged(changed(evidence, method, change), options)] <= before


@seeded
@given(audits())
def test_missing_or_unreliable_evidence_never_makes_a_pass(audit):
    evidence, options = audit
    if judged(evidence, options) == "pass":
        return
    for method in METHODS:
        for change in WEAKER:
            assert judged(changed(evidence, method, change), options) != "pass"
        without = {name: each for name, each in evidence.items() if name != method}
        assert judged(without, options, required=METHODS) != "pass"


def random_audit(seed):
    """A model, its data and rules. Some have a failing group, copied cases or people, or both."""
    rng, rows = np.random.default_rng(seed), 1500
    table = pd.DataFrame(rng.normal(size=(rows, 3)).round(4), columns=["a", "b", "c"])
    table["region"] = rng.choice(["north", "south", "isles"], rows, p=[0.6, 0.36, 0.04])
    table["age"] = rng.integers(18, 80, rows)
    table["customer"] = np.arange(rows) // 2 + 1000
    is_flipped = (table.region == "isles") & (seed % 3 == 0)
    table["y"] = ((rng.random(rows) < special.expit(2 * table.a + table.b)) ^ is_flipped).astype(
        int
    )
    train, test = table[:700], table[700 - 60 * (seed % 2) :]
    rules = [{"metric": "performance.auc", "min": rng.choice([0.7, 0.7, 0.85, 0.95]).item()}]
    rules += [{"finding": "subgroups.gap"}, {"metric": "subgroups.error_rate_gap", "max": 0.45}]
    return LogisticRegression().fit(train[["a", "b", "c"]], train.y), train, test, rules


def outcome(model, rules, data=(), **splits):
    audit_file = {
        "system": {"name": "Random"},
        "data": {"target": "y", "groups": ["region", "age"], "person": "customer", **dict(data)},
        "rules": rules,
    }
    audit = auditkit.evaluate(audit_file, model=model, **splits)
    return audit.verdict, [rule.outcome for rule in audit.judgement.rules]


@pytest.mark.parametrize("seed", range(6))
def test_order_names_and_format_never_change_a_verdict(seed, tmp_path):
    model, train, test, rules = random_audit(seed)
    splits, expected = {"train": train, "test": test}, outcome(model, rules, train=train, test=test)
    shuffled = {name: table.sample(frac=1, random_state=seed) for name, table in splits.items()}
    assert outcome(model, rules, **shuffled) == expected
    names = {"north": "Zeta", "south": "007", "isles": "Ærø"}
    renamed = {name: t.assign(region=t.region.map(names)) for name, t in splits.items()}
    assert outcome(model, rules, **renamed) == expected
    suffix, method = [("csv", "to_csv"), ("parquet", "to_parquet"), ("xlsx", "to_excel")][seed % 3]
    files = {name: str(tmp_path / f"{name}.{suffix}") for name in splits}
    for name, table in splits.items():
        getattr(table, method)(files[name], index=False)
    assert outcome(model, rules, files) == expected
