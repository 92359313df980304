"""Error rates and coverage, on simulated models whose truth is known."""

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

from auditkit import stats
from auditkit.plugin import Task
from auditkit_performance.calibration import Forecasts, miscalibration, recalibrate
from auditkit_performance.classes import log_loss
from auditkit_performance.skill import skill_at_classes

RUNS = 200


def simulate(rng, people, repeats=1, scale=1.0, centre=-1.0, spread=1.5):
    logits = rng.normal(centre, spread, people)
    happened = rng.random(people) < special.expit(logits)
    who = np.repeat(np.arange(people), repeats)
    return Forecasts(
        special.expit(scale * logits)[who], happened[who], who if repeats > 1 else None
    )


def flagged(forecasts):
    return bool(miscalibration(forecasts, forecasts.error(), 0.05))


@pytest.mark.parametrize(
    "design",
    [
        {"people": 20},
        {"people": 300},
        {"people": 100, "repeats": 5},
        {"people": 170, "spread": 8},
        {"people": 1000, "centre": -5},
    ],
)
def test_a_calibrated_model_is_rarely_flagged_and_its_error_may_be_zero(design):
    rng = np.random.default_rng(0)
    runs = [simulate(rng, **design) for _ in range(RUNS)]
    assert np.mean([flagged(run) for run in runs]) <= 0.05
    assert np.mean([run.error().low == 0 for run in runs]) >= 0.95


@pytest.mark.parametrize("design", [{"people": 150}, {"people": 1000, "spread": 12}])
def test_tripled_logits_are_caught(design):
    rng = np.random.default_rng(0)
    assert np.mean([flagged(simulate(rng, scale=3, **design)) for _ in range(RUNS)]) >= 0.95


def test_a_sure_but_slight_miscalibration_is_no_warning():
    forecasts = simulate(np.random.default_rng(0), 100_000, scale=1.1)
    assert recalibrate(forecasts).p_value < 1e-6
    assert not flagged(forecasts)


def test_the_slope_is_a_logistic_regressions():
    forecasts = simulate(np.random.default_rng(0), 500, scale=2)
    odds = special.logit(forecasts.stated)[:, None]
    fitted = LogisticRegression(C=1e12, tol=1e-9).fit(odds, forecasts.happened)
    assert recalibrate(forecasts).slope == pytest.approx(fitted.coef_[0, 0], rel=1e-4)


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize(("people", "spread"), [(60, 8), (400, 1.5)])
def test_log_loss_and_calibration_error_cover(people, spread, repeats):
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, spread, 1_000_000)
    true, stated = special.expit(logits), special.expit(2 * logits)
    loss = np.mean(true * np.logaddexp(0, -2 * logits) + (1 - true) * np.logaddexp(0, 2 * logits))
    covered = []
    for _ in range(RUNS):
        run = simulate(rng, people, repeats, scale=2, spread=spread)
        probabilities = np.column_stack([1 - run.stated, run.stated])
        measured = log_loss(Task(("a", "b")), probabilities, run.happened.astype(int), run.people)
        error, true_error = run.error(), np.abs(true[:50_000] - stated[:50_000]).mean()
        covered.append(
            [measured.low <= loss <= measured.high, error.low <= true_error <= error.high]
        )
    assert (np.mean(covered, axis=0) >= 0.93).all()


@pytest.mark.parametrize(("people", "repeats", "classes"), [(10, 1, 2), (50, 6, 2), (300, 1, 5)])
def test_guessing_is_almost_never_let_through(people, repeats, classes):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(people), repeats)
    draws = [rng.dirichlet(np.ones(classes), people)[who] for _ in range(500)]
    outcomes = [
        skill_at_classes(stats.auc(scores, who % classes, who), len(who)) for scores in draws
    ]
    assert sum(not o.findings and o.examined[0].extent == "full" for o in outcomes) <= 2


@pytest.mark.parametrize("people", [12, 40, 150])
def test_a_useful_model_is_not_condemned_on_few_cases(people):
    rng, labels = np.random.default_rng(0), np.arange(people) % 4 == 0
    draws = [rng.normal(size=people) + 0.95 * labels for _ in range(500)]  # an AUC of 0.75
    assert (
        np.mean([bool(skill_at_classes(stats.auc(s, labels), people).findings) for s in draws])
        <= 0.01
    )


def test_a_model_is_not_too_cautious_for_want_of_one_confident_error():
    def run(cases):
        """One error in 100 is stated, and none happens."""
        stated = np.resize([0.01, 0.99, 0.01, 0.99, 0.1], cases)
        return Forecasts(stated, stated > 0.5, None)

    assert recalibrate(run(250)).is_costly(scale=1)
    assert not flagged(run(250))
    assert flagged(run(5000))
