"""Drift in things so rare that no share of all the cases moves by much."""

import numpy as np
import pandas as pd
import pytest
from data_audits import audit_of, found, named, split
from scipy import stats as reference

from auditkit_data.shifts import Splits


def claims(size, seed, events=0.01, abroad=0.01, gaps=0.01, currency=1):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "refund": (rng.random(size) < 0.05) * rng.lognormal(5, 1, size) * currency,
            "place": np.where(rng.random(size) < abroad, "abroad", rng.choice([*"NS"], size)),
            "age": np.where(rng.random(size) < gaps, np.nan, rng.normal(50, 9, size)),
            "y": rng.random(size) < events,
        }
    )


@pytest.mark.parametrize(
    ("change", "column", "said"),
    [
        ({"events": 0.09}, "(class)", "against 1."),
        ({"events": 0.0}, "(class)", "against 1."),
        ({"currency": 0.001}, "refund", "not at its commonest value, tends to be lower"),
        ({"abroad": 0.05}, "place", "one value of “place” occurs in"),
        ({"gaps": 0.05}, "age", "“age” is missing in"),
        ({"gaps": 0.0}, "age", "“age” is missing in"),
    ],
)
def test_something_rare_that_multiplies_or_changes_scale_is_drift(change, column, said):
    before, after = (audit_of(claims(6000, 0), claims(3000, 1, **own)) for own in ({}, change))
    assert not found(before, "data.drift")
    [finding] = found(after, "data.drift")
    assert finding.about == [column]
    assert said in finding.message
    old, new = (audit.evidence["data"].metrics[finding.metrics[0]] for audit in (before, after))
    assert new.value - old.value > 3 * np.hypot(old.standard_error, new.standard_error)


def test_a_rare_share_is_tested_exactly():
    column = pd.Series(np.r_[np.arange(2000) < 12, np.arange(1000) < 21])
    rare = Splits(2000, (2000, 1000)).compare(column, 2, 0).rare
    one_side = reference.binomtest(21, 33, 1 / 3, alternative="greater").pvalue
    assert rare.p_value == pytest.approx(2 * 2 * one_side)


def test_one_persons_many_visits_are_not_a_rare_value_that_multiplies():
    train = claims(3000, 0, abroad=0).assign(who=range(3000))
    test = claims(1500, 1, abroad=0).assign(who=np.arange(3000, 4500).clip(min=3040))
    test.loc[:40, "place"] = "abroad"
    assert "place" in named(
        audit_of(train.drop(columns="who"), test.drop(columns="who")), "data.drift"
    )
    assert not found(audit_of(train, test, person="who"), "data.drift")


def test_random_splits_of_sparse_real_data_seldom_drift(data_folder):
    table = pd.read_csv(data_folder / "spambase.csv").rename(columns={"spam": "y"})
    table = table.iloc[::2, 2::5].assign(y=table["y"])
    alarms = sum(bool(found(audit_of(*split(table, seed)), "data.drift")) for seed in range(20))
    assert alarms <= 1


def test_the_noise_stated_for_a_baseline_covers_that_of_fresh_samples():
    train = claims(3000, 0)
    records = [audit_of(train, claims(1000, seed)).evidence["data"] for seed in range(1, 16)]
    for name in records[0].metrics:
        if name.startswith(("drift.", "input_auc.")):
            values, errors = np.array(
                [(r.metrics[name].value, r.metrics[name].standard_error) for r in records]
            ).T
            assert values.std() < 1.2 * errors.mean()
