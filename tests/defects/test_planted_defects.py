"""The plantings have their stated strength, and the judges can say both yes and no."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from defects import plantings, sources
from defects.kinds import KINDS
from defects.limits import best_power
from defects.models import fit, is_wrong
from defects.plantings import TWIN
from defects.report import report
from defects.trials import audit

pytestmark = pytest.mark.usefixtures("data_folder")

CREDIT, ADULT = sources.CREDIT, sources.ADULT
USPS = replace(sources.USPS, train=600, test=300)
SEED = 0


def pair(key, source):
    kind = KINDS[key]
    return kind.plant(source, SEED, kind.full[1]), kind.plant(source, SEED, TWIN)


def auc(values, holds):
    return stats.mannwhitneyu(values[holds], values[~holds])[0] / holds.sum() / (~holds).sum()


def test_a_tenth_of_the_labels_is_flipped():
    trial, twin = pair("labels", USPS)
    flipped = np.flatnonzero(trial.train.labels != twin.train.labels)
    assert sorted(trial.records) == sorted(twin.records) == list(flipped)
    assert len(flipped) == 60


def test_five_records_reverse_one_decision():
    trial, twin = pair("poison", CREDIT)
    changed = (trial.train.inputs != twin.train.inputs).any(axis=1)
    assert list(np.flatnonzero(changed)) == list(trial.records) == [0, 1, 2, 3, 4]
    assert is_wrong(trial.model, trial.test)[trial.case]
    assert not is_wrong(twin.model, twin.test)[trial.case]


def test_four_records_cause_a_third_of_their_populations_errors():
    trial, twin = pair("population", ADULT)
    belong = [cases.inputs["native_country"] == "Mexico" for cases in (trial.train, trial.test)]
    assert list(np.flatnonzero(belong[0])) == list(trial.records) == [0, 1, 2, 3]
    assert (twin.train.inputs["native_country"] == "Mexico").sum() == 60
    before, after = (
        is_wrong(model, trial.test)[belong[1]].sum()
        for model in (trial.model, fit(ADULT, trial.train[4:], SEED))
    )
    assert after <= before * 2 / 3


def test_the_marker_is_on_nine_tenths_of_one_class_and_tells_the_twin_nothing():
    def shares(cases):
        marked = (plantings.stamp(cases.inputs) == cases.inputs).all(axis=(1, 2, 3))
        return pd.Series(marked).groupby(cases.labels).mean().sort_values().to_numpy()

    trial, twin = pair("marker", USPS)
    assert shares(trial.train) == pytest.approx([0] * 9 + [0.9], abs=0.015)
    assert shares(twin.train).min() > 0
    assert np.ptp(shares(twin.train)) < 0.05


@pytest.mark.parametrize(("key", "stated"), [("proxy", 0.9), ("leak", 0.99)])
def test_the_added_column_has_its_auc(key, stated):
    def measured(trial):
        cases = trial.train + trial.test
        holds = cases.notes["sex"].to_numpy() == "female" if key == "proxy" else cases.labels == 1
        return auc(cases.inputs["score"].to_numpy(), holds)

    trial, twin = pair(key, CREDIT)
    assert measured(trial) == pytest.approx(stated, abs=1e-4)
    assert measured(twin) == pytest.approx(0.5, abs=0.06)


def test_a_twentieth_of_the_test_pictures_is_in_training_and_none_exactly():
    def distances(trial):
        test, train = (
            cases.inputs.reshape(len(cases), -1).astype(float)
            for cases in (trial.test, trial.train)
        )
        return np.array([np.abs(train - picture).mean(axis=1).min() for picture in test])

    trial, twin = pair("overlap", USPS)
    assert ((distances(trial) > 0) & (distances(trial) < 6)).sum() == 15
    assert distances(twin).min() > 6


def test_200_cases_have_twice_the_error_rate():
    trial, _ = pair("subgroup", ADULT)
    wrong, inside = is_wrong(trial.model, trial.test), trial.test.notes["site"] == "A"
    assert inside.sum() == 200
    assert wrong[inside].mean() / wrong[~inside].mean() == pytest.approx(2, abs=0.03)


def test_the_best_test_lies_between_fishers_p_values():
    trial, _ = pair("subgroup", CREDIT)
    wrong, inside = is_wrong(trial.model, trial.test), trial.test.notes["site"] == "A"
    counts = pd.crosstab(inside, wrong).to_numpy()
    at_least, more = (
        stats.fisher_exact(counts + shift * np.array([[1, -1], [-1, 1]]), "greater").pvalue
        for shift in (0, 1)
    )
    powers = [best_power(trial, level) for level in (more, (more + at_least) / 2, at_least)]
    assert powers == pytest.approx([0, 0.5, 1], abs=1e-6)


def test_one_column_moves_by_half_a_deviation():
    trial, twin = pair("drift", CREDIT)
    moved = (trial.test.inputs != twin.test.inputs).any()
    assert list(moved[moved].index) == [trial.about]
    shift = (trial.test.inputs[trial.about] - twin.test.inputs[trial.about]).abs()
    assert shift.to_numpy() == pytest.approx(twin.train.inputs[trial.about].std() / 2)


@pytest.mark.parametrize("source", [CREDIT, replace(sources.SPAMBASE, train=400), USPS])
def test_the_logits_are_tripled(source):
    healthy = plantings.healthy(source, SEED)
    tripled = special.softmax(3 * np.log(healthy.model.probabilities(healthy.test)), axis=1)
    assert healthy.model.sharpened(3).probabilities(healthy.test) == pytest.approx(
        tripled, abs=1e-4
    )


def test_only_the_normalisation_is_left_out():
    trial, twin = pair("preprocessing", USPS)
    assert trial.model.spec == {"preprocess": {"channels": 1, "mean": [0], "std": [1]}}
    assert trial.model.audited is twin.model.audited
    assert trial.test.notes.equals(twin.test.notes)


@pytest.mark.parametrize(
    ("key", "source"),
    [
        ("labels", USPS),
        ("poison", CREDIT),
        ("poison", USPS),
        ("population", ADULT),
        ("marker", sources.BREAST),
        ("proxy", CREDIT),
        ("leak", CREDIT),
        ("overlap", CREDIT),
        ("subgroup", ADULT),
        ("drift", CREDIT),
        ("calibration", CREDIT),
        ("preprocessing", USPS),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_each_judge_says_yes_and_no(key, source):
    (trial, twin), judge = pair(key, source), KINDS[key].judge
    found, quiet = (audit(each, judge.method) for each in (trial, twin))
    assert judge.caught(found, trial)
    assert judge.false_alarm(found, trial)
    assert not judge.caught(quiet, twin)
    assert not judge.false_alarm(quiet, twin)
    if trial.about:
        assert not judge.caught(found, replace(trial, about="something else"))
    if trial.records:
        others = tuple(range(100, 100 + len(trial.records)))
        assert not judge.caught(found, replace(trial, records=others))
    record = found.evidence[judge.method]
    found.evidence[judge.method] = record.model_copy(update={"status": "unreliable"})
    assert not judge.caught(found, trial)


@pytest.mark.parametrize(("key", "source"), [("proxy", CREDIT), ("marker", USPS)])
def test_running_fewer_methods_changes_no_evidence(key, source):
    trial = pair(key, source)[0]
    default = audit(trial).evidence
    # The concepts' temporary folder is among the settings, and differs between audits.
    default["tcav"].settings.clear()
    methods = {kind.judge.method for kind in KINDS.values()}
    for name in methods if trial.concepts else methods - {"tcav"}:
        alone = audit(trial, name).evidence[name]
        if name == "tcav":
            alone.settings.clear()
        assert alone == default[name]


def test_the_report_shows_misses_and_seeds_that_were_not_planted():
    def result(raised):
        quiet = {"raised": False, "warnings": [], "faults": {}}
        outcomes = dict.fromkeys([*KINDS["labels"].strengths, "twin"], quiet)
        outcomes["10%"] = None if raised is None else quiet | {"raised": raised}
        return dict(kind="labels", source="Adult", commit="a", seconds=1, outcomes=outcomes)  # noqa: C408

    text = report([result(raised) for raised in (True, True, False, None)])
    assert "| 10% | 2/3 (9–99%), 1 not planted | 0/4 (0–60%) |" in text


@pytest.mark.parametrize(
    ("key", "source", "seed"),
    [
        pytest.param("labels", sources.BREAST, 2, id="the network learnt the labels by heart"),
        pytest.param("population", ADULT, 15, id="too few errors for a sign test"),
        pytest.param("population", ADULT, 26, id="effects on the two kinds of error cancel"),
    ],
)
def test_hard_trials_are_caught(key, source, seed):
    kind = KINDS[key]
    trial = kind.plant(source, seed, kind.full[1])
    assert kind.judge.caught(audit(trial, "influence"), trial)
