import json
import pickle
import subprocess
import sys

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from boosting_kit import NEW, NEW_Y, X, Y, booster, both, lightgbm, saved, xgboost
from loaders_kit import NUMBERS, TEXT, applicants, assert_adds_up, assert_predicts, batch_of, load
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import shap
from auditkit.errors import InputError


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("make", "name"),
    [
        (xgboost, "m.json"),
        (xgboost, "m.ubj"),
        (xgboost, "m.skops"),
        (lightgbm, "m.txt"),
        (lightgbm, "m.model"),
        (lightgbm, "m.skops"),
    ],
)
def test_files_give_the_librarys_own_answers_from_csv(make, name, classes, tmp_path):
    model = make().fit(*applicants(classes))
    inputs, labels = applicants(classes, 120, seed=1)
    shuffled = inputs[inputs.columns[::-1]]
    subject = load(None, shuffled, labels, tmp_path, path=saved(model, tmp_path, name))
    assert list(batch_of(subject)) == list(inputs)
    assert subject.identity.weights == [name]
    assert_predicts(subject, model.predict_proba(inputs))
    assert_adds_up(subject)


@both
@pytest.mark.parametrize("unwrap", [lambda model: model, booster])
def test_categories_go_by_value_and_not_by_the_test_datas_codes(make, unwrap):
    model = make().fit(X, Y)
    recoded = NEW.astype(dict.fromkeys(TEXT, object)).astype(dict.fromkeys(TEXT, "category"))
    assert_predicts(load(unwrap(model), recoded, NEW_Y), model.predict_proba(NEW))


@both
def test_a_new_category_counts_as_missing_and_is_reported(make):
    model = make().fit(X, Y)
    strange = NEW.assign(**{"home town": NEW["home town"].cat.rename_categories({"q": "z"})})
    subject = load(model, strange, NEW_Y)
    blanked = NEW.assign(**{"home town": NEW["home town"].mask(NEW["home town"] == "q")})
    assert_predicts(subject, model.predict_proba(blanked))
    assert any("new to the model" in line for line in subject.assumptions)


@pytest.mark.parametrize(("make", "name"), [(xgboost, "m.ubj"), (lightgbm, "m.txt")])
def test_a_native_file_needs_no_scikit_learn_and_leaves_the_library_whole(make, name, tmp_path):
    model = make().fit(X[NUMBERS], Y)
    saved(model, tmp_path, name)
    script = f"""
import pickle, sys
from pathlib import Path
from auditkit.plugin import Config
from auditkit_boosting.loader import BoostingLoader
config = Config(system={{"name": "Test"}}, model={{"path": "{name}"}}, data={{}})
loader = BoostingLoader()
model = loader.adopt(loader.load(config, Path()).value, config, Path())
Path("sent").write_bytes(pickle.dumps(model))
assert not {{"sklearn", "torch"}} & set(sys.modules)
from {make.__name__} import {type(model).__name__} as Wrapper
from sklearn.base import is_classifier
assert is_classifier(Wrapper(n_estimators=1).fit([[0], [1]], [0, 1]))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    sent = pickle.loads((tmp_path / "sent").read_bytes())
    expected = model.predict_proba(NEW[NUMBERS])
    np.testing.assert_allclose(sent.probabilities(NEW[NUMBERS]), expected, atol=1e-6)
    assert sent.trees.shap(NEW[NUMBERS]).values.any()


def test_xgboost_stops_at_its_best_round(tmp_path):
    model = xgboost(n_estimators=200, learning_rate=1, early_stopping_rounds=5)
    model.fit(X, Y, eval_set=[(NEW, NEW_Y)], verbose=False)
    best, every = model.best_iteration + 1, booster(model).num_boosted_rounds()
    assert best < every
    for subject, is_assumed in [
        (load(model, NEW, NEW_Y), False),
        (load(None, NEW, NEW_Y, tmp_path, path=saved(model, tmp_path, "m.ubj")), False),
        (load(booster(model), NEW, NEW_Y), True),
    ]:
        assert_predicts(subject, model.predict_proba(NEW))
        assert_adds_up(subject)
        assert subject.model.trees.count == best
        assert any("boosting rounds" in line for line in subject.assumptions) == is_assumed
    whole = load(booster(model), NEW, NEW_Y, rounds=every)
    assert_predicts(whole, booster(model).inplace_predict(NEW))
    assert whole.identity.digest != subject.identity.digest
    with pytest.raises(InputError, match=f"only {every}"):
        load(model, NEW, NEW_Y, rounds=every + 1)


def test_lightgbm_stops_at_its_best_round():
    train, valid = lgb.Dataset(X, Y), lgb.Dataset(NEW, NEW_Y)
    model = lgb.train(
        {"objective": "binary", "learning_rate": 1, "verbose": -1},
        train,
        valid_sets=[valid],
        callbacks=[lgb.early_stopping(5, verbose=False)],
        keep_training_booster=True,
    )
    subject = load(model, NEW, NEW_Y)
    assert subject.model.trees.count == model.best_iteration < model.current_iteration()
    assert_predicts(subject, model.predict(NEW))


@both
@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_pipelines_from_skops_sum_one_hot_values(make, sparse_threshold, tmp_path):
    encode = make_column_transformer(
        (OneHotEncoder(), ["grade", "home town"]),
        (StandardScaler(), ["debt", "income"]),
        sparse_threshold=sparse_threshold,
    )
    model = make_pipeline(encode, make()).fit(X, Y)
    subject = load(None, NEW, NEW_Y, tmp_path, path=saved(model, tmp_path, "m.skops"))
    assert_predicts(subject, model.predict_proba(NEW))
    ours = assert_adds_up(subject).values[..., 1]
    encoded = model[0].transform(NEW)
    if make is lightgbm and sparse_threshold:
        encoded = encoded.toarray()
    theirs = shap.TreeExplainer(model[-1]).shap_values(encoded)
    parts = [theirs[:, 10], theirs[:, 3:9].sum(axis=1), theirs[:, 9], theirs[:, :3].sum(axis=1)]
    np.testing.assert_allclose(ours, np.transpose(parts), atol=1e-5)
    assert "added up" in subject.model.trees.shap_kind


@both
def test_categories_pass_through_a_pipeline(make, tmp_path):
    encode = make_column_transformer((StandardScaler(), ["debt"]), remainder="passthrough")
    model = make_pipeline(encode.set_output(transform="pandas"), make()).fit(X, Y)
    subject = load(model, NEW, NEW_Y, tmp_path)
    assert subject.model.columns["grade"].categories == (30, 10, 20)
    assert_predicts(subject, model.predict_proba(NEW))
    assert_adds_up(subject)


@both
def test_calibrated_boosting_gets_its_categories(make, tmp_path):
    model = CalibratedClassifierCV(make(), cv=2).fit(X, Y)
    assert_predicts(load(model, NEW, NEW_Y, tmp_path), model.predict_proba(NEW))


@both
def test_searched_and_thresholded(make, tmp_path):
    search = GridSearchCV(make(), {"max_depth": [1, 3]}, cv=2)
    model = FixedThresholdClassifier(search, threshold=0.8, pos_label=0).fit(X, Y)
    subject = load(None, NEW, NEW_Y, tmp_path, path=saved(model, tmp_path, "m.skops"))
    decisions = subject.task.decide(subject.model.probabilities(batch_of(subject)))
    np.testing.assert_array_equal(decisions, model.predict(NEW))
    assert_adds_up(subject)


@pytest.mark.parametrize("make", [xgboost, lightgbm, HistGradientBoostingClassifier])
def test_keys_for_networks_are_refused(make):
    model = make().fit(X[NUMBERS], Y)
    for key, value in {"preprocess": {}, "encode": "a.py:b", "outputs": "logits"}.items():
        with pytest.raises(InputError, match=rf"remove \[model\] {key}: it does not apply"):
            load(model, NEW, NEW_Y, **{key: value})


def test_class_names_are_given_or_stated_as_assumed():
    model, names = xgboost().fit(X, Y), np.array(["repaid", "default"])
    assumed = load(model, NEW, names[NEW_Y])
    assert any("sorted class names" in line for line in assumed.assumptions)
    given = load(model, NEW, names[NEW_Y], classes=list(names))
    np.testing.assert_array_equal(given.test.labels, NEW_Y)
    assert load(lightgbm().fit(X, names[Y]), NEW, names[NEW_Y]).task.classes == (
        "default",
        "repaid",
    )


@both
def test_a_model_without_names_takes_them_from_the_file(make):
    model = make().fit(X[NUMBERS].to_numpy(), Y)
    assert_predicts(load(model, NEW, NEW_Y, columns=NUMBERS), model.predict_proba(NEW[NUMBERS]))
    with pytest.raises(InputError, match="takes 3 columns"):
        load(model, NEW, NEW_Y)


def test_xgboost_files_without_categories_need_them_listed(tmp_path):
    model = xgboost().fit(X, Y)
    content = json.loads(booster(model).save_raw("json"))
    del content["learner"]["gradient_booster"]["model"]["cats"]
    (tmp_path / "old.json").write_text(json.dumps(content | {"version": [2, 1, 0]}))
    with pytest.raises(InputError, match=r"'home town'.*\[model.categories\]"):
        load(None, NEW, NEW_Y, tmp_path, path="old.json")
    listed = {name: X[name].cat.categories.tolist() for name in TEXT}
    subject = load(None, NEW, NEW_Y, tmp_path, path="old.json", categories=listed)
    assert_predicts(subject, model.predict_proba(NEW))
    with pytest.raises(InputError, match="itself stores"):
        load(model, NEW, NEW_Y, categories={"grade": [10, 20, 30]})


def test_xgboosts_damaged_accents_are_not_trusted():
    towns = X["home town"].cat.rename_categories({"t": "éa", "p": "Łódź"})
    inputs = X.assign(**{"home town": towns})
    model = xgboost().fit(inputs, Y)
    with pytest.raises(InputError, match="ASCII"):
        load(model, inputs, Y)
    subject = load(model, inputs, Y, categories={"home town": list(towns.cat.categories)})
    assert_predicts(subject, xgboost().fit(X, Y).predict_proba(X))


@pytest.mark.parametrize("kind", ["ordered", "numbered", "constant"])
def test_lightgbm_finds_which_columns_were_categorical(kind, tmp_path):
    inputs, fit = X.copy(), {}
    if kind == "ordered":
        inputs["grade"] = inputs["grade"].cat.as_ordered()
    elif kind == "numbered":
        inputs["grade"] = inputs["grade"].astype(int)
        fit = {"categorical_feature": TEXT}
    else:
        inputs.insert(0, "branch", pd.Categorical(["main"] * len(X)))
    model = lightgbm().fit(inputs, Y, **fit)
    subject = load(None, inputs, Y, tmp_path, path=saved(model, tmp_path, "m.txt"))
    assert_predicts(subject, model.predict_proba(inputs))
    assert set(subject.model.columns["grade"].categories) == {10, 20, 30}


def test_lightgbm_never_guesses_between_columns():
    inputs = X.assign(debt=Y * (X.debt > 1), grade=X["grade"].cat.as_ordered())
    model = lightgbm().fit(inputs, Y)
    with pytest.raises(InputError, match="which column has the categories"):
        load(model, inputs, Y)
    listed = {name: inputs[name].cat.categories.tolist() for name in TEXT}
    subject = load(model, inputs, Y, categories=listed)
    assert_predicts(subject, model.predict_proba(inputs))


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (xgboost(objective="binary:hinge"), Y, "binary:hinge"),
        (xgboost(), np.column_stack([Y, Y]), "several targets"),
        (lightgbm(objective=lambda y, z: (z - y, np.ones_like(z))), Y, "custom"),
        (xgboost(), None, "not been fitted"),
        (lightgbm(), None, "not been fitted"),
    ],
)
def test_a_classifier_without_probabilities_is_refused(model, labels, message):
    with pytest.raises(InputError, match=message):
        load(model if labels is None else model.fit(X[NUMBERS], labels), NEW, NEW_Y)


@pytest.mark.parametrize(
    ("make", "name"), [(xgboost, "m.json"), (xgboost, "m.ubj"), (lightgbm, "m.txt")]
)
@pytest.mark.parametrize("kept", [0.3, 0.95])
def test_a_file_cut_short_is_refused(make, name, kept, tmp_path):
    path = tmp_path / saved(make().fit(X, Y), tmp_path, name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"cannot read {name}"):
        load(None, NEW, NEW_Y, tmp_path, path=name)


@pytest.mark.parametrize("name", ["m.json", "m.skops"])
def test_a_missing_extra_names_its_command(name, tmp_path, monkeypatch):
    saved(xgboost().fit(X, Y), tmp_path, name)
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(InputError, match=r"pip install '\.\[boosting\]'"):
        load(None, NEW, NEW_Y, tmp_path, path=name)


@pytest.mark.parametrize(("make", "name"), [(xgboost, "m.ubj"), (lightgbm, "m.txt")])
def test_adult(make, name, data_folder, tmp_path):
    table = pd.read_csv(data_folder / "adult/train.csv", skipinitialspace=True, na_values="?")
    labels = (table.pop("income") == ">50K").to_numpy(int)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    model = make().fit(table[:8000], labels[:8000])
    test, path = table[-3000:], saved(model, tmp_path, name)
    subject = load(None, test, labels[-3000:], tmp_path, path=path)
    assert_predicts(subject, model.predict_proba(test))
    assert_adds_up(subject)
