"""Every loader gives a regression's own predictions, and other tasks are refused."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
import xgboost as xgb
from regression_kit import NEW, TEST, TRAIN, X, audit
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from auditkit.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ADDING_TREES = [
    DecisionTreeRegressor(max_depth=4),
    ensemble.RandomForestRegressor(5, max_depth=4),
    ensemble.GradientBoostingRegressor(n_estimators=5, loss="huber"),
    ensemble.HistGradientBoostingRegressor(max_iter=5),
    xgb.XGBRegressor(n_estimators=5),
    make_pipeline(StandardScaler(), xgb.XGBRegressor(n_estimators=5)),
    lgb.LGBMRegressor(n_estimators=5, verbose=-1),
    lgb.LGBMRegressor(
        boosting_type="rf", subsample=0.5, subsample_freq=1, n_estimators=5, verbose=-1
    ),
]
LINKED_TREES = [
    ensemble.HistGradientBoostingRegressor(max_iter=5, loss="poisson"),
    xgb.XGBRegressor(n_estimators=5, objective="reg:gamma"),
    lgb.LGBMRegressor(n_estimators=5, objective="tweedie", verbose=-1),
    lgb.LGBMRegressor(n_estimators=5, reg_sqrt=True, verbose=-1),
]
OTHERS = [
    Ridge(),
    Lasso(),
    make_pipeline(StandardScaler(), PoissonRegressor()),
    make_pipeline(StandardScaler(), MLPRegressor(hidden_layer_sizes=4, max_iter=5)),
    TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp),
    xgb.XGBRegressor(n_estimators=5, booster="gblinear"),
]


def predictions(subject):
    return subject.model.outputs(subject.test.inputs.take(np.arange(len(TEST)))).amounts


@pytest.mark.parametrize("model", [*ADDING_TREES, *LINKED_TREES, *OTHERS], ids=lambda m: str(m)[:9])
def test_a_regressor_gives_its_own_predictions(model):
    subject = audit(model.fit(X, TRAIN.y)).subject
    np.testing.assert_allclose(predictions(subject), model.predict(NEW), rtol=1e-6)
    if any(model is other for other in ADDING_TREES):
        shap = subject.model.trees.shap(NEW)
        total = shap.base + shap.values.sum(axis=1)
        np.testing.assert_allclose(total[:, 0], model.predict(NEW), rtol=1e-5)
    elif any(model is other for other in LINKED_TREES):
        assert subject.model.trees.shap_obstacle


@pytest.mark.parametrize("model", [*ADDING_TREES[1:7], LINKED_TREES[0]], ids=lambda m: str(m)[:9])
def test_a_regressor_loads_from_a_skops_file(model, tmp_path):
    skops.io.dump(model.fit(X, TRAIN.y), tmp_path / "model.skops")
    subject = audit(None, model_spec={"path": str(tmp_path / "model.skops")}).subject
    np.testing.assert_allclose(predictions(subject), model.predict(NEW), rtol=1e-6)


def test_onnx_says_that_it_is_a_regression():
    model = Ridge().fit(X.to_numpy(), TRAIN.y)
    subject = audit(to_onnx(model, X.to_numpy(np.float32)[:1])).subject
    np.testing.assert_allclose(predictions(subject), model.predict(NEW.to_numpy()), rtol=1e-4)


@pytest.mark.parametrize("kind", ["torch", "function"])
def test_a_silent_model_needs_its_task_named(kind):
    layer = torch.nn.Linear(10, 1).double().requires_grad_(False)

    def function(table):
        return layer(torch.tensor(table.to_numpy())).numpy()

    model = layer if kind == "torch" else function
    with pytest.raises(InputError, match=r'\[model\] task = "regression"'):
        audit(model)
    subject = audit(model, model_spec={"task": "regression"}).subject
    np.testing.assert_allclose(predictions(subject), function(NEW)[:, 0])
    assert (subject.model.head is not None) == (kind == "torch")


TWO = np.column_stack([TRAIN.y, -TRAIN.y])
HIGH = (TRAIN.y > 140).astype(int)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: Ridge().fit(X, TWO), "2 numbers a case"),
        (lambda: ensemble.RandomForestRegressor(2).fit(X, TWO), "2 numbers a case"),
        (lambda: MLPRegressor(hidden_layer_sizes=2, max_iter=2).fit(X, TWO), "2 numbers a case"),
        (lambda: xgb.XGBRegressor(n_estimators=1).fit(X, TWO), "several targets"),
        (lambda: KNeighborsClassifier().fit(X, TWO > 140), "several targets"),
        (lambda: KMeans(2).fit(X), "not a classifier or a regression"),
        (lambda: xgb.XGBRanker(n_estimators=1).fit(X, HIGH, group=[300]), "rank:"),
        (lambda: lgb.LGBMRanker(n_estimators=1, verbose=-1).fit(X, HIGH, group=[300]), "rank"),
        (lambda: xgb.XGBRegressor(n_estimators=1, objective="survival:cox").fit(X, TRAIN.y), "cox"),
    ],
)
def test_other_tasks_are_refused_in_one_line(fit, message):
    with pytest.raises(InputError, match=message) as refusal:
        audit(fit())
    assert "\n" not in str(refusal.value)


def test_the_file_cannot_overrule_a_model_that_knows_its_task():
    with pytest.raises(InputError, match="the model is for classification"):
        audit(LogisticRegression().fit(X, HIGH), model_spec={"task": "regression"})
    with pytest.raises(InputError, match="the model is for regression"):
        audit(Ridge().fit(X, TRAIN.y), model_spec={"task": "classification"})


def test_a_text_pipeline_may_classify_but_not_regress():
    texts = pd.DataFrame({"note": ["good fine", "bad poor", "fine", "poor"], "y": [1, 0, 1, 0]})
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts.note, texts.y)
    subject = audit(model, texts, texts, data={"text": "note"}).subject
    given = subject.model.probabilities(list(texts.note))
    np.testing.assert_array_equal(given, model.predict_proba(texts.note))
    model = make_pipeline(TfidfVectorizer(), Ridge()).fit(texts.note, texts.y)
    with pytest.raises(InputError, match="on a table only"):
        audit(model, texts, texts, data={"text": "note"})
