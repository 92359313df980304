import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import auditkit
from auditkit_robustness.quantities import measure, noisy
from subjects import audit_with, fit_pipeline, german_credit


def fragile(record):
    return {name for finding in record.findings for name in finding.about}


def table_record(model, test, **options):
    return audit_with("robustness", model, None, test, **options).evidence["robustness"]


def test_flips_of_a_threshold_model_equal_the_closed_form():
    """For a standard normal input and noise of deviation s, the sign flips at atan(s) / pi."""
    test = pd.DataFrame({"x": special.ndtri((np.arange(20_000) + 0.5) / 20_000)})
    test["y"] = test["x"] > 0
    model = LogisticRegression(fit_intercept=False).fit(test[["x"]], test["y"])
    record = table_record(model, test, settings={"cases": 20_000})
    flips = record.metrics["flip_rate.noise"]
    assert flips.low < np.arctan(0.05) / np.pi < flips.high
    assert not record.findings
    assert any("gives no answer when an input is missing" in limit for limit in record.limits)


def test_a_model_that_rests_on_a_tiny_difference_is_fragile():
    rng = np.random.default_rng(0)
    labels, common = rng.integers(2, size=500), rng.normal(size=500)
    test = pd.DataFrame({"a": common, "b": common + 0.02 * (labels - 0.5), "y": labels})
    model = LogisticRegression(C=1e6).fit(test[["a", "b"]], labels)
    record = table_record(model, test)
    expected = special.ndtr(-0.01 / (0.05 * 2**0.5))
    assert record.metrics["flip_rate"].low < expected < record.metrics["flip_rate"].high
    assert fragile(record) == {"noise"}


def test_a_credit_model_is_steady_and_its_data_is_untouched(data_folder):
    model, train, test = german_credit(data_folder)
    first, second = (audit_with("robustness", model, train, test, "credit") for _ in range(2))
    record = first.evidence["robustness"]
    assert (record.status, record.findings) == ("ok", [])
    assert record.metrics["flip_rate.blank"].value > 0
    assert record == second.evidence["robustness"]
    assert first.subject.test.inputs.frame["amount"].tolist() == test["amount"].tolist()


def test_noise_keeps_values_possible():
    rng = np.random.default_rng(0)
    batch = pd.DataFrame(
        {
            "count": rng.integers(0, 200, 500),
            "gains": rng.exponential(size=500) * rng.integers(2, size=500),
            "gaps": pd.Series(rng.integers(90, size=500), dtype="Int64").mask(
                rng.random(500) < 0.2
            ),
        }
    )
    numbers = {name: batch[name].to_numpy(float, na_value=np.nan) for name in batch}
    quantities = {name: measure(cells, np.arange(500) % 5) for name, cells in numbers.items()}
    after = noisy(quantities, 0.05, batch, np.arange(len(batch), dtype=np.uint64) << 8)
    assert after.dtypes.equals(batch.dtypes)
    assert after.isna().equals(batch.isna())
    assert (after.min() >= batch.min()).all()
    assert not after["gains"][batch["gains"] == 0].any()
    assert ((after != batch).mean() > 0.3).all()


@pytest.mark.parametrize("gaps", [False, True])
def test_losing_the_rare_decisions_counts_where_the_data_has_gaps(gaps):
    test = pd.DataFrame({"flag": (np.arange(2000) < 80).astype(float)})
    test["y"] = test["flag"].astype(int)
    test.loc[1960:, "flag"] = np.nan if gaps else 0
    record = table_record(HistGradientBoostingClassifier().fit(test[["flag"]], test["y"]), test)
    assert record.metrics["flip_rate.blank"].value == 0.04
    assert record.metrics["flip_rate.missing"].value == 0.04 * gaps
    assert record.metrics["decision_flip_rate.missing"].value == gaps
    assert record.extent("fragile") == ("full" if gaps else "partial")
    assert [f.metrics for f in record.findings] == [["decision_flip_rate.missing"]] * gaps
    assert fragile(record) == ({"missing"} if gaps else set())


def test_nothing_to_change_is_not_applicable():
    test = pd.DataFrame({"flag": [0, 1] * 20, "y": [0, 1] * 20})
    model = LogisticRegression().fit(test[["flag"]], test["y"])
    assert table_record(model, test).status == "not_applicable"


def test_only_the_columns_that_the_model_can_do_without_are_blanked():
    rng = np.random.default_rng(0)
    test = pd.DataFrame({"x": rng.normal(size=200), "kind": rng.choice(["p", "q"], 200)})
    model = fit_pipeline(test, test["x"] > 0)
    model[0].named_transformers_["onehotencoder"].handle_unknown = "error"
    record = table_record(model, test.assign(y=test["x"] > 0))
    assert "out of 1 " in record.exhibits[1].rows[-1][1]


class Threshold(torch.nn.Module):
    """Decides on one statistic of the picture."""

    def __init__(self, statistic, limit):
        super().__init__()
        self.statistic, self.limit = statistic, limit

    def forward(self, pictures):
        score = 50 * (self.statistic(pictures) - self.limit)
        return torch.stack([-score, score], dim=1)


def picture_record(module):
    labels = np.arange(100) % 2
    # One class is brighter, and faintly striped.
    rows = 100 + labels[:, None] * (40 + 3 * (-1) ** np.arange(16))
    pictures = np.repeat(rows[:, :, None], 16, axis=2).astype(np.uint8)
    config = {"system": {"name": "Test"}, "run": {"only": ["robustness"]}}
    return auditkit.evaluate(config, model=module, test=(pictures, labels)).evidence["robustness"]


def test_a_model_of_fine_texture_is_fragile_and_one_of_brightness_is_not():
    steady = picture_record(Threshold(lambda x: x.mean((1, 2, 3)), 120 / 255))
    assert (steady.status, steady.metrics["flip_rate"].value) == ("ok", 0)
    texture = picture_record(Threshold(lambda x: x.diff(dim=2).abs().mean((1, 2, 3)), 5 / 255))
    assert fragile(texture) == {"noise", "blur", "contrast"}


def test_a_model_that_answers_at_random_fails_the_check():
    generator = torch.Generator().manual_seed(0)
    record = picture_record(Threshold(lambda x: torch.rand(len(x), generator=generator), 0.5))
    assert record.status == "unreliable"


def test_a_model_of_capitals_is_fragile_to_lower_case(tmp_path):
    (tmp_path / "capitals.py").write_text(
        "import torch\n"
        "def encode(texts):\n"
        "    return torch.tensor([[float(text[0].isupper())] for text in texts])\n"
    )
    record = table_record(
        Threshold(lambda x: x[:, 0], 0.5),
        pd.DataFrame({"text": ["Claim a prize.", "claim a prize."] * 50, "y": [1, 0] * 50}),
        data={"text": "text"},
        model_spec={"encode": f"{tmp_path}/capitals.py:encode"},
    )
    assert fragile(record) == {"case"}
    assert record.metrics["flip_rate.case"].value == 0.5


def test_noise_that_cannot_move_a_count_is_not_reported_as_withstood():
    rng = np.random.default_rng(0)
    test = pd.DataFrame({"children": rng.poisson(2.5, 500)})
    test["y"] = test["children"] > 2
    record = table_record(
        HistGradientBoostingClassifier(max_iter=5).fit(test[["children"]], test["y"]), test
    )
    assert {record.extent(name) for name in ("flip_rate.noise", "flip_rate", "fragile")} == {
        "partial"
    }
    assert "too coarse" in record.answer
