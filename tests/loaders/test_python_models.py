import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
from loaders_kit import applicants, assert_predicts, batch_of, load
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from auditkit.errors import InputError

X, Y = applicants()
PLAIN = X[["debt", "age"]]
FACTORIES = """
from pathlib import Path
import numpy as np

HERE = Path(__file__).parent

def scorecard():
    with (HERE / "calls").open("a") as calls:
        calls.write("x")
    return lambda table: 1 / (1 + np.exp(-table["debt"]))

def estimator():
    import joblib
    return joblib.load(HERE / "m.joblib")

def nothing():
    return 3

def broken():
    raise KeyError("rates")
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.py").write_text(FACTORIES)
    return tmp_path


def test_a_factory_is_called_once_and_may_return_a_function(folder):
    subject = load(None, PLAIN, Y, folder, factory="model.py:scorecard")
    assert_predicts(subject, expit(X.debt.to_numpy()))
    assert (folder / "calls").read_text() == "x"
    assert list(subject.identity.files) == ["model.py"]
    assert subject.identity.digest is None


def test_named_weights_identify_a_function(folder):
    digests = set()
    for content in "ab":
        (folder / "rates.csv").write_text(content)
        subject = load(None, PLAIN, Y, folder, factory="model.py:scorecard", weights="rates.csv")
        digests.add(subject.identity.digest)
    assert len(digests - {None}) == 2


def test_an_estimator_from_a_factory_is_identified_by_what_it_learned(folder):
    digests = []
    for strength in (1, 0.01, 1):
        model = LogisticRegression(C=strength).fit(PLAIN, Y)
        joblib.dump(model, folder / "m.joblib")
        subject = load(None, PLAIN, Y, folder, factory="model.py:estimator")
        assert_predicts(subject, model.predict_proba(PLAIN))
        assert subject.model.head is not None
        digests.append(subject.identity.digest)
    assert digests[0] == digests[2] != digests[1]


@pytest.mark.parametrize(
    ("name", "message"), [("nothing", "a int from"), ("broken", "raised KeyError")]
)
def test_faulty_factories(name, message, folder):
    with pytest.raises(InputError, match=message):
        load(None, PLAIN, Y, folder, factory=f"model.py:{name}")


def test_a_frame_of_scores_names_the_classes_and_inputs_are_safe_from_the_function():
    def score(table):
        table["debt"] = expit(table["debt"])
        return pd.DataFrame({"yes": table["debt"], "no": 1 - table["debt"]})

    subject = load(score, PLAIN, np.array(["no", "yes"])[Y])
    assert subject.task.classes == ("yes", "no")
    assert_predicts(subject, 1 - expit(X.debt.to_numpy()))
    pd.testing.assert_frame_equal(batch_of(subject), PLAIN)


def test_any_object_with_predict_proba():
    class Vendor:
        classes_, feature_names_in_ = np.array([1, 0]), ["debt"]

        def predict_proba(self, table):
            return expit(table.to_numpy() * [1, -1])

    subject = load(Vendor(), X, Y)
    assert subject.task.classes == ("1", "0")
    assert_predicts(subject, expit(-X.debt.to_numpy()))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda table: table.age, "not labels"),
        (lambda table: table.debt > 1, "not labels"),
        (lambda table: table.age / 2, 'outputs = "logits"'),
        (lambda table: np.full((len(table), 2), 0.4), "add up to 1"),
        (lambda table: 0.5, "a row of scores for each case"),
        (lambda table: table.salary, "does not fit"),
    ],
)
def test_scores_that_are_not_probabilities(function, message):
    with pytest.raises(InputError, match=message):
        load(function, PLAIN, Y)


def test_keys_for_boosting_are_not_ignored_elsewhere():
    with pytest.raises(InputError, match=r"remove \[model\] rounds"):
        load(LogisticRegression().fit(PLAIN, Y), PLAIN, Y, rounds=3)


@pytest.mark.parametrize("name", ["m.pkl", "m.joblib.gz", "m.bin"])
def test_a_pickle_is_not_opened_without_consent(name, tmp_path, monkeypatch):
    model = xgboost.XGBClassifier(n_estimators=3, enable_categorical=True).fit(X, Y)
    if "joblib" in name:
        joblib.dump(model, tmp_path / name)
    else:
        (tmp_path / name).write_bytes(pickle.dumps(model))
    with monkeypatch.context() as patch:
        patch.setattr(joblib, "load", lambda path: pytest.fail("the pickle was opened"))
        with pytest.raises(InputError, match=r"\[model\] allow_pickle = true"):
            load(None, X, Y, tmp_path, path=name)
    subject = load(None, X, Y, tmp_path, path=name, allow_pickle=True)
    assert_predicts(subject, model.predict_proba(X))
    assert subject.identity.weights == [name]
