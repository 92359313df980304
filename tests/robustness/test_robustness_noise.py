"""The flip rate must move smoothly with the data, and by no more than its stated error."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import auditkit
from auditkit_robustness.quantities import measure
from subjects import audit_with

SPEC = {"columns": ["x", "debt"], "classes": ["0", "1"], "positive": "1"}


def model(table):
    return special.expit(table["x"] + np.log(table["debt"].fillna(9).clip(lower=0.01)))


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    cells = {"x": rng.normal(size=rows), "debt": rng.lognormal(size=rows)}
    return pd.DataFrame(cells).assign(y=np.arange(rows) % 2)


def record(test, **settings):
    done = audit_with("robustness", model, None, test, settings=settings, model_spec=SPEC)
    return done.evidence["robustness"]


def with_first(count, value):
    test = sample(2000)
    test.loc[: count - 1, "debt"] = value
    return test


def with_levels(count):
    test = sample(2000)
    test["debt"] = np.arange(2000) % 7 * 0.3 + 0.4
    test.loc[: count - 1, "debt"] = 2.5
    return test


def with_fractions(count):
    test = sample(2000)
    test["debt"] = np.ceil(test["debt"])
    test.loc[: count - 1, "debt"] = 1.5
    return test


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (with_first(399, 0), with_first(401, 0)),
        (with_first(0, 0), with_first(1, 0)),
        (with_first(0, np.nan), with_first(1, np.nan)),
        (with_first(499, 999), with_first(501, 999)),
        (with_levels(0), with_levels(1)),
        (with_fractions(0), with_fractions(1)),
    ],
    ids=["a fifth zero", "one zero", "one gap", "a quarter a code", "a new level", "one fraction"],
)
def test_a_cell_or_two_cannot_make_the_flip_rate_jump(before, after):
    old, new = (record(test, noise=0.2).metrics for test in (before, after))
    assert old.keys() == new.keys()
    for name in ("flip_rate", "flip_rate.noise", "flip_rate.blank"):
        assert new[name].value == pytest.approx(old[name].value, abs=0.003)


def test_the_spread_of_normal_values_is_their_standard_deviation():
    values = 7 * special.ndtri((np.arange(5000) + 0.5) / 5000)
    assert measure(values, np.arange(5000) % 5).spread == pytest.approx(7, rel=0.005)


def test_the_standard_error_covers_fresh_samples_where_gaps_are_rare():
    """The rate of gaps is estimated from a few cells, and is most of the noise."""
    found = []
    for seed in range(30):
        test = sample(1500, seed)
        test.loc[np.random.default_rng(seed).random(1500) < 0.004, "debt"] = np.nan
        found.append(record(test).metrics["flip_rate.missing"])
    spread = np.std([metric.value for metric in found], ddof=1)
    stated = np.sqrt(np.mean([metric.standard_error**2 for metric in found]))
    assert stats.chi2.ppf(0.005, 29) < 29 * (spread / stated) ** 2 < stats.chi2.ppf(0.995, 29)
    assert spread > 2 * np.mean([metric.high - metric.low for metric in found]) / 3.92


def test_too_few_cases_cannot_clear_a_model():
    assert record(sample(10)).extent("fragile") == "partial"
    assert record(sample(300)).extent("fragile") == "full"


@pytest.mark.parametrize("cases", [300, 2000])
def test_the_order_of_the_rows_changes_no_figure(cases):
    test = with_first(100, np.nan)
    first, second = (record(t, noise=0.3, cases=cases).metrics for t in (test, test[::-1]))
    assert first["flip_rate.noise"].value > 0.03
    assert first == second


def test_the_order_of_texts_changes_no_figure():
    def reads(texts):
        return np.array([0.9 if "refund" in text else 0.1 for text in texts])

    texts = pd.DataFrame({"text": [f"please refund order {at} today" for at in range(400)]})
    spec, data = {"classes": ["0", "1"], "positive": "1"}, {"text": "text"}
    test = texts.assign(y=texts.index % 2)
    first, second = (
        audit_with("robustness", reads, None, t, model_spec=spec, data=data).evidence["robustness"]
        for t in (test, test.sample(frac=1, random_state=0))
    )
    assert 0.1 < first.metrics["flip_rate.typos"].value < 0.4
    assert first.metrics == second.metrics


def test_the_order_of_pictures_changes_no_figure():
    def sees(pictures):
        return np.array([np.asarray(picture).mean() / 255 for picture in pictures])

    pictures = np.random.default_rng(0).integers(125, 131, (300, 8, 8, 3), np.uint8)
    labels, spec = np.arange(300) % 2, {"classes": ["0", "1"], "positive": "1"}
    config = {"system": {"name": "Test"}, "model": spec, "run": {"only": ["robustness"]}}
    first, second = (
        auditkit.evaluate(config, model=sees, test=test).evidence["robustness"].metrics
        for test in ((pictures, labels), (pictures[::-1], labels[::-1]))
    )
    assert first["flip_rate.noise"].value > 0.1
    assert first == second
