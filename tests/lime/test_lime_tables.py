import numpy as np
import pandas as pd
import pytest

from attribution_kit import Formula, attribute, effects, failed, normal_table
from auditkit.attribution.draws import draw
from auditkit_lime.surrogate import SurrogateFitter, neighbours
from subjects import german_credit

FEW = {"cases": 10}


def test_the_fit_equals_scikit_learns_regression_on_the_same_neighbours():
    from sklearn.linear_model import LinearRegression

    def score(keep):
        return np.tanh(keep @ np.linspace(-1, 1, 8)) + keep[:, 0] * keep[:, 1]

    fit = SurrogateFitter().fit(score, draw(8, 2000, np.random.default_rng(0)))
    keep = neighbours(8, 2000, np.random.default_rng(0))[1:]
    theirs = LinearRegression().fit(keep, score(keep))
    np.testing.assert_allclose(fit.values, theirs.coef_, atol=1e-4)
    assert fit.quality["fit"] == pytest.approx(theirs.score(keep, score(keep)), abs=0.005)


def test_intervals_cover_the_limit_of_many_samples_about_95_times_in_100():
    def score(keep):
        return np.tanh(keep @ np.linspace(-2, 2, 12))

    truth = SurrogateFitter().fit(score, draw(12, 400_000, np.random.default_rng(0))).values
    fits = [
        SurrogateFitter().fit(score, draw(12, 200, np.random.default_rng(s))) for s in range(1, 200)
    ]
    covered = [e.low <= t <= e.high for f in fits for e, t in zip(f.estimates, truth, strict=True)]
    assert 0.93 < np.mean(covered) < 0.97


def test_a_linear_pipeline_gets_its_true_effects_in_the_users_columns(data_folder):
    model, train, test = german_credit(data_folder)
    evidence, [said] = attribute("lime", model, train, test, target="credit", settings=FEW)
    columns, case = list(model.feature_names_in_), test.iloc[[0] * len(train)]
    own = model.decision_function(case)[0]
    truth = [
        own - model.decision_function(case.assign(**{c: train[c].array})).mean() for c in columns
    ]
    np.testing.assert_allclose(effects(said, columns), np.sign(own) * np.array(truth), atol=0.015)
    assert evidence.status == "ok"
    assert evidence.metrics["fit"].low > 0.95
    assert not said.complete


def test_each_of_three_classes_has_its_own_fit_and_a_poor_one_is_flagged():
    def logits(t):
        return np.column_stack([9 + t.x0, t.x1, 3 * np.sin(40 * t.x2 * t.x3)])

    table = normal_table(500, 4, classes=3)
    runner_up = 1 + logits(table)[:, 1:].argmax(axis=1)
    test = pd.concat([table[runner_up == 1][:19], table[runner_up == 2][:1]])
    cases = ["test:0", "test:19"]
    smooth, rough = attribute("lime", Formula(logits), table, test, cases)[1]
    assert failed(smooth) == []
    assert failed(rough) == ["local_fit"]


def test_a_surrogate_that_misses_the_models_prediction_is_flagged():
    fitter = SurrogateFitter()
    fit = fitter.fit(lambda k: k.sum(1) + 9.0 * k.all(1), draw(40, 999, np.random.default_rng(0)))
    assert [check.name for check in fitter.checks([fit]) if not check.passed] == ["own_prediction"]


def test_fits_that_differ_between_seeds_are_flagged():
    fitter, noise = SurrogateFitter(), np.random.default_rng(1)
    fit = fitter.fit(lambda k: noise.normal(size=len(k)), draw(20, 999, np.random.default_rng(0)))
    assert "stability" in [check.name for check in fitter.checks([fit]) if not check.passed]


def test_a_category_stored_as_integers_is_one_feature_with_values_that_occur():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"region": rng.choice([10, 20, 70], 90), "y": np.arange(90) % 2})
    table.loc[0, "region"] = 20

    def score(rows):
        assert rows.region.dtype == np.int64
        assert set(rows.region) <= {10, 20, 70}
        return 3.0 * (rows.region == 20) - 1

    [reason] = attribute("lime", Formula(score), None, table, settings=FEW)[1][0].reasons
    assert reason.value == pytest.approx(3 * (table.region != 20).mean(), abs=1e-3)


def test_one_seed_gives_the_same_values_and_another_seed_close_ones():
    table, model = normal_table(300, 5), Formula(lambda t: np.tanh(t.x0 + t.x1) + t.x2)
    first, again, other = (
        attribute("lime", model, None, table, seed=s, settings=FEW) for s in (0, 0, 1)
    )
    assert first == again
    columns = table.columns[:5]
    assert first[1] != other[1]
    np.testing.assert_allclose(
        effects(first[1][0], columns), effects(other[1][0], columns), atol=0.05
    )


def test_a_constant_model_is_a_reliable_result():
    model = Formula(lambda t: np.ones(len(t)))
    evidence, _ = attribute("lime", model, None, normal_table(30, 3), settings=FEW)
    assert evidence.status == "ok"
    assert evidence.answer.startswith("No column")
