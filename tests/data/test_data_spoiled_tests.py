"""Test data that the model has seen in some form, and equal rows that are only coincidence."""

import numpy as np
import pandas as pd
import pytest
from data_audits import audit_of, found, named, split
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import NearestNeighbors

import auditkit
from auditkit.evidence.store import affected_file, read_array

COARSE = ["age", "education", "occupation", "marital_status", "sex", "race"]


@pytest.fixture(scope="module")
def census(data_folder):
    table = pd.read_csv(data_folder / "adult/train.csv", skipinitialspace=True, nrows=6_000)
    return table.drop(columns="fnlwgt").assign(y=table["income"] == ">50K").drop(columns="income")


def oversampled(table, seed=0):
    rare = table[table["y"]]
    more = rare.sample(len(table) - 2 * len(rare), replace=True, random_state=seed)
    return pd.concat([table, more])


def affected(audit):
    [finding] = found(audit, "data.overlap")
    assert finding.spoils_test
    at = audit.evidence["data"].findings.index(finding)
    return read_array(audit.gathered.files[affected_file("data", at)])


@pytest.mark.parametrize("columns", [None, COARSE])
def test_every_copy_from_oversampling_a_coarse_table_is_marked(census, columns):
    table = census if columns is None else census[[*columns, "y"]]
    train, test = split(oversampled(table))
    marked, copied = affected(audit_of(train, test)), test.index.isin(train.index)
    assert marked[copied].all()
    assert marked[~test["y"]].mean() < 0.05


FORMS = {
    "as published": lambda table: table,
    "few columns": lambda table: table[[*COARSE, "y"]],
    "one-hot": lambda table: pd.get_dummies(table[[*COARSE[1:], "y"]]),
    "one fact twice": lambda table: table[["education", "education_num", "y"]],
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_that_are_equal_by_coincidence_spoil_nothing(census, form):
    for seed in range(3):
        train, test = split(FORMS[form](census), seed)
        assert len(test.merge(train.drop_duplicates())) > 0.03 * len(test)
        assert not found(audit_of(train, test), "data.overlap")


@pytest.mark.parametrize("form", ["as published", "few columns"])
def test_balancing_the_training_part_alone_is_no_overlap(census, form):
    train, test = split(FORMS[form](census))
    undersampled = train.groupby("y").head(train["y"].sum())
    for balanced in (oversampled(train), undersampled):
        assert not found(audit_of(balanced, test), "data.overlap")


def with_smote(table):
    rng, rare = np.random.default_rng(0), table[table["y"] == 0].drop(columns="y")
    points = rare.to_numpy()
    neighbours = NearestNeighbors(n_neighbors=5).fit(points).kneighbors(return_distance=False)
    starts = rng.integers(len(rare), size=len(table) - 2 * len(rare))
    ends = neighbours[starts, rng.integers(5, size=len(starts))]
    made = points[starts] + rng.random((len(starts), 1)) * (points[ends] - points[starts])
    return pd.concat([table, pd.DataFrame(made.round(7), columns=rare.columns).assign(y=0)])


def test_smote_spoils_the_test_only_if_it_came_before_the_split():
    table = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "y"})
    table = table[(table["y"] == 1) | (table.index % 2 == 0)]
    audit = audit_of(*split(with_smote(table)))
    assert named(audit, "data.overlap") == {"interpolation"}
    train, test = split(table)
    assert not found(audit_of(with_smote(train), test), "data.overlap")


def test_columns_derived_from_one_number_are_no_sign_of_smote():
    rng = np.random.default_rng(0)
    net = rng.lognormal(size=1500)
    table = pd.DataFrame({"net": net, "tax": net / 5, "gross": net * 1.2})
    audit = audit_of(*split(table.assign(y=rng.random(1500) < 0.3)))
    assert audit.evidence["data"].metrics["interpolated"].value > 0.9
    assert not found(audit, "data.overlap")


def test_the_training_data_in_another_order_is_no_test():
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(400, 3)), columns=[*"aby"])
    audit = audit_of(table, table.sample(frac=1, random_state=0))
    assert audit.evidence["data"].doubts == ["The test data is the training data."]
    assert affected(audit).all()


@pytest.mark.parametrize(("least", "outcome"), [(0.9, "undecided"), (0.55, "met")])
def test_a_rule_must_hold_without_the_copies(least, outcome):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1400, 4))).add_prefix("x")
    table["y"] = (table["x0"] + rng.normal(size=1400) > 0).astype(int)
    train, test = table[:1000], table[200:].sample(frac=1, random_state=0)
    model = RandomForestClassifier(30, random_state=0).fit(train.drop(columns="y"), train["y"])
    config = {
        "system": {"name": "Test"},
        "model": {"positive": "1"},
        "data": {"target": "y"},
        "run": {"only": ["performance", "data"]},
        "rules": [{"metric": "performance.auc", "min": least}],
    }
    audit = auditkit.evaluate(config, model=model, train=train, test=test)
    assert audit.evidence["performance"].metrics["auc"].low > 0.9
    np.testing.assert_array_equal(affected(audit), test.index < 1000)
    assert [rule.outcome for rule in audit.judgement.rules] == [outcome]


def test_what_could_not_be_examined_is_on_record(census):
    train, test = split(census[:1500])
    record = audit_of(train, test).evidence["data"]
    assert (record.extent("overlap"), record.extent("person_overlap")) == ("full", "none")
    alone = audit_of(None, test).evidence["data"]
    assert {"data.overlap", "data.drift"} <= set(alone.unexamined)
    small = audit_of(train[:40], test[:20]).evidence["data"]
    assert small.extent("drift") == small.extent("target_leak") == "partial"


def test_the_order_of_the_rows_changes_no_figure():
    table = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "y"})
    splits = split(table)
    first = audit_of(*splits).evidence["data"].metrics
    second = audit_of(*(s.sample(frac=1, random_state=1) for s in splits)).evidence["data"].metrics
    assert {name: second[name].value for name in first} == pytest.approx(
        {name: metric.value for name, metric in first.items()}
    )
