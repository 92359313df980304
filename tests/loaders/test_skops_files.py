import json
import zipfile

import lightgbm
import numpy as np
import pytest
import scipy.stats
import sklearn
import skops.io
from loaders_kit import NUMBERS, applicants, assert_predicts, batch_of, load
from sklearn import ensemble, model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from auditkit.errors import InputError

X, CODES = applicants()
Y = np.array(["bad", "good"])[CODES]
# Text that looks like numbers must reach the encoder as the text that it was trained on.
X = X[NUMBERS].assign(branch=np.where(CODES ^ (X.age > 70), "007", "7"))
PLAIN = X[["debt", "age"]]


def pipeline(classifier=None):
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore"), ["branch"]),
    )
    return make_pipeline(encode, LogisticRegression() if classifier is None else classifier)


def from_file(model, folder, inputs=X, edit=None, **spec):
    path = folder / "m.skops"
    skops.io.dump(model, path)
    if edit:
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        members["schema.json"] = edit(members["schema.json"].decode())
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    return load(None, inputs, Y, folder, path="m.skops", **spec)


GRID = {"logisticregression__C": [0.01, 1]}


@pytest.mark.parametrize(
    "model",
    [
        model_selection.GridSearchCV(pipeline(), GRID, scoring="roc_auc", cv=2),
        model_selection.RandomizedSearchCV(pipeline(), GRID, n_iter=2, cv=model_selection.KFold(2)),
        TunedThresholdClassifierCV(pipeline(), cv=2),
        pipeline(FixedThresholdClassifier(LogisticRegression(), threshold=0.1, pos_label="bad")),
        FixedThresholdClassifier(TunedThresholdClassifierCV(pipeline(), cv=2), threshold=0.95),
        FixedThresholdClassifier(FrozenEstimator(pipeline().fit(X, Y)), threshold=0.9),
        CalibratedClassifierCV(pipeline(SVC()), cv=2),
        CalibratedClassifierCV(pipeline(), method="isotonic", cv=2),
        ensemble.VotingClassifier([("a", pipeline())], voting="soft"),
        ensemble.StackingClassifier([("a", pipeline())], cv=2),
        pipeline(make_pipeline(SelectKBest(k=4), ensemble.AdaBoostClassifier(n_estimators=3))),
        pipeline(ensemble.BaggingClassifier(n_estimators=3, max_features=0.5)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_wrappers_load_without_trust_and_decide_as_they_do(model, tmp_path):
    subject = from_file(model.fit(X, Y), tmp_path)
    assert_predicts(subject, model.predict_proba(X), 1e-12)
    decisions = subject.task.decide(subject.model.probabilities(batch_of(subject)))
    np.testing.assert_array_equal(np.array(subject.task.classes)[decisions], model.predict(X))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KMeans(2), "not a classifier"),
        (SVC(), "no probabilities"),
        (
            model_selection.GridSearchCV(LogisticRegression(), {"C": [1]}, refit=False),
            "refit=False",
        ),
        (FixedThresholdClassifier(LogisticRegression(), threshold=2), "between 0 and 1"),
        (
            FixedThresholdClassifier(LogisticRegression(), response_method="decision_function"),
            "only a threshold on the probability",
        ),
    ],
)
def test_what_cannot_be_audited_is_named(model, message):
    with pytest.raises(InputError, match=message):
        load(model.fit(PLAIN, CODES), PLAIN, CODES)


def test_another_version_is_recorded(tmp_path):
    subject = from_file(
        pipeline().fit(X, Y), tmp_path, edit=lambda text: text.replace(sklearn.__version__, "1.3.2")
    )
    assert subject.identity.facts == {
        "Loaded with": f"scikit-learn {sklearn.__version__}",
        "Saved with": "scikit-learn 1.3.2",
    }
    assert any("1.3.2" in line and sklearn.__version__ in line for line in subject.assumptions)


def test_a_version_that_does_not_load_is_named_beside_ours(tmp_path):
    def older(text):
        text = text.replace(sklearn.__version__, "1.3.2")
        return text.replace('"missing_go_to_left"', '"x"').replace('"nodes"', '"node_array"')

    with pytest.raises(InputError, match=rf"{sklearn.__version__} \(saved by scikit-learn 1.3.2\)"):
        from_file(pipeline(DecisionTreeClassifier()).fit(X, Y), tmp_path, edit=older)


def test_a_version_that_loads_but_cannot_predict_is_named_beside_ours(tmp_path):
    def older(text):
        return text.replace(sklearn.__version__, "1.3.2").replace('"_fill_dtype"', '"_old_dtype"')

    with pytest.raises(InputError, match=rf"1\.3\.2.*{sklearn.__version__}"):
        from_file(pipeline().fit(X, Y), tmp_path, edit=older)


def test_other_code_needs_trust(tmp_path):
    model = make_pipeline(FunctionTransformer(scipy.stats.zscore), LogisticRegression())
    with pytest.raises(InputError, match=r"zscore.*\[model\] trust"):
        from_file(model.fit(PLAIN, Y), tmp_path, PLAIN)
    trust = skops.io.get_untrusted_types(file=tmp_path / "m.skops")
    assert_predicts(from_file(model, tmp_path, PLAIN, trust=trust), model.predict_proba(PLAIN))


def test_distributions_in_a_search_are_not_trusted(tmp_path):
    ranges = {"C": scipy.stats.loguniform(0.1, 1)}
    search = model_selection.RandomizedSearchCV(LogisticRegression(), ranges, n_iter=1, cv=2)
    with pytest.raises(InputError, match="best_estimator_"):
        from_file(search.fit(PLAIN, Y), tmp_path, PLAIN)


def test_a_booster_may_be_restored_but_not_called(tmp_path):
    with pytest.raises(InputError, match=r"lightgbm\.basic\.Booster"):
        from_file(FunctionTransformer(lightgbm.Booster), tmp_path)


@pytest.mark.parametrize(
    ("field", "value"), [("children_left", 10**6), ("children_right", 0), ("feature", 2)]
)
def test_a_tree_that_points_outside_itself_is_refused(field, value, tmp_path):
    model = ensemble.RandomForestClassifier(2).fit(PLAIN, Y)
    getattr(model.estimators_[1].tree_, field)[0] = value
    with pytest.raises(InputError, match="damaged"):
        from_file(make_pipeline(model), tmp_path, PLAIN)


@pytest.mark.parametrize("field", ["left", "feature_idx", "is_categorical"])
def test_so_is_a_histogram_tree(field, tmp_path):
    model = ensemble.HistGradientBoostingClassifier(max_iter=2).fit(PLAIN, Y)
    model._predictors[1][0].nodes[field][0] = 200
    with pytest.raises(InputError, match="damaged"):
        from_file(model, tmp_path, PLAIN)


def test_a_file_that_is_not_skops(tmp_path):
    (tmp_path / "m.skops").write_text(json.dumps({}))
    with pytest.raises(InputError, match="not a skops file"):
        load(None, X, Y, tmp_path, path="m.skops")
