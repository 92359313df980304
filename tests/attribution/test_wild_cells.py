"""One absurd cell must neither stop a method nor become all that it shows."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge

import auditkit
from attribution_kit import normal_table

METHODS = ["shap", "lime", "robustness", "prototypes"]
COLUMNS = ["x0", "x1", "x2"]


def cases(rows, seed):
    table = normal_table(rows, 3, seed)
    noise = np.random.default_rng(seed + 9).normal(size=rows)
    return table.assign(y=(table.x0 + table.x1 / 2 + noise > 0).astype(int))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    ("kind", "cell"),
    [("logistic", 1e300), ("logistic", -1e9), ("logistic", 1e-300), ("boosted", np.inf)],
)
def test_the_evidence_is_that_without_the_cell(kind, cell, split):
    data = {"train": cases(80, 0), "test": cases(50, 1)}
    model = (
        LogisticRegression() if kind == "logistic" else HistGradientBoostingClassifier(max_iter=9)
    )
    model.fit(data["train"][COLUMNS], data["train"].y)
    config = {
        "system": {"name": "Test"},
        "data": {"target": "y"},
        "run": {"only": METHODS, "cases": [f"{split}:0", "test:1"]},
        "methods": {"shap": {"forbidden": ["x0"]}, "lime": {"samples": 1000}},
    }
    clean = auditkit.evaluate(config, model=model, **data).evidence
    data[split].loc[0, "x0"] = cell
    done = auditkit.evaluate(config, model=model, **data)
    assert [done.evidence[method].status for method in METHODS] == ["ok"] * 4
    assert [finding.about for finding in done.evidence["shap"].findings] == [["x0"]]
    assert "shap" in done.gathered.annex.decisions[1].grounds
    for method in ("shap", "lime"):
        ours, theirs = (side[method].metrics["importance.x0"] for side in (done.evidence, clean))
        assert ours.value == pytest.approx(theirs.value, rel=0.1)
        is_said = any("1 case was left out" in limit for limit in done.evidence[method].limits)
        assert is_said == (kind == "logistic" and abs(cell) > 1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("split", ["train", "test"])
def test_no_method_crashes_on_it_and_an_absurd_amount_is_refused(split):
    data = {"train": cases(80, 0), "test": cases(50, 1)}
    inputs, outcomes = data["train"][COLUMNS], data["train"].y
    logistic, ridge = (model.fit(inputs, outcomes) for model in (LogisticRegression(), Ridge()))
    data[split].loc[3, "x0"] = 1e300
    config = {"system": {"name": "Test"}, "data": {"target": "y"}}
    assert not auditkit.evaluate(config, model=logistic, **data).gathered.annex.errors
    with pytest.raises(auditkit.InputError, match=f"{split}:3"):
        auditkit.evaluate(config, model=ridge, **data)
