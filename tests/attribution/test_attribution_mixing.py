"""Mixing rows after the encoding, and each column's share of the effect."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from attribution_kit import Formula, attribute, normal_table
from auditkit.attribution.scores import Scorer
from auditkit.attribution.solver import shares
from auditkit.attribution.tables import Pool, Side, _mix_sparse
from auditkit.plugin import ModelIdentity
from auditkit_sklearn.model import SklearnModel

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def mixed_table(rows=80):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "job": rng.choice(["a", "b", "c", None], rows),
            "age": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(5, size=rows)),
            "unused": rng.normal(size=rows),
            "debt": rng.normal(size=rows),
        }
    )


def prepared(table, *steps):
    pipeline = make_pipeline(*steps).fit(table, np.arange(len(table)) % 3)
    model = SklearnModel(pipeline, ModelIdentity(description="pipeline", digest=None))
    model.prepare(table[:4])
    return pipeline, model


@pytest.mark.parametrize("sparse_threshold", [0, 1])
@pytest.mark.parametrize("last", [LogisticRegression(), MLPClassifier(5, max_iter=5)])
def test_rows_mixed_after_encoding_score_as_the_pipeline_scores_them(last, sparse_threshold):
    table, rng = mixed_table(), np.random.default_rng(1)
    encode = make_column_transformer(
        (SimpleImputer(add_indicator=True), ["debt", "age"]),
        (pre.OneHotEncoder(), ["job"]),
        sparse_threshold=sparse_threshold,
    )
    pipeline, model = prepared(table, encode, last)
    assert model.encoding is not None
    table = table[list(model.columns)]
    pool, scorer = Pool(table[:10], table[10:]), Scorer(model, True, 3)
    other, keep = rng.choice(pool.background, 300), rng.random((300, table.shape[1])) < 0.5
    for own in (rng.choice(pool.cases, 300), np.full(300, 3)):
        cells = np.where(keep, table.to_numpy()[own], table.to_numpy()[other])
        expected = pipeline.predict_proba(pd.DataFrame(cells, None, table.columns).infer_objects())
        for each in (scorer, replace(scorer, log_odds=False)):
            found = each.predictions(pool.scores(each, own, other, keep))
            np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("stage", [PCA(), pre.Normalizer(), pre.PolynomialFeatures()])
def test_a_stage_that_mixes_columns_is_always_run(stage):
    assert prepared(normal_table(30, 3), stage, LogisticRegression())[1].encoding is None


def test_a_stored_zero_stays_stored():
    rows = sparse.csr_array(([0.0, 1.0, 0.0], [0, 0, 1], [0, 1, 3]))
    mixed = _mix_sparse(rows, np.array([0]), np.array([1]), np.array([[True, False]]), np.arange(2))
    assert (mixed.indices.tolist(), mixed.data.tolist()) == ([0, 1], [0, 0])


@pytest.mark.parametrize("columns", [["job", "age", "debt"], ["age", "debt"]])
@pytest.mark.parametrize("nullable", [False, True])
def test_a_missing_cell_equals_only_another(columns, nullable):
    table = mixed_table()[columns]
    filled, table = (
        table.fillna({"job": "-", "age": -1}),
        table.convert_dtypes() if nullable else table,
    )
    background = Side(table)
    for row in range(20):
        expected = filled.ne(filled.iloc[row]).to_numpy()
        np.testing.assert_array_equal(background.unlike(Side(table.iloc[[row]])), expected)


@pytest.mark.parametrize(("method", "bend"), [("shap", 0), ("shap", 0.01), ("lime", 0)])
def test_reliance_is_each_columns_share_of_the_effect(method, bend):
    model = Formula(lambda rows: 3 * rows.x0 + rows.x1 + bend * rows.x0 * rows.x1)
    train, test = normal_table(500, 3), normal_table(200, 3, seed=1)
    reliance = attribute(method, model, train, test, settings={"cases": 200})[0].reliance
    assert reliance["x0"].low < 0.75 < reliance["x0"].high < reliance["x0"].low + 0.15
    assert reliance["x2"].high < 0.01
    assert sum(share.value for share in reliance.values()) == pytest.approx(1)


def test_a_tree_relies_on_the_one_column_that_it_splits():
    table = normal_table(100, 3)
    tree = DecisionTreeClassifier().fit(table.drop(columns="y"), (table.x1 > 0).astype(int))
    reliance = attribute("shap", tree, None, table)[0].reliance
    assert {name: share.value for name, share in reliance.items()} == {"x0": 0, "x1": 1, "x2": 0}


def test_a_shares_interval_covers_about_95_times_in_100():
    rng = np.random.default_rng(0)
    found = [shares(np.abs(rng.normal(size=(100, 3))) * [3, 1, 1], None)[0] for _ in range(1000)]
    assert 0.93 < np.mean([share.low < 0.6 < share.high for share in found]) < 0.97
    assert shares(np.zeros((10, 3)), None) == []
