import numpy as np
import pandas as pd
import pytest
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from attribution_kit import Formula, attribute, effects, enumerated, normal_table
from subjects import german_credit


def is_exact(evidence):
    return evidence.procedure["solver"].startswith("exact")


def test_linear_values_equal_the_shap_package_summed_over_one_hot_columns(data_folder):
    import shap

    model, train, test = german_credit(data_folder)
    cases = [f"test:{row}" for row in range(5)]
    evidence, grounds = attribute("shap", model, train, test, cases, target="credit")
    columns = list(model.feature_names_in_)
    background, encoded = (model[0].transform(table) for table in (train, test))
    masker = shap.maskers.Independent(background, max_samples=len(train))
    theirs = shap.LinearExplainer(model[-1], masker).shap_values(encoded)
    numeric, categorical = (names for _, _, names in model[0].transformers_)
    levels = [len(values) for values in model[0].transformers_[1][1].categories_]
    owners = np.array([*numeric, *np.repeat(categorical, levels)])
    theirs = np.column_stack([theirs[:, owners == column].sum(axis=1) for column in columns])

    assert evidence.status == "ok"
    assert is_exact(evidence)
    for row, said in enumerate(grounds):
        sign = np.sign(model.decision_function(test)[row])
        assert len(said.reasons) == len(columns)
        np.testing.assert_allclose(effects(said, columns), sign * theirs[row], atol=1e-9)
    sizes = [evidence.metrics[f"importance.{column}"].value for column in columns]
    np.testing.assert_allclose(sizes, np.abs(theirs).mean(axis=0), atol=1e-5)


@pytest.mark.parametrize(
    ("stage", "additive"),
    [(SplineTransformer(), True), (PolynomialFeatures(), False), (KNNImputer(), False)],
)
def test_additivity_is_established_and_not_assumed(stage, additive):
    table = normal_table(340, 3)
    table["y"] = (table.x0 * table.x1 + table.x2 > 0).astype(int)
    if isinstance(stage, KNNImputer):
        table.loc[::50, "x2"] = np.nan
    train, test, columns = table[:300], table[300:], ["x0", "x1", "x2"]
    model = make_pipeline(stage, LogisticRegression()).fit(train[columns], train.y)
    evidence, [said] = attribute("shap", model, train, test)

    def score(rows):
        return model.decision_function(pd.DataFrame(rows, columns=columns))

    case = test[columns].to_numpy()[0]
    truth = enumerated(score, case, train[columns].to_numpy()).mean(axis=0)
    assert is_exact(evidence) == additive
    np.testing.assert_allclose(effects(said, columns), np.sign(score([case])) * truth, atol=1e-7)


def test_an_interaction_in_one_row_of_thousands_is_noticed():
    train, test = normal_table(3000, 4), normal_table(3000, 4, seed=1)
    test.loc[1234, ["x0", "x1"]] = 9.0
    model = Formula(lambda t: t.x0 + t.x1 + ((t.x0 > 8) & (t.x1 > 8)))
    assert not is_exact(attribute("shap", model, train, test, settings={"samples": 200})[0])


def test_an_interaction_that_shows_only_in_mixed_rows_is_noticed():
    table = normal_table(200, 2).assign(x1=lambda t: t.x0.abs() * (t.x0 < 0))
    table.loc[0, ["x0", "x1"]] = 0.0
    model = Formula(lambda t: t.x0 + (t.x0 > 0) * t.x1)
    assert not is_exact(attribute("shap", model, table, table)[0])


def test_a_case_outside_the_additive_range_is_sampled_instead():
    train, test = normal_table(300, 2), normal_table(3000, 2, seed=1)
    test.loc[1234, ["x0", "x1"]] = 9.0
    model = Formula(lambda t: t.x0 + t.x1 + 4 * ((t.x0 > 8) & (t.x1 > 8)))
    evidence, [said] = attribute("shap", model, train, test, ["test:1234"], settings={"cases": 10})
    assert is_exact(evidence)
    np.testing.assert_allclose(effects(said, ["x0", "x1"]), 11 - train[["x0", "x1"]].mean())


def test_three_classes_are_explained_against_the_runner_up():
    weights = np.random.default_rng(3).normal(size=(4, 3))
    train, test = normal_table(300, 4, classes=3), normal_table(30, 4, seed=1, classes=3)
    columns = list(train.columns[:4])
    _, [said] = attribute("shap", Formula(lambda t: t.to_numpy() @ weights), train, test)
    case = test[columns].iloc[0]
    second, first = np.argsort(case.to_numpy() @ weights)[-2:]
    truth = (weights[:, first] - weights[:, second]) * (case - train[columns].mean())
    np.testing.assert_allclose(effects(said, columns), truth, atol=1e-9)


def test_the_check_fails_on_a_model_that_changes_after_its_terms_are_measured():
    table = normal_table(100, 3)
    steady = Formula(lambda t: t.x0 + t.x1)
    assert attribute("shap", steady, table, table, cases=[])[0].status == "ok"
    drifting = Formula(lambda t: t.x0 + t.x1 * (2 if drifting.runs == steady.runs else 1))
    assert attribute("shap", drifting, table, table, cases=[])[0].status == "unreliable"


def test_a_constant_model_is_a_reliable_result_without_reasons():
    table = normal_table(40, 3)
    evidence, [said] = attribute("shap", Formula(lambda t: np.ones(len(t))), None, table)
    assert evidence.status == "ok"
    assert evidence.answer.startswith("No column")
    assert all(reason.low == reason.high == 0 for reason in said.reasons)


def test_a_summary_of_a_few_cases_is_refused_because_it_would_give_them_away():
    table = normal_table(40, 3)
    evidence, _ = attribute("shap", Formula(lambda t: t.x0), table, table[:4])
    assert evidence.status == "not_applicable"
