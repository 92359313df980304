"""Performance, groups, data and robustness on amounts."""

import numpy as np
import pandas as pd
import pytest
from regression_kit import FUNCTION, NEW, TEST, TRAIN, X, codes, made_up, true_function
from sklearn import metrics
from sklearn.linear_model import Ridge

from auditkit import stats
from auditkit_performance.amounts import allowing_for_an_extreme, r_squared
from subjects import audit_with


def run(method, model, test, train=None, **sections):
    return audit_with(method, model, train, test, model_spec=FUNCTION, **sections).evidence[method]


def test_the_metrics_are_scikit_learns():
    model = Ridge().fit(X, TRAIN.y)
    evidence = audit_with("performance", model, TRAIN, TEST).evidence["performance"]
    predicted = model.predict(NEW)
    assert {name: metric.value for name, metric in evidence.metrics.items()} == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(TEST.y, predicted),
            "rmse": metrics.root_mean_squared_error(TEST.y, predicted),
            "r_squared": metrics.r2_score(TEST.y, predicted),
            "bias": (predicted - TEST.y).mean(),
        }
    )
    assert not evidence.findings
    assert not evidence.doubts


def test_intervals_cover_the_truth_when_people_repeat():
    rng, people, covered = np.random.default_rng(0), np.repeat(np.arange(100), 4), []
    for _ in range(400):
        signal, errors = rng.normal(size=(2, 100))[:, people]
        found = {
            np.sqrt(2 / np.pi): stats.mean_size(np.abs(errors), people),
            1.0: stats.mean_size(errors**2, people),
            0.5: r_squared(errors**2, signal + errors, people)[0],
        }
        covered.append([e.low <= truth <= e.high for truth, e in found.items()])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.035)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda table: table.c / 100, {"no_skill"}),
        (lambda table: -true_function(table), {"no_skill"}),
        (lambda table: true_function(table) + 1, {"biased"}),
    ],
)
def test_planted_faults_in_performance(model, expected):
    assert codes(run("performance", model, made_up(500, seed=1))) == expected


@pytest.mark.parametrize(
    ("draw", "variance"),
    [
        (lambda rng: rng.standard_t(3, 300), 3),
        (lambda rng: rng.lognormal(size=300) - np.exp(0.5), (np.e - 1) * np.e),
    ],
)
def test_intervals_hold_under_heavy_tails(draw, variance):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        errors = draw(rng)
        squares, recorded = errors**2, errors + rng.normal(0, variance**0.5, 300)
        mse = stats.mean_size(squares, worst=stats.unseen_extreme(squares))
        fit = allowing_for_an_extreme(r_squared(squares, recorded, None)[0], squares, recorded)
        covered.append([mse.low <= variance <= mse.high, fit.low <= 0.5])
    assert np.mean(covered, axis=0).min() >= 0.94


@pytest.mark.parametrize("column", ["a", "y"])
def test_two_sentinels_that_ruin_the_fit_are_named(column):
    test = made_up(3000, seed=2)
    test.loc[[5, 9], column] = 999
    audit = audit_with("performance", true_function, None, test, model_spec=FUNCTION)
    evidence, [table] = audit.evidence["performance"], audit.gathered.annex.exhibits["performance"]
    [finding] = [f for f in evidence.findings if f.code == "performance.extreme_errors"]
    assert (finding.severity, {row[0] for row in table.rows}) == ("warning", {"test:5", "test:9"})
    assert "test:5" not in evidence.model_dump_json()
    assert "R² is" in evidence.answer


def test_a_test_that_cannot_show_skill_leaves_a_doubt():
    assert run("performance", true_function, made_up(10, noise=3)).doubts
    assert run("performance", true_function, made_up(80).assign(y=1.0)).doubts


@pytest.mark.parametrize(("factor", "expected"), [(1, set()), (1.1, {"not_reproduced"})])
def test_deployed_amounts_may_be_rounded_but_not_different(factor, expected):
    test = made_up(200).assign(live=lambda table: (factor * true_function(table)).round(1))
    assert codes(run("performance", true_function, test, data={"predictions": "live"})) == expected


def test_group_gaps_are_found_and_measured():
    test, groups = made_up(600), {"groups": ["g"]}
    assert not codes(run("subgroups", true_function, test, data=groups))
    north = test.g == "north"
    noisy = test.assign(y=test.y + north * np.random.default_rng(1).normal(size=600))
    evidence = run("subgroups", true_function, noisy, data=groups)
    assert "north” the model is off by" in evidence.findings[0].message
    by_group = (noisy.y - true_function(noisy)).abs().groupby(noisy.g).mean()
    assert evidence.metrics["mean_error_gap"].value == pytest.approx(np.ptp(by_group.to_numpy()))
    evidence = run("subgroups", true_function, test.assign(y=test.y + 0.3 * north), data=groups)
    assert "too low on average" in evidence.findings[0].message


def test_planted_faults_in_the_data():
    train, test = made_up(400, 1), made_up(300)
    assert not codes(run("data", true_function, test, train))
    leaky = [table.assign(c=table.y * 3) for table in (test, train)]
    assert codes(run("data", true_function, *leaky)) == {"target_leak"}
    [drift] = run("data", true_function, test.assign(y=test.y + 2), train).findings
    assert (drift.code, drift.about) == ("data.drift", ["y"])
    copied = pd.concat([test, train[:40].assign(y=0.0)])
    evidence = run("data", true_function, copied, train)
    assert codes(evidence) >= {"overlap", "label_conflict"}
    honest = metrics.mean_absolute_error(test.y, true_function(test))
    assert evidence.metrics["mae_without_overlap"].value == pytest.approx(honest)


def test_a_jumpy_model_is_fragile_and_a_smooth_one_is_not():
    test = made_up(1000)
    smooth = run("robustness", true_function, test)
    assert (smooth.status, smooth.metrics["shift_rate.noise"].value) == ("ok", 0)
    assert not codes(smooth)
    jumpy = run("robustness", lambda table: 10.0 * (np.floor(1000 * table.a) % 2), test)
    assert jumpy.metrics["shift_rate.noise"].value == pytest.approx(0.5, abs=0.05)
    assert codes(jumpy) == {"fragile"}
