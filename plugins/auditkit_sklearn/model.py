"""A fitted scikit-learn classifier, seen as its transformers and its final estimator."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from auditkit.plugin import (
    Batch,
    Column,
    Floats,
    InputError,
    Matrix,
    Model,
    ModelIdentity,
    Outputs,
)
from auditkit_sklearn.columns import expected_columns, takes_only_numbers
from auditkit_sklearn.heads import linear_head

_THRESHOLDED = (FixedThresholdClassifier, TunedThresholdClassifierCV)
_SPARSE_BELOW_DENSITY = 0.1


def stages(estimator: Any) -> list[Any]:
    """Flatten pipelines, searches and wrappers into the stages that a case passes through."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        return [stage for step in steps for stage in stages(step)]
    if isinstance(estimator, FrozenEstimator):
        return stages(estimator.estimator)
    if isinstance(estimator, _THRESHOLDED):
        return [*stages(getattr(estimator, "estimator_", estimator.estimator)), estimator]
    if hasattr(estimator, "best_estimator_"):
        return stages(estimator.best_estimator_)
    return [estimator]


def describe(estimator: Any) -> str:
    return "scikit-learn " + " → ".join(type(stage).__name__ for stage in stages(estimator))


class SklearnModel(Model):
    def __init__(self, estimator: Any, identity: ModelIdentity) -> None:
        self.identity = identity
        chain = stages(estimator)
        decider = chain.pop() if isinstance(chain[-1], _THRESHOLDED) else None
        *self.transformers, self.classifier = chain
        _check_classifier(self.classifier)
        self.classes = self.classifier.classes_.tolist()
        if decider is not None:
            self._adopt_threshold(decider)
        self.columns = expected_columns(chain)
        self.input_width = getattr(chain[0], "n_features_in_", None)
        self.default_column = Column(numeric=takes_only_numbers(chain))
        self.head = linear_head(self.classifier)

    def transform(self, batch: pd.DataFrame) -> Any:
        """What the final estimator is given."""
        encoded = batch if self.columns is not None else batch.to_numpy()
        for transformer in self.transformers:
            encoded = transformer.transform(encoded)
        return encoded

    def probabilities(self, batch: Batch) -> Floats:
        return np.asarray(self.classifier.predict_proba(self.transform(batch)), dtype=np.float64)

    def outputs(self, batch: Batch) -> Outputs:
        encoded = self.transform(batch)
        probabilities = np.asarray(self.classifier.predict_proba(encoded), dtype=np.float64)
        logits = None
        if self.head is not None:
            logits = np.asarray(self.classifier.decision_function(encoded), dtype=np.float64)
            if logits.ndim == 1:
                logits = np.column_stack([np.zeros_like(logits), logits])
        return Outputs(probabilities, logits, _as_matrix(encoded))

    def _adopt_threshold(self, decider: Any) -> None:
        if decider.response_method == "decision_function":
            raise InputError(
                f"{type(decider).__name__} sets its threshold on decision_function; "
                "only a threshold on the probability can be audited"
            )
        assert self.classes is not None
        if isinstance(decider, TunedThresholdClassifierCV):
            threshold = decider.best_threshold_
            positive = decider._curve_scorer._get_pos_label()
        else:
            threshold = 0.5 if decider.threshold == "auto" else decider.threshold
            positive = decider.pos_label
        self.threshold = float(threshold)
        self.positive = self.classes[1] if positive is None else positive


def _check_classifier(classifier: Any) -> None:
    name = type(classifier).__name__
    if not hasattr(classifier, "__sklearn_tags__") or not is_classifier(classifier):
        raise InputError(f"the model ends in {name}, which is not a classifier")
    try:
        check_is_fitted(classifier)
    except NotFittedError:
        raise InputError(f"the model's {name} has not been fitted") from None
    if not hasattr(classifier, "predict_proba"):
        raise InputError(f"{name} gives no probabilities; CalibratedClassifierCV can add them")
    if isinstance(classifier.classes_, list) or getattr(classifier, "multilabel_", False):
        raise InputError(f"{name} predicts several targets; only one can be audited")


def _as_matrix(encoded: Any) -> Matrix | None:
    """None where the final estimator takes text or missing values, which have no distances."""
    if not sparse.issparse(encoded):
        try:
            encoded = np.asarray(encoded, dtype=np.float64)
        except (TypeError, ValueError):
            return None
        if np.count_nonzero(encoded) > _SPARSE_BELOW_DENSITY * encoded.size:
            return encoded if np.isfinite(encoded).all() else None
    matrix = sparse.csr_array(encoded, dtype=np.float64)
    return matrix if np.isfinite(matrix.data).all() else None
