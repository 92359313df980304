"""Read the linear head from a logistic or linear model, and the objective that it minimised."""

from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, SGDClassifier
from sklearn.utils.class_weight import compute_class_weight

from auditkit.plugin import Floats, Indices, LinearHead, Objective

_LEAST_SQUARES = (linear_model.LinearRegression, linear_model.Ridge, linear_model.RidgeCV)


def linear_head(classifier: Any) -> LinearHead | None:
    """None unless the probabilities are a sigmoid or softmax of a linear function.

    A regression has one if it was fitted by least squares, with or without a ridge penalty.
    """
    if type(classifier) in _LEAST_SQUARES:
        return _least_squares_head(classifier)
    if isinstance(classifier, LogisticRegression):
        objective = _logistic_objective
    elif isinstance(classifier, SGDClassifier) and classifier.loss == "log_loss":
        objective = _descent_objective
    else:
        return None
    if len(classifier.classes_) > 2 and _is_one_versus_rest(classifier):
        return None
    weight = classifier.coef_
    weight = np.asarray(weight.toarray() if hasattr(weight, "toarray") else weight, np.float64)
    bias = np.asarray(classifier.intercept_, np.float64) if classifier.fit_intercept else None
    if _is_two_sided(classifier):
        weight, bias = 2 * weight, None if bias is None else 2 * bias
    return LinearHead(weight, bias, objective=partial(objective, classifier))


def _least_squares_head(regressor: Any) -> LinearHead | None:
    """Ridge minimises ``Σ error² + alpha·‖W‖²``."""
    weight = np.atleast_2d(np.asarray(regressor.coef_, np.float64))
    if len(weight) > 1 or getattr(regressor, "positive", False):
        return None
    bias = np.ravel(regressor.intercept_).astype(np.float64) if regressor.fit_intercept else None
    l2 = float(np.ravel(getattr(regressor, "alpha_", getattr(regressor, "alpha", 0)))[0])
    return LinearHead(weight, bias, objective=lambda labels: Objective(np.ones(len(labels)), l2))


def _is_one_versus_rest(classifier: Any) -> bool:
    """Such a model rescales separate sigmoids, which is no softmax."""
    return (
        isinstance(classifier, SGDClassifier)
        or classifier.solver == "liblinear"
        or classifier.get_params().get("multi_class") == "ovr"
    )


def _is_two_sided(classifier: Any) -> bool:
    """Before 1.8, two classes could be fitted as a softmax of (−z, z), whose log-odds are 2z."""
    is_multinomial = classifier.get_params().get("multi_class") == "multinomial"
    return is_multinomial and len(classifier.classes_) == 2


def _logistic_objective(classifier: Any, labels: Indices) -> Objective:
    """scikit-learn minimises ``C·Σ wᵢ·lossᵢ + penalty``."""
    is_tuned = isinstance(classifier, LogisticRegressionCV)
    strength = 1 / float(np.ravel(classifier.C_ if is_tuned else classifier.C)[0])
    l1_ratio = np.ravel(classifier.l1_ratio_)[0] if is_tuned else classifier.l1_ratio
    l2, l1 = _split(strength, getattr(classifier, "penalty", "deprecated"), l1_ratio)
    bias_l2 = bias_l1 = 0.0
    if classifier.solver == "liblinear":
        # Its intercept is the penalised weight of a constant column of `intercept_scaling`.
        bias_l2, bias_l1 = l2 / classifier.intercept_scaling**2, l1 / classifier.intercept_scaling
    return Objective(
        _case_weights(classifier, labels),
        l2=l2 / 2 if _is_two_sided(classifier) else l2,
        l1=l1,
        bias_l2=bias_l2,
        bias_l1=bias_l1,
        # Without a refit, the weights are a mean over the folds.
        converges=not is_tuned or classifier.refit,
    )


def _descent_objective(classifier: Any, labels: Indices) -> Objective:
    """Each step follows ``wᵢ·lossᵢ + alpha·penalty``, so the penalty counts once for each case."""
    l2, l1 = _split(classifier.alpha * len(labels), classifier.penalty, classifier.l1_ratio)
    return Objective(_case_weights(classifier, labels), l2, l1, converges=False)


def _split(strength: float, penalty: str | None, l1_ratio: float | None) -> tuple[float, float]:
    """The L2 and L1 strengths. A `penalty` that is given overrules `l1_ratio`."""
    if penalty in (None, "none"):
        return 0.0, 0.0
    share = {"l2": 0.0, "l1": 1.0}.get(str(penalty), float(l1_ratio or 0))
    return strength * (1 - share), strength * share


def _case_weights(classifier: Any, labels: Indices) -> Floats:
    if classifier.class_weight == "balanced":
        counts = np.bincount(labels)
        return len(labels) / (len(classifier.classes_) * counts[labels])
    classes = classifier.classes_
    weights: Floats = compute_class_weight(classifier.class_weight, classes=classes, y=classes)
    return weights[labels].astype(np.float64)
