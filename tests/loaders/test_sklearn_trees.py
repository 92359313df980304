import itertools
import math

import numpy as np
import pandas as pd
import pytest
import skops.io
from loaders_kit import NUMBERS, TEXT, applicants, assert_adds_up, assert_predicts, batch_of, load
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier

import shap
from auditkit.errors import NotApplicable
from subjects import german_credit

X, Y = applicants()
KINDS = {
    "tree": lambda: DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(9, class_weight="balanced", random_state=0),
    "extra": lambda: ensemble.ExtraTreesClassifier(9, random_state=0),
    "gradient": lambda: ensemble.GradientBoostingClassifier(n_estimators=9, random_state=0),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=9),
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_from_skops_with_the_shap_packages_values(kind, classes, tmp_path):
    inputs, labels = applicants(classes)
    inputs = inputs[NUMBERS].fillna(0) if kind == "gradient" else inputs[NUMBERS]
    model = KINDS[kind]().fit(inputs, labels)
    skops.io.dump(model, tmp_path / "m.skops")
    subject = load(None, inputs, labels, tmp_path, path="m.skops")
    assert_predicts(subject, model.predict_proba(inputs), 1e-12)
    ours = assert_adds_up(subject)
    if (kind, classes) != ("gradient", 3):  # which the package does not take
        theirs = shap.TreeExplainer(model).shap_values(inputs)
        values = ours.values[..., 1] if theirs.ndim == 2 else ours.values
        np.testing.assert_allclose(values, theirs, atol=1e-9)
    if hasattr(model, "apply"):
        leaves = subject.model.trees.leaves(batch_of(subject))
        np.testing.assert_array_equal(leaves, model.apply(inputs).reshape(len(inputs), -1))


@pytest.mark.parametrize("kind", KINDS)
def test_german_credit_pipelines(kind, data_folder, tmp_path):
    model, _, test = german_credit(data_folder, KINDS[kind]())
    skops.io.dump(model, tmp_path / "m.skops")
    subject = load(None, test.drop(columns="credit"), test["credit"], tmp_path, path="m.skops")
    assert_predicts(subject, model.predict_proba(test), 1e-12)
    ours = assert_adds_up(subject).values[..., 1]
    theirs = shap.TreeExplainer(model[-1]).shap_values(model[0].transform(test))
    theirs = theirs[..., 1] if theirs.ndim == 3 else theirs
    columns = list(batch_of(subject))
    names = [name.partition("__")[2] for name in model[0].get_feature_names_out()]
    owners = [max((c for c in columns if name.startswith(c)), key=len) for name in names]
    summed = pd.DataFrame(theirs.T).groupby(owners).sum().T[columns]
    np.testing.assert_allclose(ours, summed, atol=1e-9)


def test_histogram_categories_against_every_coalition(tmp_path):
    model = ensemble.HistGradientBoostingClassifier(max_iter=3).fit(X, Y)
    skops.io.dump(model, tmp_path / "m.skops")
    subject = load(None, X, Y, tmp_path, path="m.skops")
    assert_predicts(subject, model.predict_proba(X), 1e-12)
    assert set(subject.model.columns["grade"].categories) == {10, 20, 30}
    ours, leaves = assert_adds_up(subject), subject.model.trees.leaves(batch_of(subject))
    trees = [round_[0] for round_ in model._predictors]
    margins = sum(tree.nodes["value"][at] for tree, at in zip(trees, leaves.T, strict=True))
    np.testing.assert_allclose(margins + model._baseline_prediction[0], model.decision_function(X))

    def worth(tree, cells, shown, at=0):
        node = tree.nodes[at]
        if node["is_leaf"]:
            return node["value"]
        sides, cell = [node["left"], node["right"]], cells[node["feature_idx"]]
        if node["feature_idx"] not in shown:
            parts = [tree.nodes["count"][s] * worth(tree, cells, shown, s) for s in sides]
            return sum(parts) / node["count"]
        if np.isnan(cell):
            is_left = node["missing_go_to_left"]
        elif node["is_categorical"]:
            is_left = tree.raw_left_cat_bitsets[node["bitset_idx"], 0] >> int(cell) & 1
        else:
            is_left = cell <= node["num_threshold"]
        return worth(tree, cells, shown, sides[0 if is_left else 1])

    positions = [X.columns.get_loc(name) for name in TEXT + NUMBERS]
    for row, cells in enumerate(model._preprocess_X(X[:12], reset=False)):
        coalitions = [s for size in range(6) for s in itertools.combinations(range(5), size)]
        worths = {frozenset(s): sum(worth(t, cells, s) for t in trees) for s in coalitions}
        exact = [
            sum(
                (worths[s | {i}] - w) / (5 * math.comb(4, len(s)))
                for s, w in worths.items()
                if i not in s
            )
            for i in range(5)
        ]
        np.testing.assert_allclose(ours.values[row, positions, 1], exact, atol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=5),
        ensemble.GradientBoostingClassifier(init="zero", subsample=0.5, n_estimators=5),
        ensemble.GradientBoostingClassifier(n_iter_no_change=1, learning_rate=1, random_state=0),
        ensemble.RandomForestClassifier(3, min_samples_leaf=1000),
        ensemble.RandomForestClassifier(3, max_depth=1),
    ],
)
def test_variants(model):
    inputs = X[["debt", "age"]]
    subject = load(model.fit(inputs, Y), inputs, Y)
    assert_predicts(subject, model.predict_proba(inputs), 1e-12)
    assert_adds_up(subject)


@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(add_indicator=True), pre.StandardScaler()],
        [SimpleImputer(), pre.KBinsDiscretizer(4, quantile_method="linear")],
        [SimpleImputer(), pre.SplineTransformer(), SelectKBest(k=12)],
        [make_union(MissingIndicator(), pre.FunctionTransformer(np.abs), "passthrough")],
        [make_column_transformer((pre.TargetEncoder(), ["age", "income"]), ("passthrough", [2]))],
        [
            make_column_transformer(
                (make_pipeline(SimpleImputer(), PCA()), ["income"]), remainder="passthrough"
            )
        ],
    ],
)
@pytest.mark.filterwarnings("ignore:Skipping features")
def test_a_value_lands_on_the_column_that_caused_it(steps):
    inputs = X[NUMBERS].assign(debt=X.debt.mask(X.debt > 2))
    inputs.insert(0, "empty", np.nan)
    model = make_pipeline(*steps, DecisionTreeClassifier(max_depth=1, random_state=0))
    for cause in NUMBERS:
        labels = (inputs[cause] > inputs[cause].median()).to_numpy(int)
        subject = load(model.fit(inputs, labels), inputs, labels)
        sizes = np.abs(assert_adds_up(subject).values).sum(axis=(0, 2))
        changed = [
            name
            for name in batch_of(subject)
            if (
                model.predict_proba(inputs.assign(**{name: np.roll(inputs[name], 1)}))
                != model.predict_proba(inputs)
            ).any()
        ]
        assert batch_of(subject).columns[sizes > 0].tolist() == changed


def test_words_of_one_column_are_that_columns():
    inputs = X[["debt"]].assign(note=np.where(Y, "paid on time", "paid late"))
    encode = make_column_transformer((CountVectorizer(), "note"), remainder="passthrough")
    model = make_pipeline(encode, DecisionTreeClassifier()).fit(inputs, Y)
    sizes = np.abs(assert_adds_up(load(model, inputs, Y)).values[..., 1]).mean(axis=0)
    np.testing.assert_allclose(sizes, [0, 0.5])


@pytest.mark.parametrize(
    "step",
    [
        PCA(),
        pre.Normalizer(),
        pre.PolynomialFeatures(),
        KNNImputer(),
        pre.FunctionTransformer(np.fliplr),
    ],
)
def test_mixed_columns_have_leaves_but_no_exact_values(step):
    inputs = X[["debt", "age"]]
    subject = load(make_pipeline(step, KINDS["forest"]()).fit(inputs, Y), inputs, Y)
    assert subject.model.trees.leaves(batch_of(subject)).shape == (len(X), 9)
    with pytest.raises(NotApplicable, match=type(step).__name__):
        subject.model.trees.shap(batch_of(subject))


def test_boosting_on_top_of_another_model_has_no_exact_values():
    inputs = X[["debt", "age"]]
    model = ensemble.GradientBoostingClassifier(n_estimators=3, init=LogisticRegression())
    subject = load(model.fit(inputs, Y), inputs, Y)
    assert_predicts(subject, model.predict_proba(inputs))
    assert "another model" in subject.model.trees.shap_obstacle
