"""Scores on linear heads, against autograd, the known answer and scikit-learn's own refits."""

import numpy as np
import pytest
import torch
from influence_kit import (
    blobs,
    effects,
    exported,
    first_targets,
    inputs,
    inside,
    label_log_odds,
    table,
    tensors,
)
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits
from torch import nn

from auditkit import kernels
from auditkit_influence.choice import estimator_for
from auditkit_influence.head.design import Design
from auditkit_sklearn.heads import linear_head
from subjects import audit_with

ESTIMATORS = ["exact", "cg", "lissa", "ekfac"]


def fitted(train, **parameters):
    model = LogisticRegression(tol=1e-10, max_iter=5000, random_state=0, **parameters)
    return model.fit(inputs(train), train["y"])


def model_log_odds(model, frame):
    given = model.predict_proba(inputs(frame))[np.arange(len(frame)), frame["y"]]
    return np.log(given / (1 - given))


def test_known_answer():
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal([-2, 0], 1, (50, 2)), rng.normal([2, 0], 1, (50, 2))])
    labels = np.repeat([0, 1], 50)
    points[0], labels[0] = (-3, 0.5), 1

    def descend(kept):
        weights = np.zeros((len(kept), 2))
        for _ in range(2000):
            errors = (1 / (1 + np.exp(-weights @ points.T)) - labels) * kept
            weights -= 0.1 * errors @ points / kept.sum(axis=1, keepdims=True)
        return weights

    [weights] = descend(np.ones((1, 100)))
    model = nn.Linear(2, 1, bias=False).double()
    model.weight.data = torch.tensor(weights[None])
    train, test = table(points, labels), table([[1.5, 0], [-1, 0]], [1, 0])
    audit = audit_with(
        "influence", model, train, test, settings={"estimator": "cg"}, run={"cases": ["test:0"]}
    )
    harmful = exported(audit, "influential_cases").query("Role == 'harmful'")
    assert list(harmful["Training case"][:2]) == ["train:0", "train:69"]
    assert list(harmful["Influence"][:2]) == pytest.approx([3.9593, 0.1860], abs=1e-4)

    real = np.logaddexp(0, -1.5 * descend(1 - np.eye(100))[:, 0])
    [first_order] = effects(model, train, test, {"estimator": "cg"}, amount=1)
    assert np.corrcoef(-first_order, real)[0, 1] == pytest.approx(0.9988, abs=1e-4)
    evidence = audit_with("influence", model, train, test).evidence["influence"]
    assert evidence.status == "ok", evidence.checks


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_equal_a_float64_autograd_oracle(classes):
    train, test = blobs(40, 3, classes)
    model = fitted(train, C=0.5, class_weight={0: 2.0})
    (features, labels), (queries, answers) = tensors(train), tensors(test[:3])
    start = torch.tensor(np.c_[model.coef_, model.intercept_]).ravel()

    def logits(theta, x):
        z = x @ theta.view(-1, 4)[:, :3].T + theta.view(-1, 4)[:, 3]
        return z if classes > 2 else torch.cat([0 * z, z], 1)

    def losses(theta):
        each = nn.functional.cross_entropy(logits(theta, features), labels, reduction="none")
        return each * torch.where(labels == 0, 2, 1)

    jacobian = torch.func.jacrev
    gradients, hessians = jacobian(losses)(start), jacobian(jacobian(losses))(start)
    whole = hessians.sum(0) + jacobian(jacobian(lambda t: t.view(-1, 4)[:, :3].square().sum()))(
        start
    )
    wanted = jacobian(lambda t: label_log_odds(logits(t, queries), answers))(start)
    first_order = wanted @ torch.linalg.pinv(whole, rtol=1e-10) @ gradients.T
    newton = (
        wanted @ (torch.linalg.pinv(whole - hessians, rtol=1e-10) @ gradients[..., None])[..., 0].T
    )
    np.testing.assert_allclose(effects(model, train, test), newton, atol=1e-8)
    np.testing.assert_allclose(
        effects(model, train, test, {"estimator": "cg"}), first_order, atol=1e-6
    )
    np.testing.assert_allclose(
        effects(model, train, test, {"estimator": "lissa"}), first_order, atol=1e-3
    )


@pytest.mark.parametrize(
    ("classes", "parameters"),
    [
        (2, {}),
        (2, {"C": np.inf}),
        (2, {"fit_intercept": False, "C": 0.05}),
        (2, {"solver": "liblinear", "C": 0.05, "intercept_scaling": 0.5}),
        (2, {"solver": "liblinear", "l1_ratio": 1, "C": 0.1, "intercept_scaling": 3}),
        (3, {"class_weight": {0: 3.0, 2: 0.5}, "C": 0.1}),
        (3, {"solver": "saga", "l1_ratio": 0.6, "C": 0.1}),
    ],
)
def test_refits_equal_scikit_learns(classes, parameters):
    train, test = blobs(120, 6, classes, spread=0.5)
    train = train.drop(index=range(0, 60, classes))
    model = fitted(train, **parameters)
    removals = [np.array([3]), np.array([50]), np.arange(0, 60, 3)]

    def action(context):
        estimator, targets = estimator_for(context), first_targets(context, len(test))
        assert estimator.scope.metrics["optimum_gap"].value < 1e-6
        return targets.log_odds(estimator.logits_after(estimator.refits(removals), targets))

    before = model_log_odds(model, test)
    for ours, removed in zip(inside(action, model, train, test), removals, strict=True):
        rest = train.drop(index=train.index[removed])
        real = model_log_odds(clone(model).fit(inputs(rest), rest["y"]), test)
        assert np.linalg.norm(ours - real) < 0.01 * np.linalg.norm(real - before)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Inconsistent values", "ignore:Setting")
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(class_weight="balanced", C=0.1),
        LogisticRegression(penalty="l1", solver="liblinear", C=0.2),
        LogisticRegression(penalty=None, C=0.01),
        LogisticRegressionCV(Cs=[0.01, 0.1], cv=2),
        LogisticRegressionCV(
            Cs=[0.1], l1_ratios=[0.5], solver="saga", cv=2, use_legacy_attributes=False
        ),
        SGDClassifier("log_loss", alpha=0.1, class_weight={0: 3}, tol=None, random_state=0),
        SGDClassifier("log_loss", penalty="elasticnet", alpha=0.1, tol=None, random_state=0),
    ],
    ids=repr,
)
def test_the_objective_that_is_read_is_the_one_that_was_minimised(model):
    train, test = blobs(spread=0.5)
    train = train.drop(index=range(0, 120, 2))
    evidence = audit_with("influence", model.fit(inputs(train), train["y"]), train, test).evidence
    assert evidence["influence"].status == "ok"
    assert evidence["influence"].metrics["unfitted_share"].value < 0.02


def test_rescaled_sigmoids_are_no_linear_head():
    train, _ = blobs(classes=3)
    assert linear_head(SGDClassifier("log_loss").fit(inputs(train), train["y"])) is None
    assert linear_head(SGDClassifier("modified_huber").fit(inputs(train), train["y"] > 0)) is None


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_scores_ignore_batch_size_order_and_threads(estimator):
    train, test = blobs(classes=3)
    model, settings = fitted(train), {"estimator": estimator}
    scores = effects(model, train, test, settings, run={"batch_size": 200})
    for size in (50, 7):
        again = effects(model, train, test, settings, run={"batch_size": size})
        np.testing.assert_allclose(again, scores, atol=1e-9)
    order = np.random.default_rng(0).permutation(len(train))
    with threadpool_limits(1):
        shuffled = effects(model, train.iloc[order], test, settings)
    np.testing.assert_allclose(shuffled, scores[:, order], atol=1e-9)


def test_conjugate_gradients_use_the_kernel(monkeypatch):
    train, test = blobs()
    model, real = fitted(train), kernels.head_hvp
    scores = effects(model, train, test, {"estimator": "cg"})
    monkeypatch.setattr(kernels, "head_hvp", lambda *a, **k: 2 * real(*a, **k))
    assert (
        np.abs(effects(model, train, test, {"estimator": "cg"})).sum() < 0.6 * np.abs(scores).sum()
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_split_design_computes_what_the_dense_matrix_would(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(2500, 120)) * (
        rng.random((2500, 120)) < rng.choice([0, 0.01, 0.5], 120)
    )
    design = Design(sparse.csr_array(features), bias=True)
    dense, weights, matrix = (
        design.arrange(features, 1.0),
        rng.normal(size=2500),
        rng.normal(size=(121, 121)),
    )
    assert not design.is_dense
    np.testing.assert_allclose(design.gram(weights), (dense.T * weights) @ dense, atol=1e-10)
    forms = np.concatenate([block.quadratic_forms(matrix) for block in design.blocks])
    np.testing.assert_allclose(forms, ((dense @ matrix) * dense).sum(1), atol=1e-10)


@pytest.mark.parametrize("estimator", ["exact", "cg"])
def test_sparse_columns_give_the_scores_of_dense_ones(estimator, monkeypatch):
    rng = np.random.default_rng(0)
    frame = table(rng.integers(0, [3, 200], (900, 2)), rng.integers(0, 3, 900))
    train, test = frame[:800], frame[800:]
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model.fit(inputs(train), train["y"])
    dense = effects(model, train, test, {"estimator": estimator})
    monkeypatch.setattr("auditkit_influence.head.design._ALL_DENSE_UP_TO", 0)
    np.testing.assert_allclose(
        effects(model, train, test, {"estimator": estimator}), dense, atol=1e-6
    )
