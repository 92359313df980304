import json

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from boosting_kit import NEW, NEW_Y, X, Y, booster, both, lightgbm, xgboost
from loaders_kit import NUMBERS, applicants, assert_adds_up, assert_predicts, batch_of, load
from scipy import sparse

import shap
from auditkit.errors import InputError, NotApplicable


@both
@pytest.mark.parametrize("classes", [2, 3])
def test_values_equal_the_shap_packages(make, classes):
    inputs, labels = applicants(classes)
    model = make().fit(inputs[NUMBERS], labels)
    ours = assert_adds_up(load(model, inputs[NUMBERS], labels)).values
    theirs = shap.TreeExplainer(model).shap_values(inputs[NUMBERS])
    np.testing.assert_allclose(ours[..., 1] if classes == 2 else ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (xgboost(booster="dart", rate_drop=0.5), 2),
        (xgboost(num_parallel_tree=3, subsample=0.5), 3),
        (xgboost(objective="multi:softmax"), 3),
        (xgboost(objective="multi:softprob", num_class=2), 2),
        (xgboost(missing=30), 2),
        (xgb.XGBRFClassifier(n_estimators=4, enable_categorical=True), 2),
        (lightgbm(sigmoid=2.5), 2),
        (lightgbm(boosting_type="rf", subsample=0.6, subsample_freq=1), 2),
        (lightgbm(boosting_type="rf", subsample=0.6, subsample_freq=1), 3),
        (lightgbm(boosting_type="dart"), 2),
        (lightgbm(objective="cross_entropy"), 2),
        (lightgbm(zero_as_missing=True), 2),
        (lightgbm(min_child_samples=10_000), 2),
    ],
)
def test_variants(model, classes):
    inputs, labels = applicants(classes)
    subject = load(model.fit(inputs, labels), inputs, labels)
    assert_predicts(subject, model.predict_proba(inputs))
    assert_adds_up(subject)


@pytest.mark.parametrize(
    "model",
    [
        xgboost(multi_strategy="multi_output_tree"),
        lightgbm(linear_tree=True),
        lightgbm(objective="multiclassova", sigmoid=2),
    ],
)
def test_variants_without_exact_values_say_so(model):
    inputs, labels = applicants(3)
    subject = load(model.fit(inputs[NUMBERS], labels), inputs[NUMBERS], labels)
    scores, trees = model.predict_proba(inputs[NUMBERS]), subject.model.trees
    assert_predicts(subject, scores / scores.sum(axis=1, keepdims=True))
    assert trees.leaves(batch_of(subject)).shape == (len(inputs), trees.count)
    with pytest.raises(NotApplicable, match=trees.shap_obstacle):
        trees.shap(batch_of(subject))


@pytest.mark.parametrize(
    "model",
    [
        xgboost(max_cat_to_onehot=1),
        xgboost(max_cat_to_onehot=100),
        xgboost(missing=0, gamma=3),
        xgboost(tree_method="exact", enable_categorical=False, gamma=3),
        lightgbm(min_data_per_group=1, cat_smooth=0),
        lightgbm(zero_as_missing=True),
        lightgbm(use_missing=False),
    ],
)
def test_cells_on_every_edge_go_where_the_library_sends_them(model):
    rng = np.random.default_rng(0)
    cells = np.column_stack([rng.integers(-3, 4, (900, 2)) / 10, rng.integers(70, size=900)])
    labels = (cells[:, 0] * cells[:, 1] + (cells[:, 2] % 3 - 1) / 30 > 0).astype(int)
    cells[::9, 0] = cells[::11, 2] = np.nan
    if isinstance(model, lgb.LGBMModel):
        model.fit(cells, labels, categorical_feature=[2])
    else:
        model.set_params(feature_types=["q", "q", "c" if model.enable_categorical else "q"])
        model.fit(cells, labels)
    loaded = load(model, pd.DataFrame(cells).add_prefix("x"), labels).model
    trees = loaded.trees
    steps = np.arange(-7, 8) / 20
    edges = [*steps, *np.nextafter(steps, 9), *np.nextafter(steps, -9), 1e-36, -1e-36, 1e30, np.nan]
    edges += [np.inf, -np.inf]
    codes = [*range(72), -1, -0.5, 2.5, 1000, 2**24, np.nan]
    odd = np.column_stack([rng.choice(edges, (2000, 2)), rng.choice(codes, 2000)])
    for batch in (odd, odd.astype(np.float32), sparse.csr_array(odd)):
        theirs = trees.library_shap(batch).values
        assert np.abs(theirs).max(axis=(0, 2)).all()
        np.testing.assert_allclose(trees.shap(batch).values, theirs, atol=2e-6)
        assert not np.ptp(trees.leaves(batch) - loaded.ensemble.leaves(batch), axis=0).any()


def test_a_tree_that_loops_is_refused(tmp_path):
    content = json.loads(booster(xgboost().fit(X, Y)).save_raw("json"))
    content["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][2] = 1
    (tmp_path / "m.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="XGBoost model is damaged"):
        load(None, NEW, NEW_Y, tmp_path, path="m.json")


def test_a_linear_booster_has_no_trees():
    model = xgb.XGBClassifier(booster="gblinear", n_estimators=5).fit(X[NUMBERS], Y)
    subject = load(model, NEW[NUMBERS], NEW_Y)
    assert_predicts(subject, model.predict_proba(NEW[NUMBERS]))
    assert subject.model.trees is None
