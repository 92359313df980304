import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from auditkit.errors import InputError
from subjects import audit_with, german_credit


@pytest.fixture(scope="module")
def credit(data_folder):
    return german_credit(data_folder)


def compare(model, train, test, live, **data):
    data = {"predictions": "live"} | data
    audit = audit_with("performance", model, train, test.assign(live=live), "credit", data=data)
    return audit, audit.evidence["performance"]


RECORDS = {
    "decisions": lambda model, test: model.predict(test),
    "risk": lambda model, test: model.predict_proba(test)[:, 0],
    "rounded": lambda model, test: model.predict_proba(test)[:, 1].round(2),
    "confidence": lambda model, test: model.predict_proba(test).max(axis=1).astype("float32"),
}


@pytest.mark.parametrize("kind", RECORDS)
def test_the_same_model_is_reproduced_and_other_preprocessing_is_not(credit, kind):
    model, train, test = credit
    _, same = compare(model, train, test, RECORDS[kind](model, test))
    assert (same.metrics["reproduced"].value, same.findings) == (1, [])
    in_years = test.assign(duration_months=test["duration_months"] / 12)
    audit, other = compare(model, train, test, RECORDS[kind](model, in_years))
    assert [finding.code for finding in other.findings] == ["performance.not_reproduced"]
    assert audit.verdict == "fail"


def test_blank_cells_are_skipped_and_the_differing_case_is_named(credit):
    model, train, test = credit
    live = pd.Series(model.predict(test), index=test.index).map({"bad": "R", "good": "A"})
    live.iloc[:100] = "?"
    live.iloc[150] = {"A": "R", "R": "A"}[live.iloc[150]]
    _, record = compare(model, train, test, live, labels={"R": "bad", "A": "good"})
    assert record.metrics["reproduced"].value == 199 / 200
    assert record.findings[0].cases == ["test:150"]


@pytest.mark.parametrize(
    ("live", "fault"),
    [(np.nan, "is empty"), ("refer", "not 'refer'"), (640, "not '640'"), (1, "not '1'")],
)
def test_a_column_of_something_else_is_refused(credit, live, fault):
    with pytest.raises(InputError, match=fault):
        compare(*credit, live)


def test_the_column_is_not_taken_for_an_input():
    inputs = np.random.default_rng(0).normal(size=(80, 2))
    labels = (inputs[:, 0] > 0).astype(int)
    model = LogisticRegression().fit(inputs, labels)
    test = pd.DataFrame(inputs, columns=["a", "b"]).assign(credit=labels)
    audit, record = compare(model, None, test, model.predict(inputs))
    assert list(audit.subject.test.inputs.frame) == ["a", "b"]
    assert record.metrics["reproduced"].value == 1
