"""The explanation methods on amounts, each beside an independent calculation."""

import numpy as np
import pytest
import torch
from regression_kit import FUNCTION, NEW, TEST, TRAIN, X, audit, codes, made_up, true_function
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import shap
from auditkit.errors import InputError
from subjects import audit_with, fit_pipeline

ONE_CASE = {"cases": ["test:3"]}


def reasons(result, method, columns):
    assert result.evidence[method].status == "ok"
    found = {r.about: r.value for r in result.gathered.annex.decisions[0].grounds[method].reasons}
    return np.array([found[column] for column in columns])


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        RandomForestRegressor(5, max_depth=4, random_state=0),
        GradientBoostingRegressor(n_estimators=20),
        XGBRegressor(n_estimators=10, max_depth=3),
    ],
    ids=["ridge", "forest", "boosting", "xgboost"],
)
def test_exact_shap_is_the_shap_packages_in_the_targets_units(model, unit):
    if unit != 1 and not isinstance(model, Ridge):
        unit = unit ** (1 / 3)  # trees stop splitting on tiny amounts
    train, test = (table.assign(y=table.y * unit) for table in (TRAIN, TEST))
    model = clone(model).fit(X, train.y)
    if isinstance(model, Ridge):
        theirs = shap.LinearExplainer(model, shap.maskers.Independent(X, len(X))).shap_values(NEW)
    else:
        theirs = shap.TreeExplainer(model).shap_values(NEW)
    result = audit_with("shap", model, train, test, run=ONE_CASE)
    close = {"rtol": 1e-4, "atol": 1e-3 * unit}
    np.testing.assert_allclose(reasons(result, "shap", X), theirs[3], **close)
    sizes = [result.evidence["shap"].metrics[f"importance.{column}"].value for column in X]
    np.testing.assert_allclose(sizes, np.abs(theirs).mean(axis=0), **close)


def test_sampled_shap_shares_out_a_product_even_in_tiny_units():
    train, test = (made_up(n, n).assign(y=lambda t: 1e-8 * t.a * t.b) for n in (300, 60))
    result = audit_with(
        "shap", lambda t: 1e-8 * t.a * t.b, train, test, model_spec=FUNCTION, run=ONE_CASE
    )
    (a, b), others = test.loc[3, ["a", "b"]], train
    expected = [((a - others.a) * (b + others.b)).mean(), ((b - others.b) * (a + others.a)).mean()]
    found = reasons(result, "shap", "abc")
    np.testing.assert_allclose(found, 1e-8 * np.append(expected, 0) / 2, rtol=1e-6, atol=1e-16)


def test_lime_finds_a_linear_functions_terms_and_a_forbidden_column():
    train, test = made_up(400, 1), made_up(100)
    settings = {"forbidden": ["b", "c"]}
    result = audit_with(
        "lime", true_function, train, test, settings=settings, model_spec=FUNCTION, run=ONE_CASE
    )
    expected = [2, -1, 0] * (test.loc[3, list("abc")] - train[list("abc")].mean()).astype(float)
    np.testing.assert_allclose(reasons(result, "lime", "abc"), expected, atol=0.1)
    assert [finding.about for finding in result.evidence["lime"].findings] == [["b"]]


def test_the_reasons_lead_from_the_average_to_the_prediction():
    model = Ridge().fit(X, TRAIN.y)
    predicted = model.predict(NEW)
    rows = [predicted.argmin(), predicted.argmax()]
    result = audit_with("shap", model, TRAIN, TEST, run={"cases": [f"test:{r}" for r in rows]})
    for decision, row, sign in zip(result.gathered.annex.decisions, rows, (-1, 1), strict=True):
        assert float(decision.versus) == pytest.approx(model.predict(X).mean(), abs=0.5)
        assert {np.sign(reason.value) for reason in decision.reasons} == {sign}
        total = sum(reason.value for reason in decision.grounds["shap"].reasons)
        assert total == pytest.approx(predicted[row] - model.predict(X).mean())


def test_precedents_are_scikit_learns_neighbours():
    model = make_pipeline(StandardScaler(), Ridge()).fit(X, TRAIN.y)
    evidence = audit_with("cases", model, TRAIN, TEST, settings={"view": "embedding"})
    reused = make_pipeline(StandardScaler(), KNeighborsRegressor()).fit(X, TRAIN.y).predict(NEW)
    predicted, metrics = model.predict(NEW), evidence.evidence["cases"].metrics
    assert metrics["precedent_mae"].value == pytest.approx(np.abs(reused - TEST.y).mean())
    assert metrics["gap"].value == pytest.approx(np.abs(reused - predicted).mean())
    assert metrics["chance_gap"].value == pytest.approx(np.abs(reused - predicted[:, None]).mean())


def test_a_model_that_ignores_the_record_contradicts_precedent():
    test = made_up(200)
    result = audit_with(
        "cases",
        lambda t: true_function(t) + 9 * (t.a > 1),
        made_up(500, 1),
        test,
        model_spec=FUNCTION,
    )
    [finding] = result.evidence["cases"].findings
    assert set(finding.cases) >= {f"test:{row}" for row in np.flatnonzero(test.a > 1)}


def test_prototypes_are_those_of_the_predicted_amounts_thirds():
    train, test = made_up(300, 1), made_up(200)
    ours = audit_with("prototypes", true_function, train, test, model_spec=FUNCTION)
    thirds = np.argsort(np.argsort(true_function(train).to_numpy())) // 100
    shelves = ours.gathered.annex.exhibits["prototypes"][0].shelves
    shown = [{thirds[int(example.case[6:])] for example in shelf.examples} for shelf in shelves]
    assert shown == [{0}, {1}, {2}]
    assert ours.judgement.families == ["prototypes"]


def shown_effects(result):
    [gallery] = result.gathered.annex.decisions[0].grounds["influence"].exhibits
    examples = [example for shelf in gallery.shelves for example in shelf.examples]
    return {int(e.case[6:]): float(e.note.split()[2].replace("−", "-")) for e in examples}


@pytest.mark.parametrize(
    "model", [LinearRegression(), Ridge(30), Ridge(fit_intercept=False)], ids=str
)
def test_influence_is_what_scikit_learns_refits_give(model):
    result = audit_with("influence", model.fit(X, TRAIN.y), TRAIN, TEST, run=ONE_CASE)
    assert result.evidence["influence"].status == "ok"
    refits = [clone(model).fit(X.drop(row), TRAIN.y.drop(row)) for row in X.index]
    real = np.ravel([refit.predict(NEW[3:4]) for refit in refits]) - model.predict(NEW[3:4])
    shown = shown_effects(result)
    assert set(shown) == {*real.argsort()[:5], *real.argsort()[-5:]}
    np.testing.assert_allclose(list(shown.values()), real[list(shown)], rtol=0.05)
    misses = np.abs(np.ravel([r.predict(X[i : i + 1]) for i, r in enumerate(refits)]) - TRAIN.y)
    suspicion = result.gathered.arrays["influence"]["suspicion"]
    np.testing.assert_allclose(suspicion, misses / np.median(misses) * 0.6745, atol=1e-4)


def test_influence_copes_with_collinear_and_lone_categories_and_finds_a_typo():
    train, test = made_up(300, 1), made_up(50)
    train.loc[7, "y"], train.loc[9, "g"] = 40, "east"
    model = fit_pipeline(train.drop(columns="y"), train.y, LinearRegression())
    evidence = audit_with("influence", model, train, test).evidence["influence"]
    assert (evidence.status, codes(evidence)) == ("ok", {"suspect_labels"})
    assert evidence.findings[0].cases == ["train:7"]


def test_influence_on_a_networks_head():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    train, test = made_up(100, 1), made_up(20)
    result = audit_with(
        "influence",
        network,
        train,
        test,
        settings={"damping": 0},
        model_spec=FUNCTION,
        run=ONE_CASE,
    )
    with torch.no_grad():
        own, new = (network[:2](torch.tensor(t[list("abc")].to_numpy("f"))) for t in (train, test))
    own, new = own.double().numpy(), new.double().numpy()[3:4]
    whole = LinearRegression().fit(own, train.y).predict(new)
    for row, effect in shown_effects(result).items():
        refit = LinearRegression().fit(np.delete(own, row, 0), train.y.drop(row))
        assert effect == pytest.approx((refit.predict(new) - whole)[0], rel=0.05)


def test_influence_says_when_it_cannot_be_trusted_or_used():
    other = Ridge().fit(X[:100], TRAIN.y[:100])
    assert audit_with("influence", other, TRAIN, TEST).evidence["influence"].status == "unreliable"
    trees = GradientBoostingRegressor(n_estimators=2).fit(X, TRAIN.y)
    evidence = audit_with("influence", trees, TRAIN, TEST).evidence["influence"]
    assert (evidence.status, "least squares" in evidence.answer) == ("not_applicable", True)
    with pytest.raises(InputError, match="for classifiers only"):
        audit(other, run={"only": ["influence"]}, methods={"influence": {"estimator": "cg"}})
