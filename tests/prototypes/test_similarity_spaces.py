import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from auditkit.similarity import ColumnSpace, EmbeddingSpace
from subjects import audit_with, fit_pipeline


def subject_of(columns, test=None, model=None):
    train = pd.DataFrame(columns)
    test = train if test is None else pd.DataFrame(test)
    train, test = (table.assign(y=np.arange(len(table)) % 2) for table in (train, test))
    model = model or DummyClassifier().fit(train.drop(columns="y"), train["y"])
    return audit_with("prototypes", model, train, test).subject


def squared_distances(subject, split="train"):
    data = subject.splits[split]
    points = ColumnSpace(subject).points(data, np.arange(len(data)))
    return squareform(pdist(points, "sqeuclidean"))


def test_distances_by_hand():
    subject = subject_of(
        {
            "amount": [10.0, 30.0, 10.0, 30.0, np.nan],
            "job": ["cook", "cook", None, "clerk", "cook"],
            "owner": [True, True, True, False, True],
        }
    )
    gap = (np.arcsinh(2) / 2) ** 2  # 10 and 30 are two standard deviations apart
    assert squared_distances(subject)[1] == pytest.approx([gap, 0, gap + 1, 2, 1])


def test_units_and_origins_do_not_matter():
    values = np.random.default_rng(0).normal(size=50)
    plain = squared_distances(subject_of({"x": values}))
    assert squared_distances(subject_of({"x": 1e9 + 1e-2 * values})) == pytest.approx(
        plain, abs=1e-3
    )
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(values * 100, "D")
    assert squared_distances(subject_of({"x": dates})) == pytest.approx(plain, abs=1e-4)


def test_one_wild_value_does_not_flatten_its_column():
    values = np.random.default_rng(0).normal(size=500)
    plain = squared_distances(subject_of({"x": values}))[1:, 1:]
    values[0] = 999_999_999
    assert squared_distances(subject_of({"x": values}))[1:, 1:].mean() == pytest.approx(
        plain.mean(), rel=0.05
    )


def test_a_category_stored_as_integers_has_no_order():
    table = pd.DataFrame({"ward": [1, 2, 900, 1]})
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(table, [0, 1, 0, 1])
    assert squared_distances(subject_of(table, model=model))[0] == pytest.approx([0, 1, 1, 0])


def test_thousands_of_categories_stay_narrow_and_apart():
    subject = subject_of({"code": [f"c{n % 1500}" for n in range(1600)]})
    assert ColumnSpace(subject).points(subject.train, np.arange(3)).shape == (3, 24)
    distances = squared_distances(subject)
    assert distances[7, 1507] == 0
    different = squareform(distances[:1500, :1500])
    assert different.mean() == pytest.approx(1, abs=0.01)
    assert different.min() > 0.1


def test_values_that_only_the_test_data_has():
    train = {"x": [1.0, 1.0], "job": ["cook", "clerk"]}
    test = {"x": [1.0, np.nan, 1.0, 3.0], "job": ["cook", "cook", "pilot", "cook"]}
    subject = subject_of(train, test)
    assert squared_distances(subject, "test")[0, :3] == pytest.approx([0, 1, 1])
    assert squared_distances(subject, "test")[0, 3] > 0.5


def test_a_wide_sparse_embedding_keeps_its_distances():
    table = pd.DataFrame({"x": np.arange(40.0)})
    subject = subject_of(table, model=fit_pipeline(table, np.arange(40) % 2))
    embedding = sparse.random_array((40, 30_000), density=0.001, format="csr", rng=0)
    points = EmbeddingSpace({"test": embedding}).points(subject.test, np.arange(40))
    ratios = pdist(points) / pdist(embedding.toarray())
    assert points.shape == (40, 1024)
    assert np.abs(ratios - 1).max() < 0.1
