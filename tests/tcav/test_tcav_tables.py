"""Concepts as conditions on columns."""

import numpy as np
import pandas as pd
import pytest
import torch
from tcav_kit import about, is_cleared, values
from torch import nn

from auditkit.errors import InputError
from auditkit_tcav.conditions import part_rows
from auditkit_tcav.settings import Condition
from subjects import audit_with, fit_pipeline, german_credit

FEMALE = {"female": {"column": "sex", "equals": "female"}}


def applicants(bias, rows=1500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "sex": rng.choice(["female", "male"], rows),
            "income": rng.normal(size=rows),
            "age": rng.integers(18, 70, rows),
        }
    )
    score = 2 * table["income"] - bias * (table["sex"] == "female") + rng.logistic(size=rows)
    table["y"] = np.where(score > 0, "grant", "refuse")
    return table[:1000], table[1000:]


def audit(bias, concepts=FEMALE, inputs=("sex", "income", "age"), classifier=None, **settings):
    train, test = applicants(bias)
    model = fit_pipeline(train[list(inputs)], train["y"], classifier)
    settings = {"concepts": concepts, "permutations": 999} | settings
    return audit_with("tcav", model, train, test, settings=settings, policy={"min_methods": 1})


def test_a_linear_model_s_effect_is_that_of_changing_the_column():
    result = audit(2, forbidden=["female"])
    train, test = applicants(2)
    model, granted = fit_pipeline(train.drop(columns="y"), train["y"]), test[test["y"] == "grant"]
    odds = [model.decision_function(granted.assign(sex=sex)).mean() for sex in ("female", "male")]
    measured = values(result.evidence["tcav"])["log_odds_effect.female.refuse"]
    assert measured == pytest.approx(odds[0] - odds[1])
    assert result.verdict == "fail"


def test_a_modest_use_of_a_column_is_significant_beside_much_larger_ones():
    assert values(audit(0.3).evidence["tcav"])["p_value.female.refuse.embedding"] <= 0.002


def test_a_significant_effect_below_the_stated_size_is_not_called_no_reliance():
    result = audit(0.3, forbidden=["female"], min_effect=0.2)
    answer = "The model responds to “female”, but by too little to count as reliance."
    assert (is_cleared(result), result.evidence["tcav"].answer) == (True, answer)


@pytest.mark.parametrize("sex", ["female", "male"])
@pytest.mark.parametrize(("log_odds", "fails"), [(1.0, True), (0.1, False)])
def test_a_forbidden_concept_that_multiplies_a_rare_risk_fails(sex, log_odds, fails):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.choice(["female", "male"], 4000), "x": rng.normal(size=4000)})
    table["y"] = np.where(rng.random(4000) < 0.015, "fraud", "sound")
    model = fit_pipeline(table[["sex", "x"]], table["y"])
    model[-1].coef_[:], model[-1].intercept_[:] = [0.3, -log_odds, 0], 5
    risks = [model.predict_proba(table.assign(sex=s))[:, 0].mean() for s in ("female", "male")]
    assert risks[0] / risks[1] == pytest.approx(np.exp(log_odds), rel=0.03)
    assert risks[0] < 0.02
    settings = {"concepts": {sex: {"column": "sex", "equals": sex}}, "forbidden": [sex]}
    result = audit_with(
        "tcav", model, table[:2000], table[2000:], settings=settings, policy={"min_methods": 1}
    )
    assert result.verdict == "fail" if fails else is_cleared(result)
    real = (risks[0] - risks[1]) * (1 if sex == "female" else -1)
    measured = values(result.evidence["tcav"])[f"effect.{sex}.fraud"]
    assert measured == pytest.approx(real, rel=0.1)


def test_a_loan_s_duration_is_relied_on(data_folder):
    settings = {"concepts": {"long": {"column": "duration_months", "min": 30}}}
    result = audit_with("tcav", *german_credit(data_folder), "credit", settings)
    assert about(result.evidence["tcav"], "relies_on_concept") == [["long"]]


def test_a_fair_model_passes():
    assert is_cleared(audit(0, forbidden=["female"]))


def test_opposite_conditions_are_confounded():
    evidence = audit(2, FEMALE | {"male": {"column": "sex", "one_of": ["Male"]}}).evidence["tcav"]
    assert about(evidence, "confounded_concepts") == [["female", "male"]]


def test_a_table_without_concepts_is_not_applicable():
    assert audit(2, {}).evidence["tcav"].status == "not_applicable"


def test_a_perceptron_is_tested_at_its_hidden_layer_without_training_data():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(400, 3)), columns=["a", "b", "c"])
    table["y"] = (table["a"] > 0).astype(int)
    network = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)).requires_grad_(False)
    network[0].weight.copy_(torch.eye(3))
    network[0].bias.zero_()
    network[2].weight.copy_(torch.tensor([[5.0, 0, 0]]))
    network[2].bias.zero_()
    concepts = {name: {"column": name, "min": 0} for name in "ab"}
    evidence = audit_with("tcav", network, None, table, settings={"concepts": concepts}).evidence
    assert evidence["tcav"].procedure["Layers"] == "1"
    assert about(evidence["tcav"], "relies_on_concept") == [["a"]]


def test_conditions_join_and_a_missing_cell_is_on_neither_side():
    table = pd.DataFrame({"age": [20, 25, 40, np.nan, np.nan], "code": [1.0, 1, 1, 1, 2]})
    conditions = [Condition(column="age", max=25), Condition(column="code", equals="1")]
    meets, breaks = part_rows(table, conditions, "key")
    assert (np.flatnonzero(meets).tolist(), np.flatnonzero(breaks).tolist()) == ([0, 1], [2, 4])


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("age < 25", "a concept is a condition"),
        ({"column": "age + 1", "max": 25}, "no column 'age \\+ 1'"),
        ({"column": "sex", "equals": "femal"}, "did you mean 'female'"),
        ({"column": "sex", "min": 1}, "need numbers"),
        ({"column": "age"}, "needs equals"),
        ({"column": "age", "below": 3}, "unknown key methods.tcav.concepts.bad.below"),
        ({"column": "age", "min": 200}, "0 examples"),
    ],
)
def test_a_wrong_condition_is_refused(definition, message):
    with pytest.raises(InputError, match=message):
        audit(0, {"bad": definition})
