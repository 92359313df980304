import numpy as np
import pandas as pd
import pytest

from attribution_kit import Formula, attribute, effects, enumerated, normal_table
from auditkit.attribution.draws import draw
from auditkit_shap.checks import agreement_check
from auditkit_shap.leverage import design
from auditkit_shap.parts import ShapleyFitter

FEW = {"cases": 10, "samples": 3000}


def network(width, seed=0):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(width, 6)) * 1.5 / width**0.5, rng.normal(size=6)
    return lambda rows: np.tanh(np.asarray(rows) @ first + 0.5) @ second


def game(score, plan):
    return plan.values(score(plan.masks.astype(float)))


@pytest.mark.parametrize("players", [1, 2, 3, 6])
def test_small_games_are_enumerated(players):
    plan, score = design(players, 31, np.random.default_rng(0)), network(players)
    assert plan.exact
    truth = enumerated(score, np.ones(players), [np.zeros(players)])[0]
    np.testing.assert_allclose(game(score, plan), truth, atol=1e-12)


def test_sampling_is_exact_for_pairwise_interactions_and_unbiased_beyond():
    rng, ones, zeros = np.random.default_rng(0), np.ones(10), [np.zeros(10)]
    pairs = rng.normal(size=(10, 10))

    def quadratic(rows):
        return np.einsum("ni,ij,nj->n", rows, pairs, rows)

    truth = enumerated(quadratic, ones, zeros)[0]
    np.testing.assert_allclose(game(quadratic, design(10, 30, rng)), truth, atol=1e-5)
    runs = np.array([game(lambda z: z[:, :3].prod(1), design(10, 20, rng)) for _ in range(4000)])
    error = runs.mean(axis=0) - np.where(np.arange(10) < 3, 1 / 3, 0)
    assert (np.abs(error) < 3.5 * runs.std(axis=0) / len(runs) ** 0.5).all()


def test_intervals_cover_full_enumeration_on_12_features_about_95_times_in_100():
    train, test, score = normal_table(1500, 12), normal_table(10, 12, seed=1), network(12)
    columns, covered = list(train.columns[:12]), []
    cases = test[columns].to_numpy()[:4]
    truths = [
        np.sign(score(case)) * enumerated(score, case, train[columns].to_numpy()).mean(axis=0)
        for case in cases
    ]
    for seed in range(25):
        names = [f"test:{row}" for row in range(4)]
        _, grounds = attribute("shap", Formula(score), train, test, names, seed, settings=FEW)
        for said, truth in zip(grounds, truths, strict=True):
            assert said.reliable
            low, high = (effects(said, columns, end) for end in ("low", "high"))
            covered += list((low <= truth) & (truth <= high))
    assert 0.92 < np.mean(covered) < 0.98


def test_intervals_from_a_single_design_cover_about_95_times_in_100():
    score, fitter = network(12), ShapleyFitter()
    truth = enumerated(score, np.ones(12), [np.zeros(12)])[0]
    fits = [fitter.fit(score, draw(12, 72, np.random.default_rng(seed))) for seed in range(300)]
    covered = [e.low <= t <= e.high for f in fits for e, t in zip(f.estimates, truth, strict=True)]
    assert 0.93 < np.mean(covered) < 0.98


def test_the_summary_is_not_inflated_by_sampling_noise():
    train, test = normal_table(2000, 8), normal_table(2000, 8, seed=1)
    model = Formula(lambda t: t.x0 * t.x1 + t.x2)
    evidence, _ = attribute("shap", model, train, test, cases=[])
    case, rest = test, train.mean()
    truths = {
        "x0": (case.x0 * (case.x1 + rest.x1) - rest.x0 * case.x1 - (train.x0 * train.x1).mean())
        / 2,
        "x2": case.x2 - rest.x2,
    }
    for column, truth in truths.items():
        size = evidence.metrics[f"importance.{column}"]
        assert size.low < truth.abs().mean() < size.high
        assert size.value == pytest.approx(truth.abs().mean(), rel=0.1)
    assert evidence.metrics["importance.x5"].high == 0


def test_60_features_none_is_forced_to_zero_and_the_background_is_in_the_error_bars():
    test, columns = normal_table(10, 60), [f"x{at}" for at in range(60)]
    first, second = (
        attribute(
            "shap", Formula(network(60)), normal_table(60, 60, seed), test, settings={"cases": 10}
        )[1][0]
        for seed in (1, 2)
    )
    assert effects(first, columns).all()
    reaches = [effects(said, columns, "high") - effects(said, columns) for said in (first, second)]
    within = np.abs(effects(first, columns) - effects(second, columns)) < np.hypot(*reaches)
    assert within.mean() > 0.85


def test_a_background_of_20000_by_350_is_sampled_in_blocks_and_recorded():
    model = Formula(network(350))
    train, test = normal_table(20_000, 350), normal_table(10, 350, seed=1)
    evidence, _ = attribute("shap", model, train, test, cases=[], settings=FEW)
    assert "8 for each case, drawn from 10,000 of 20,000" in evidence.procedure["background"]
    assert model.largest_batch <= 8192


def test_the_model_gets_its_own_names_and_types_and_only_values_that_occur():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "region": rng.choice([10, 20, 70], 80),
            "job": pd.Categorical(rng.choice(["clerk", "nurse"], 80), ["nurse", "clerk", "chef"]),
            "owner": rng.random(80) < 0.5,
            "income": np.where(rng.random(80) < 0.1, np.nan, rng.normal(size=80)),
            "y": np.arange(80) % 2,
        }
    )

    def score(rows):
        assert rows.dtypes.equals(table.dtypes[:-1])
        assert set(rows.region) <= {10, 20, 70}
        return (rows.region == 20) * rows.income.fillna(1) + rows.job.cat.codes * rows.owner

    evidence, [said] = attribute("shap", Formula(score), table[:60], table[60:])
    assert evidence.status == "ok"
    assert sorted(reason.about for reason in said.reasons) == sorted(table.columns[:-1])


def test_an_unused_column_is_never_given_a_sign():
    train, test, score = normal_table(500, 30), normal_table(10, 30, seed=1), network(5)
    cases = [f"test:{row}" for row in range(10)]
    model = Formula(lambda t: score(t.iloc[:, :5]))
    for said in attribute("shap", model, train, test, cases, settings=FEW)[1]:
        assert all(r.low <= 0 <= r.high for r in said.reasons if int(r.about[1:]) >= 5)


def test_one_seed_gives_the_same_values_whatever_was_explained_before():
    train, test, model = normal_table(200, 9), normal_table(20, 9, seed=1), Formula(network(9))
    first = attribute("shap", model, train, test, ["test:3"], settings=FEW)
    second = attribute("shap", model, train, test, ["test:1", "test:3"], settings=FEW)
    assert first[0] == second[0]
    assert first[1][0] == second[1][1]


def test_a_model_whose_scores_depend_on_the_batch_is_unreliable():
    table = normal_table(50, 4)
    model = Formula(lambda t: (t.x0 - t.x0.mean()) * t.x1)
    evidence, _ = attribute("shap", model, table, table, settings=FEW)
    assert evidence.status == "unreliable"
    assert "repeatable" in [check.name for check in evidence.checks if not check.passed]


def test_the_agreement_check_notices_values_that_are_a_fifth_too_small():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(1, 1, 10))
    ours, walked = truth + 0.2 * rng.normal(size=(2, 1, 100, 10))
    assert agreement_check(ours, walked).passed
    assert not agreement_check(0.8 * ours, walked).passed
