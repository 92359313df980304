"""Whole audits that once passed by accident."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import auditkit
from auditkit.dossier.coverage import coverage
from auditkit.plugin import Examination, Finding, Metric, Result
from projects import make_method, plugin_of

INPUTS = ["a", "b", "c"]


def cases(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=INPUTS)
    return table.assign(y=(rng.random(rows) < special.expit(table.a + table.b / 2)).astype(int))


TRAIN, FRESH = cases(600, 0), cases(600, 1)
FOREST = RandomForestClassifier(30, random_state=0).fit(TRAIN[INPUTS], TRAIN.y)


def audit_file(least_auc=0.6, only=("performance", "data"), data=(), **sections):
    return {
        "system": {"name": "Loans"},
        "data": {"target": "y", **dict(data)},
        "rules": [{"metric": "performance.auc", "min": least_auc}],
        "run": {"only": list(only)},
        "policy": {"min_methods": 0},
    } | sections


class Shaky(torch.nn.Module):
    def forward(self, rows):
        risk = torch.nn.functional.dropout(rows[:, :1] + rows[:, 1:2] / 2, 0.3)
        return torch.cat([3 * risk, -3 * risk], dim=1)


def test_a_reversed_network_that_is_not_repeatable_cannot_pass_on_any_rules():
    torch.manual_seed(0)
    waiver = {
        "finding": "performance.no_skill",
        "reason": "-",
        "owner": "-",
        "expires": "2999-01-01",
    }
    met = Result(answer="Good.", metrics={"f1": Metric(value=1, measures_skill=True)})
    own = plugin_of(make_method("own", lambda _: met, metrics=("f1",)))
    for waivers in ([], [waiver]):
        file = audit_file(rules=[{"metric": "own.f1", "min": 0.5}], waivers=waivers)
        file["run"] = {"skip": ["shap", "lime", "tcav", "robustness", "prototypes"]}
        audit = auditkit.evaluate(file, model=Shaky(), test=FRESH, plugins=[own])
        assert (audit.evidence["performance"].status, audit.verdict) == (
            "unreliable",
            "inconclusive",
        )
        assert any("worse than guessing" in doubt for doubt in audit.judgement.doubts) != bool(
            waivers
        )


@pytest.mark.parametrize(("least_auc", "outcome"), [(0.85, "undecided"), (0.6, "met")])
def test_a_rule_is_judged_again_without_the_copies(least_auc, outcome):
    test = pd.concat([TRAIN, FRESH[:300]], ignore_index=True)
    audit = auditkit.evaluate(audit_file(least_auc), model=FOREST, train=TRAIN, test=test)
    honest = roc_auc_score(FRESH.y[:300], FOREST.predict_proba(FRESH[INPUTS][:300])[:, 1])
    (rule,) = audit.judgement.rules
    assert (rule.outcome, rule.measured.low > 0.85) == (outcome, True)
    assert (
        f"without the 600 cases that spoil the test, where it is {honest:.3f}" in rule.explanation
    )


def test_the_training_data_in_another_order_settles_no_rule():
    test = TRAIN.sample(frac=1, random_state=0)
    audit = auditkit.evaluate(audit_file(), model=FOREST, train=TRAIN, test=test)
    assert (audit.verdict, audit.judgement.rules[0].outcome) == ("inconclusive", "undecided")


@pytest.mark.parametrize(
    "spell",
    [
        lambda ids: ids.astype(int).mask(ids.index == 5),
        lambda ids: ids.astype(int),
        lambda ids: " " + ids.mask(ids.index == 5, "NA"),
    ],
)
def test_people_are_recognised_however_a_file_writes_their_numbers(spell, tmp_path):
    ids = pd.Series([f"{number % 200:05}" for number in range(600)])
    TRAIN.assign(customer=ids).to_csv(tmp_path / "train.csv", index=False)
    FRESH.assign(customer=spell(ids)).to_csv(tmp_path / "test.csv", index=False)
    data = {split: str(tmp_path / f"{split}.csv") for split in ("train", "test")}
    audit = auditkit.evaluate(audit_file(data=data | {"person": "customer"}), model=FOREST)
    assert audit.evidence["data"].metrics["person_overlap"].value >= 599 / 600
    assert audit.judgement.rules[0].outcome == "undecided"


@pytest.mark.parametrize(("cases_an_id", "outcome"), [(3, "undecided"), (1, "met")])
def test_ids_that_repeat_name_people_and_row_numbers_do_not(cases_an_id, outcome):
    train, test = (table.assign(id=np.arange(600) // cases_an_id) for table in (TRAIN, FRESH))
    audit = auditkit.evaluate(audit_file(data={"id": "id"}), model=FOREST, train=train, test=test)
    assert audit.judgement.rules[0].outcome == outcome


def test_two_spellings_in_one_file_are_two_people_and_lost_digits_are_refused():
    file = audit_file(data={"person": "customer"})
    test = FRESH.assign(customer=["a1", "A1", "07", "7"] * 150)
    assert auditkit.evaluate(file, model=FOREST, test=test).subject.test.identity.people == 4
    with pytest.raises(auditkit.InputError, match="lost digits"):
        auditkit.evaluate(file, model=FOREST, test=FRESH.assign(customer="1.23457E+15"))


@pytest.mark.parametrize(
    ("no", "yes", "positive", "outcome"),
    [
        ("repaid", "default", None, "undecided"),
        (1, 2, None, "undecided"),
        ("repaid", "default", "default", "met"),
        ("No", "Yes", None, "met"),
        (False, True, None, "met"),
        (-1, 1, None, "met"),
    ],
)
def test_sensitivity_is_judged_only_for_a_known_positive_class(no, yes, positive, outcome):
    train, test = (table.assign(y=table.y.map({0: no, 1: yes})) for table in (TRAIN, FRESH))
    rules = [{"metric": "performance.sensitivity", "min": 0.1}]
    file = audit_file(only=["performance"], rules=rules, model={"positive": positive})
    audit = auditkit.evaluate(
        file, model=LogisticRegression().fit(train[INPUTS], train.y), test=test
    )
    assert audit.judgement.rules[0].outcome == outcome
    assert outcome == "undecided" or audit.subject.positive_label == str(yes)


def test_clauses_are_open_or_contradicted_where_the_evidence_does_not_hold(tmp_path):
    def states(name, **splits):
        maps = {"clauses": ["gmlp", "eu-ai-act", "us-credit"]}
        file = audit_file(data={"person": "id", "groups": ["g"]}, dossier=maps)
        file["run"]["only"] += ["subgroups", "robustness"]
        splits = {
            split: table.assign(id=table.a.astype(str), g=table.c > 0)
            for split, table in splits.items()
        }
        dossier = auditkit.check(file, tmp_path / name, model=model, **splits)
        rows = {row.clause.id: row for covered in coverage(dossier) for row in covered.clauses}
        return [
            "contradicted" if row.contradictions else "open" if row.is_open else "covered"
            for row in map(rows.get, ["Principle 4", "Annex IV 2(g)", "SR 26-2 IV", "Art 10(3)"])
        ]

    model = LogisticRegression().fit(TRAIN[INPUTS], TRAIN.y)
    assert states("sound", train=TRAIN, test=FRESH) == ["covered"] * 4
    assert states("no training data", test=FRESH) == ["open"] * 4
    copied = pd.concat([TRAIN[:200], FRESH], ignore_index=True)
    assert states("copies", train=TRAIN, test=copied)[:3] == ["contradicted"] * 3


def outcomes_of(method):
    rules = [{"finding": f"own.{code}"} for code in ("first", "second")]
    file = audit_file(only=["own"], rules=rules)
    audit = auditkit.evaluate(file, model=FOREST, test=FRESH, plugins=[plugin_of(method)])
    return audit.evidence["own"], [rule.outcome for rule in audit.judgement.rules]


def test_the_host_derives_what_a_method_did_not_examine():
    parts = [Result(answer="One."), Result(examined=[Examination(sought="It", covers=["first"])])]
    method = make_method("own", lambda _: sum(parts), findings=("first", "second"))
    evidence, outcomes = outcomes_of(method)
    assert (evidence.unexamined, outcomes) == (["own.second"], ["met", "undecided"])


def test_a_method_in_one_piece_needs_no_record():
    method = make_method("own", findings=("first", "second"), unexamined=lambda *_: ["second"])
    assert outcomes_of(method)[1] == ["met", "undecided"]


def test_results_join_in_order_and_refuse_to_overwrite():
    fault = Finding(code="own.first", severity="info", message="", action="")
    first = Result(answer="One.", metrics={"x": Metric(value=1)}, limits=["A"])
    joined = first + Result(answer="Two.", findings=[fault], limits=["B"])
    assert (joined.answer, joined.limits, joined.findings) == ("One. Two.", ["A", "B"], [fault])
    with pytest.raises(ValueError, match="both have 'x'"):
        first + first
