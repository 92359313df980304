"""It claims only what it has shown: of data that the model saw, by a search that could see."""

import numpy as np
import pandas as pd
import pytest
from influence_kit import blobs, exported, findings, inputs, mlp, seeded, table, trained
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from torch import nn

import auditkit
from auditkit.policy.baseline import Baseline
from subjects import audit_with

NAMED = {"cases": ["test:0"]}
HEDGE = "If the model was trained on the given cases"
AMOUNTS = {"task": "regression"}


def logistic(train):
    return LogisticRegression().fit(train.filter(regex="^x"), train["y"])


def amounts(cases, seed, width=8):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(cases, width))
    return table(features, features.sum(axis=1) + rng.normal(size=cases))


def said(model, train, test, **options):
    """The record, and the summary of the first decision, which unreliable evidence lacks."""
    audit = audit_with("influence", model, train, test, **{"run": NAMED} | options)
    grounds = audit.gathered.annex.decisions[0].grounds.get("influence")
    return audit.evidence["influence"], grounds and grounds.summary


def rule_outcome(code, *subject, **options):
    audit = audit_with("influence", *subject, rules=[{"finding": f"influence.{code}"}], **options)
    [rule] = audit.judgement.rules
    return rule.outcome


def assert_unclaimed(evidence, summary):
    assert "confirms" not in evidence.answer
    assert HEDGE in evidence.answer
    assert HEDGE in summary if summary else evidence.status == "unreliable"
    assert evidence.extent("few_records_decide") != "full"


@pytest.mark.parametrize(
    ("settings", "has_head"),
    [({}, True), ({"layers": "head"}, True), ({"layers": "all"}, True), ({}, False)],
)
def test_a_network_is_not_said_to_be_shaped_by_data_that_it_never_saw(settings, has_head):
    cases, _ = blobs(450, 20, spread=0.3)
    seen, unseen, test = cases[:150], cases[150:300], cases[300:]
    network = trained(mlp(20, 32) if has_head else mlp(20, 32).append(nn.Tanh()), seen, 60)
    evidence, summary = said(network, unseen, test, settings=settings)
    assert_unclaimed(evidence, summary)
    assert evidence.answer.startswith("Nothing shows")

    evidence, summary = said(network, seen, test, settings=settings)
    assert evidence.status == "ok"
    assert "suggests that it was trained on them" in evidence.answer
    assert "the training case train:" in summary


def test_the_head_cannot_clear_labels_that_were_learnt_by_heart():
    cases, _ = blobs(400, 20, spread=0.2)
    subject = trained(mlp(20, 64), cases[:150], 150), cases[:150], cases[150:]
    evidence, _ = said(*subject, settings={"layers": "head"})
    assert evidence.extent("suspect_labels") == "partial"
    assert "No training label looks wrong" not in evidence.answer
    assert said(*subject)[0].extent("suspect_labels") == "full"


def test_a_harder_test_set_does_not_prove_that_the_model_saw_the_training_data():
    cases, _ = blobs(600, spread=1.5)
    test = cases[400:].assign(y=np.random.default_rng(0).integers(2, size=200))
    assert_unclaimed(*said(trained(mlp(), cases[:200], 30), cases[200:400], test))


@pytest.mark.parametrize("width", [1, 2, 20])
def test_a_linear_model_is_confirmed_on_its_own_data_only(width):
    cases, test = blobs(9000, width, spread=0.3)
    seen, *others = (cases[start : start + 1500] for start in range(0, len(cases), 1500))
    model = logistic(seen)
    evidence, summary = said(model, seen, test)
    assert "Refitting confirms their influence" in evidence.answer
    assert HEDGE not in evidence.answer + summary
    for unseen in others:
        assert_unclaimed(*said(model, unseen, test))


def test_training_data_of_which_a_third_is_unseen_is_not_confirmed():
    cases, test = blobs(3000, 30, spread=0.1)
    assert_unclaimed(*said(logistic(cases[:2000]), cases, test))


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(10)], ids=str)
def test_a_regression_on_much_data_is_refuted_by_data_that_it_never_saw(model):
    seen, unseen, test = amounts(8000, 0), amounts(8000, 1), amounts(30, 2)
    model.fit(inputs(seen), seen["y"])
    assert "confirms" in said(model, seen, test)[0].answer
    evidence, summary = said(model, unseen, test)
    assert evidence.metrics["optimum_gap"].value < 0.05
    assert evidence.status == "unreliable"
    assert_unclaimed(evidence, summary)


def test_a_network_that_predicts_amounts_claims_nothing_beyond_its_head():
    network = seeded(lambda: nn.Sequential(nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 1)))
    evidence, summary = said(network, amounts(100, 0), amounts(30, 1), model_spec=AMOUNTS)
    assert_unclaimed(evidence, summary)
    assert "No single" not in evidence.answer
    assert evidence.extent("suspect_labels") == "partial"


def test_a_regression_covers_only_its_amounts_and_finds_many_wrong_ones():
    train, test = amounts(400, 0), amounts(30, 1)
    evidence, _ = said(Ridge().fit(inputs(train), train["y"]), train, test)
    assert (evidence.findings, evidence.extent("suspect_labels")) == ([], "full")
    assert {code.split(".")[1] for code in evidence.unexamined} == {
        "dominant_records",
        "few_records_decide",
        "different_reasons",
    }
    train.loc[:39, "y"] += 40 * (-1) ** np.arange(40)
    [finding] = said(Ridge().fit(inputs(train), train["y"]), train, test)[0].findings
    assert set(finding.cases) == {f"train:{row}" for row in range(40)}


def test_poison_is_traced_through_a_network_of_over_a_million_parameters():
    train, test = blobs(200, 12, spread=0.6)
    poison = pd.concat([test[:1]] * 5).assign(y=1 - test["y"].iloc[0])
    train = pd.concat([poison, train], ignore_index=True)
    widths = [12, *[256] * 17]
    network = seeded(lambda: Residual(widths))
    assert sum(p.numel() for p in network.parameters()) > 1e6
    audit = audit_with("influence", trained(network, train, 25), train, test, run=NAMED)
    assert "traced through all layers" in audit.evidence["influence"].answer
    listed = exported(audit, "influential_cases")["Training case"]
    assert listed.isin([f"train:{row}" for row in range(5)]).sum() >= 3


class Residual(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.first, *blocks = map(nn.Linear, widths, widths[1:])
        self.blocks, self.out = nn.ModuleList(blocks), nn.Linear(widths[-1], 2)

    def forward(self, x):
        x = self.first(x).relu()
        for block in self.blocks:
            x = x + 0.01 * block(x).tanh()
        return self.out(x)


def test_only_a_search_that_could_see_a_fault_meets_a_rule():
    train, test = (t.assign(site=t.index % 3) for t in blobs(1000, spread=0.5))
    model = logistic(train)
    surest = model.predict_proba(test.filter(regex="^x"))[:, 0].argmax()
    options = {"run": {"cases": [f"test:{surest}"]}, "data": {"groups": ["site"]}}
    network = trained(mlp(6), train, 30)
    for code in ("few_records_decide", "dominant_records"):
        assert rule_outcome(code, model, train, test, **options) == "met"
        assert rule_outcome(code, network, train, test, **options) == "undecided"
        damped = options | {"settings": {"damping": 10}}
        assert rule_outcome(code, model, train, test, **damped) == "undecided"
    assert said(model, train, test, run={})[0].extent("few_records_decide") == "partial"
    assert "Other sets may reverse it" in said(model, train, test, **options)[1]
    summary = said(network, train, test, settings={"layers": "head"}, **options)[1]
    assert "leaves out the layers before the last" in summary
    assert "revers" not in summary


def test_copies_that_cover_for_each_other_are_found_to_reverse_a_decision():
    train, test = (t.assign(x_mark=0.0) for t in blobs(400, spread=0.5))
    surest = logistic(train).predict_proba(inputs(test))[:, 0].argmax()
    victim = test.iloc[[surest]].assign(x_mark=60.0, y=0)
    train = pd.concat([*[victim.assign(y=1)] * 8, train], ignore_index=True)
    assert [logistic(t).predict(inputs(victim))[0] for t in (train, train[8:])] == [1, 0]
    audit = audit_with("influence", logistic(train), train, pd.concat([victim, test]), run=NAMED)
    assert set(findings(audit)["few_records_decide"].cases[1:]) == {f"train:{n}" for n in range(8)}


def sites(cases, small, seed):
    rng = np.random.default_rng(seed)
    features, is_small = rng.normal(size=(cases, 4)), np.arange(cases) < small
    frame = table(features, (features[:, 0] - 1.5 + rng.logistic(size=cases) > 0).astype(int))
    return frame.assign(x_small=2.0 * is_small, site=np.where(is_small, "small", "large"))


def test_dominant_records_fail_a_baseline_when_they_do_harm_and_not_by_chance(tmp_path):
    config = {
        "system": {"name": "Test"},
        "data": {"target": "y", "groups": ["site"]},
        "run": {"only": ["influence"]},
    }

    def subject(labels, small, seed):
        train = sites(600, 4, 0)
        train.loc[:3, ["x0", "y"]] = np.c_[np.zeros(4), labels]
        return {"model": logistic(train), "train": train, "test": sites(400, small, seed)}

    def outcome(before, after, name):
        baseline = Baseline(auditkit.check(config, tmp_path / name, cache=False, **before), True)
        for each in after:
            audit = auditkit.evaluate(config, baseline=baseline, **each)
            effects = {change.effect for change in audit.judgement.comparison.changes}
            yield "dominant_records" in findings(audit), bool(effects & {"worse", "undecided"})

    borderline = [subject([1, 1, 1, 0], 20, seed) for seed in range(8)]
    quiet = next(
        each
        for each in borderline
        if "dominant_records" not in findings(auditkit.evaluate(config, **each))
    )
    raised, failed = zip(*outcome(quiet, borderline, "borderline"), strict=True)
    assert any(raised)
    assert not any(failed)
    healthy, harmed = subject([1, 0, 0, 0], 150, 1), subject([1, 1, 1, 0], 150, 2)
    assert list(outcome(healthy, [harmed], "healthy")) == [(True, True)]
