"""The evidence: what it says, that its checks can fail, and that nothing personal is in it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from influence_kit import blobs, effects, exported, findings, inputs, mlp, seeded, table, trained
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from auditkit import InputError
from auditkit_influence.head.estimator import HeadEstimator
from subjects import audit_with, fit_pipeline, german_credit

ESTIMATORS = [
    *({"estimator": name} for name in ("exact", "cg", "lissa", "ekfac")),
    *({"estimator": name, "layers": "all"} for name in ("cg", "lissa", "ekfac")),
]


def logistic(train, **fit):
    return LogisticRegression().fit(inputs(train), train["y"], **fit)


def evidence_for(*arguments, **options):
    return audit_with("influence", *arguments, **options).evidence["influence"]


def failed(evidence):
    return {check.name for check in evidence.checks if not check.passed}


def test_german_credit_is_reliable_private_and_repeatable(data_folder):
    subject, data = german_credit(data_folder), {"id": "applicant", "groups": ["sex"]}
    audit = audit_with("influence", *subject, "credit", data=data)
    evidence = audit.evidence["influence"]
    assert evidence.status == "ok"
    assert evidence.metrics["refit_correlation_shown"].value > 0.99
    assert evidence.metrics["refit_correlation_random"].value > 0.99
    assert [exhibit.kind for exhibit in evidence.exhibits if exhibit.kind != "annexed"] == ["curve"]
    assert evidence == evidence_for(*subject, "credit", data=data)
    assert "dominant_records" not in findings(audit)
    shown = exported(audit, "influential_cases")
    assert len(shown) == 30
    assert shown["Refitted change"].notna().all()


def test_breast_cancer_is_reliable_as_a_pipeline_and_as_a_network():
    features, labels = load_breast_cancer(return_X_y=True)
    frame = table((features - features.mean(0)) / features.std(0), labels)
    train, test = frame[:400], frame[400:]
    assert evidence_for(fit_pipeline(inputs(train), train["y"]), train, test).status == "ok"
    for steps in (10, 300):
        evidence = evidence_for(trained(mlp(30, 16), train, steps), train, test)
        assert evidence.status == "ok"
        assert any("not what training it afresh would give" in limit for limit in evidence.limits)
        assert any("last layer" in limit for limit in evidence.limits)


def test_weight_decay_is_inferred_for_a_converged_torch_model():
    train, test = blobs()
    model = trained(seeded(lambda: nn.Linear(5, 2).double()), train, 400, decay=0.05)
    evidence = evidence_for(model, train, test)
    assert evidence.procedure["Penalty"].startswith("L2 0.0500")
    assert evidence.procedure["Damping"] == "0"
    assert evidence.metrics["optimum_gap"].value < 1e-6


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("damping", [None, 10])
@pytest.mark.parametrize("fault", ["other data", "case weights", "stopped early"])
def test_a_model_that_is_not_fitted_to_the_data_is_unreliable(fault, damping):
    cases, test = blobs(600, 20, spread=0.2)
    train = cases[:300]
    model = {
        "other data": lambda: logistic(cases[300:]),
        "case weights": lambda: logistic(train, sample_weight=1 + 3 * train["y"]),
        "stopped early": lambda: LogisticRegression(max_iter=1).fit(inputs(train), train["y"]),
    }[fault]()
    assert failed(evidence_for(model, train, test, settings={"damping": damping})) == {
        "fitted_to_this_data"
    }


@pytest.mark.parametrize(
    "spoil", [np.negative, lambda e: 3 * e, lambda e: e / 9, lambda e: e[:, ::-1]]
)
def test_wrong_scores_fail_against_refits(spoil, monkeypatch):
    train, test = blobs()
    real = HeadEstimator.estimate
    monkeypatch.setattr(HeadEstimator, "estimate", lambda *given: spoil(real(*given)))
    evidence = evidence_for(logistic(train), train, test)
    assert failed(evidence) == {"refits_shown", "refits_random"}
    assert "does not confirm" in evidence.answer


def assert_unranked(audit, reason):
    evidence = audit.evidence["influence"]
    assert evidence.status == "unreliable"
    assert reason in evidence.answer
    assert not any([evidence.exhibits, evidence.arrays, evidence.findings, evidence.metrics])


@pytest.mark.parametrize("layers", ["head", "all"])
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"estimator": "lissa", "lissa_scale": 0.01}, "LiSSA diverged"),
        ({"estimator": "lissa", "lissa_scale": 1e9, "iterations": 5}, "solver stopped"),
        ({"estimator": "cg", "iterations": 1}, "solver stopped"),
    ],
)
def test_a_failed_solver_ranks_nothing(layers, settings, reason):
    train, test = blobs(classes=3)
    model = trained(mlp(classes=3), train)
    assert_unranked(
        audit_with("influence", model, train, test, settings=settings | {"layers": layers}), reason
    )


@pytest.mark.parametrize(("value", "reason"), [(0.0, "zero"), (np.nan, "not numbers")])
def test_empty_scores_rank_nothing(value, reason, monkeypatch):
    train, test = blobs()
    monkeypatch.setattr(HeadEstimator, "estimate", lambda _, t: np.full((len(t), 200), value))
    assert_unranked(audit_with("influence", logistic(train), train, test), reason)


@pytest.mark.parametrize("settings", ESTIMATORS, ids=str)
def test_a_right_copy_helps_and_a_wrong_copy_harms(settings):
    train, test = blobs(60)
    train = pd.concat([test[:1], test[:1].assign(y=1 - test["y"][0]), train])
    [scores] = effects(trained(mlp(), train, 30), train, test, settings, amount=1)
    assert scores[0] < 0 < scores[1]


def test_explanations_follow_the_decision():
    train, test = blobs(classes=3)
    model = logistic(train)
    audit = audit_with("influence", model, train, test, run={"cases": ["test:1", "train:4"]})
    grounds = audit.gathered.annex.decisions[0].grounds["influence"]
    assert all(check.passed for check in grounds.checks)
    rival, decided = model.predict_proba(inputs(test))[1].argsort()[-2:]
    toward = grounds.exhibits[0].shelves[0]
    assert toward.title == f"Pushed toward {decided}"
    rest = train.drop(index=int(toward.examples[0].case.split(":")[1]))
    before, after = (m.decision_function(inputs(test))[1] for m in (model, logistic(rest)))
    assert after[decided] - after[rival] < before[decided] - before[rival] - 0.01


@pytest.mark.parametrize("labels", [[0, 1], [0, 0, 1], [0] * 30 + [1], [0, 1, 2, 2]])
@pytest.mark.parametrize("network", [False, True])
def test_tiny_training_sets_give_evidence(labels, network):
    train = table(np.random.default_rng(0).normal(size=(len(labels), 5)), labels)
    model = trained(mlp(classes=max(labels) + 1), train, 10) if network else logistic(train)
    evidence = evidence_for(model, train, train, settings={"layers": "all"} if network else {})
    assert evidence.status in ("ok", "unreliable")
    assert "nan" not in evidence.answer


def test_identical_cases_give_evidence():
    train = table(np.ones((30, 2)), np.arange(30) % 2)
    assert evidence_for(logistic(train), train, train).status == "ok"


def test_a_thousand_classes_of_which_few_have_cases():
    train, test = blobs(60, classes=3)
    train["y"], test["y"] = train["y"] * 400, test["y"] * 400
    model = trained(mlp(classes=1000), train, 60)
    spec = {"classes": [str(number) for number in range(1000)]}
    evidence = evidence_for(model, train, test, model_spec=spec)
    assert evidence.status == "ok"
    assert "27 free parameters" in evidence.procedure["Parameters covered"]
    assert (
        evidence_for(model, train, test, settings={"layers": "all"}, model_spec=spec).status == "ok"
    )


def test_what_it_cannot_trace():
    train, test = blobs()
    tree = DecisionTreeClassifier().fit(inputs(train), train["y"])
    for model, cases in [(tree, train), (logistic(train), None), (logistic(train), train[::2])]:
        assert evidence_for(model, cases, test).status == "not_applicable"
    with pytest.raises(InputError, match="only a head"):
        evidence_for(logistic(train), train, test, settings={"layers": "all"})


def test_global_random_state_is_untouched():
    train, test = blobs(40)
    model, before = mlp(), torch.get_rng_state()
    evidence_for(model, train, test, settings={"layers": "all"})
    assert torch.equal(torch.get_rng_state(), before)


WITHOUT_TORCH = """
import sys
import auditkit
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, Ridge

flowers, kinds = load_iris(return_X_y=True, as_frame=True)
train = flowers.assign(y=kinds, site=flowers.index % 2)
for model, settings in [(LogisticRegression(max_iter=999), {"estimator": "cg"}), (Ridge(), {})]:
    config = {
        "system": {"name": "Test"},
        "data": {"target": "y", "groups": ["site"]},
        "run": {"only": ["influence", "subgroups", "performance"]},
        "methods": {"influence": settings},
    }
    audit = auditkit.evaluate(config, model=model.fit(flowers, kinds), train=train, test=train)
    assert [audit.evidence[name].status for name in config["run"]["only"]] == ["ok"] * 3
assert "torch" not in sys.modules
"""


def test_a_linear_model_is_audited_without_torch():
    subprocess.run([sys.executable, "-P", "-c", WITHOUT_TORCH], check=True)
