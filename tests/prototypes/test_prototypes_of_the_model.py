"""Prototypes count as an explanation only where they tell what the model answers."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression

import auditkit
from subjects import audit_with

COLUMNS = [f"x{at}" for at in range(30)]
SPEC = {"columns": COLUMNS, "classes": ["0", "1"], "positive": "1"}


def cases(rows, seed):
    table = pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 30)), columns=COLUMNS)
    return table.assign(y=(table.x0 > 0).astype(int))


TRAIN, TEST = cases(600, 0), cases(300, 1)


def audit(model, test=TEST, **settings):
    return audit_with("prototypes", model, TRAIN, test, settings=settings, model_spec=SPEC)


def prototypes(done):
    text = done.gathered.annex_files["prototypes/prototypes.csv"].decode("utf-8-sig")
    rows = [row for row in csv.DictReader(io.StringIO(text)) if row["Role"] == "prototype"]
    return {int(row["Case"][6:]): row["Class"] for row in rows}


def second_column(table):
    return expit(table["x1"])


def test_they_follow_the_models_decisions_and_columns_and_not_the_labels():
    done = audit(second_column)
    assert all(int(name) == (TRAIN.x1[row] > 0) for row, name in prototypes(done).items())
    assert done.judgement.families == ["prototypes"]
    unweighted = audit(second_column, space="columns").evidence["prototypes"].metrics["accuracy"]
    assert done.evidence["prototypes"].metrics["accuracy"].low > max(unweighted.high, 0.85)


def test_answers_that_likeness_cannot_tell_are_not_explained():
    done = audit(lambda table: 1000 * table[COLUMNS].sum(axis=1) % 1)
    failed = [check.name for check in done.evidence["prototypes"].checks if not check.passed]
    assert (failed, done.judgement.families) == (["reproduces_model"], [])


def test_a_model_of_a_rare_event_is_explained_by_its_highest_scores():
    done = audit(lambda table: expit(table["x1"] - 6))
    edge = TRAIN.x1.quantile(0.8)
    for row, name in prototypes(done).items():
        assert (name == "least likely 0") == (TRAIN.x1[row] > edge)
    assert done.judgement.families == ["prototypes"]
    assert all("prototypes" in each.grounds for each in done.gathered.annex.decisions)


def test_a_fresh_test_sample_leaves_the_checks_as_they_were():
    first, second = (audit(second_column, cases(40, seed)) for seed in (2, 3))
    assert first.evidence["prototypes"].checks == second.evidence["prototypes"].checks


@pytest.mark.parametrize("model", [DummyClassifier(), DummyRegressor()], ids=str)
def test_a_constant_model_is_explained_by_no_family(model):
    train, test = (table[["x0", "x1", "y"]] for table in (TRAIN, TEST))
    methods = ["prototypes", "shap", "lime"]
    config = {"system": {"name": "Test"}, "data": {"target": "y"}, "run": {"only": methods}}
    model.fit(train[["x0", "x1"]], train.y)
    done = auditkit.evaluate(config, model=model, train=train, test=test)
    assert done.judgement.families == []
    assert [done.evidence[name].status for name in methods] == ["ok"] * 3
    assert "explain nothing about the model" in done.evidence["prototypes"].answer


@pytest.mark.parametrize("seed", range(10))
def test_a_model_of_a_few_flags_is_explained(seed):
    rng = np.random.default_rng(seed)
    flags = pd.DataFrame(1.0 * (rng.random((900, 4)) < (0.1, 0.5)[seed % 2])).add_prefix("x")
    table = flags.assign(y=2 * flags @ rng.normal(size=4) + rng.logistic(size=900) > 0)
    model = LogisticRegression().fit(flags[:600], table.y[:600])
    done = audit_with("prototypes", model, table[:600], table[600:])
    assert done.judgement.families == ["prototypes"]
