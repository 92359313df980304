"""A copy, exact or near, is no precedent and no typical case."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from case_projects import loan_project, loans
from PIL import Image
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import auditkit
from auditkit.similarity import copies
from subjects import audit_with


def numbers(size, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(size, 5))).add_prefix("x")
    return table.assign(y=(table["x0"] + rng.normal(size=size) > 0).astype(int))


def fitted(model, train):
    return model.fit(train.drop(columns="y"), train["y"])


def precedents_of(decision):
    examples = decision.grounds["cases"].exhibits[0].shelves[0].examples
    return [example.case for example in examples[1:]]


def typical(audit):
    return [d.case for d in audit.gathered.annex.decisions if "typical" in d.chosen_as]


def compressed(picture):
    saved = io.BytesIO()
    Image.fromarray(picture).save(saved, "JPEG", quality=80)
    return np.asarray(Image.open(saved))


def test_a_compressed_scan_is_not_its_own_precedent(data_folder):
    arrays = np.load(data_folder / "breastmnist.npz")
    pictures, labels = arrays["train_images"], arrays["train_labels"][:, 0]
    test = np.array([*map(compressed, pictures[:60]), *arrays["val_images"][:40]])
    torch.manual_seed(0)
    layers = [torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(48, 2)]
    run = {"only": ["cases"], "cases": [f"test:{row}" for row in range(8)]}
    audit = auditkit.evaluate(
        {"system": {"name": "Test"}, "run": run},
        model=torch.nn.Sequential(*layers),
        train=(pictures, labels),
        test=(test, np.append(labels[:60], arrays["val_labels"][:40])),
    )
    for decision in audit.gathered.annex.decisions:
        assert decision.case.replace("test", "train") not in precedents_of(decision)


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_copied_test_cases_change_no_figure_and_are_never_typical(jitter):
    train, fresh = numbers(300, 0), numbers(60, 1)
    model = fitted(LogisticRegression(), train)
    test = pd.concat([fresh, train + np.array([jitter] * 5 + [0])]).astype({"y": int})
    honest, padded = (audit_with("cases", model, train, own) for own in (fresh, test))
    for name in ("agreement", "precedent_accuracy", "model_accuracy"):
        values = [audit.evidence["cases"].metrics[name].value for audit in (honest, padded)]
        assert values[0] == values[1]
    assert typical(padded) == typical(honest) != []


def test_a_duplicated_precedent_votes_once():
    train, test = numbers(100, 0), numbers(50, 1)
    model = fitted(LogisticRegression(), train)
    audit = audit_with("cases", model, pd.concat([train] * 5), test, run={"cases": ["test:0"]})
    rows = [int(case[6:]) % 100 for case in precedents_of(audit.gathered.annex.decisions[0])]
    assert len(set(rows)) == 5


def test_the_typical_case_is_the_same_from_the_cache_and_under_a_time_limit(tmp_path, monkeypatch):
    searches, search = [], copies.search
    monkeypatch.setattr(copies, "search", lambda *given: searches.append(1) or search(*given))
    project = loan_project(tmp_path, test=pd.concat([loans(100), loans(20, 120)]))
    project.config["run"]["only"] = ["data", "cases"]
    audits = [project.audit(cache=True)]
    assert len(searches) == 1
    audits.append(project.audit(cache=True))
    assert "cases" in audits[1].gathered.cached
    project.config["run"] |= {"time_limits": {"cases": 300}, "seed": 1}
    audits.append(project.audit())
    [case] = typical(audits[0])
    assert int(case[5:]) >= 100
    for audit in audits:
        [decision] = [d for d in audit.gathered.annex.decisions if "typical" in d.chosen_as]
        assert decision.case == case
        assert "cases" in decision.grounds


@pytest.mark.parametrize(
    ("model", "family"),
    [
        (DummyClassifier(), None),
        (LogisticRegression(), "cases"),
        (GradientBoostingClassifier(n_estimators=30, random_state=0), "cases"),
    ],
)
def test_precedents_explain_no_constant_model(model, family):
    train = numbers(400, 0)
    evidence = audit_with("cases", fitted(model, train), train, numbers(200, 1)).evidence["cases"]
    assert (evidence.status, evidence.family) == ("ok", family)
