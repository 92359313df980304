"""A fitted scikit-learn model, seen as its transformers and its final estimator."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVC, NuSVC
from sklearn.utils.validation import check_is_fitted

from auditkit.plugin import (
    Batch,
    Column,
    Encoding,
    Floats,
    Indices,
    InputError,
    Matrix,
    Model,
    ModelIdentity,
    Outputs,
    Trees,
    from_amounts,
    from_logits,
)
from auditkit_sklearn.columns import Expected, default_column, expected_columns
from auditkit_sklearn.heads import linear_head
from auditkit_sklearn.origins import PipelineTrees, traced
from auditkit_sklearn.stages import THRESHOLDED, stages
from auditkit_sklearn.trees import own_trees

if TYPE_CHECKING:
    from auditkit_sklearn.mlp import MlpNetwork

_SPARSE_BELOW_DENSITY = 0.1
_PLATT = (
    "Decisions are assumed to follow the model's probabilities. Near the boundary, a support "
    "vector machine's own decisions can differ from those."
)


def describe(estimator: Any) -> str:
    return "scikit-learn " + " → ".join(type(stage).__name__ for stage in stages(estimator))


class SklearnModel(Model):
    def __init__(self, estimator: Any, identity: ModelIdentity) -> None:
        self.identity = identity
        every = stages(estimator)
        chain = [stage for stage in every if not isinstance(stage, THRESHOLDED)]
        *self.transformers, self.estimator = chain
        _check_estimator(self.estimator)
        if is_regressor(self.estimator):
            self.task = "regression"
        else:
            self.classes = self.estimator.classes_.tolist()
        if isinstance(every[-1], THRESHOLDED):
            self._adopt_threshold(every[-1])
        elif isinstance(self.estimator, SVC | NuSVC):
            self.assumptions = [_PLATT]
        self.input_width = getattr(chain[0], "n_features_in_", None)
        self._expect(chain)
        self.head = linear_head(self.estimator)
        self._last_stage: Model | None = None
        self._name_keeper: Model | None = None
        self._category_types: dict[int, pd.CategoricalDtype] = {}
        self._own_trees = own_trees(self.estimator)
        self._offer(self._own_trees)
        self._mlp: MlpNetwork | None = None
        if _is_plain_mlp(self.estimator):
            from auditkit_sklearn import mlp  # it imports torch

            self._mlp = mlp.MlpNetwork(self.estimator, self.transform, identity)

    @property
    def network(self) -> "MlpNetwork | None":
        return self._mlp

    def prepare(self, sample: Batch) -> None:
        if self._mlp is not None:
            self._mlp.prepare(sample)
            self.head = self._mlp.head
        if self.transformers and isinstance(sample, pd.DataFrame):
            self.encoding = self._encoding(sample)

    def _encoding(self, sample: pd.DataFrame) -> Encoding | None:
        encoded = self.transform(sample)
        is_matrix = sparse.issparse(encoded) or isinstance(encoded, np.ndarray)
        if not is_matrix or encoded.dtype.kind not in "fiu":
            return None
        origins = traced(self.transformers, self._positions())
        if origins is None or len(origins) != encoded.shape[1]:
            return None
        rest = copy(self)
        rest.transformers, rest.encoding = [], None
        return Encoding(self.transform, origins, max(encoded.size // len(sample), 1), rest)

    def delegate(self, adopt: Callable[[object], Model | None]) -> Model:
        """Another library's model is left to that library's loader."""
        is_calibrated = isinstance(self.estimator, CalibratedClassifierCV)
        inner = self.estimator.calibrated_classifiers_[0].estimator if is_calibrated else None
        *before, part = stages(inner) if is_calibrated else [self.estimator]
        if (last := adopt(part)) is None:
            return self
        if last.classes is None and self.classes == list(range(len(self.classes or ()))):
            self.classes = None  # XGBoost's are the numbers of its outputs
        expected = list(last.columns.values()) if last.columns else None
        expected = expected or [last.default_column] * (last.input_width or 0)
        if is_calibrated:
            return self if before else self._calibrating(last, expected)
        self.honours, self.assumptions = last.honours, [*self.assumptions, *last.assumptions]
        facts = last.identity.facts | self.identity.facts
        self.identity = self.identity.model_copy(update={"facts": facts})
        if not self.transformers:
            last.identity, last.assumptions = self.identity, self.assumptions
            last.threshold, last.positive = self.threshold, self.positive
            return last
        self._last_stage = last
        self._expect(self.transformers, expected)
        self._offer(last.trees)
        return self

    def _calibrating(self, member: Model, expected: list[Column]) -> Model:
        """The library itself predicts, and knows a categorical column by its type."""
        self.honours = set(member.honours) - {"rounds"}
        self._category_types = {
            at: pd.CategoricalDtype(column.categories)
            for at, column in enumerate(expected)
            if column.categories and not column.numeric
        }
        if self.transformers:
            self._expect(self.transformers, expected)
        else:
            self.columns, self.default_column = member.columns, member.default_column
            self._name_keeper = member
        return self

    def stored_name(self, column: str) -> str:
        return self._name_keeper.stored_name(column) if self._name_keeper else column

    def transform(self, batch: Batch) -> Any:
        """What the final estimator is given."""
        is_array = self.columns is None and isinstance(batch, pd.DataFrame)  # texts stay a list
        encoded = batch.to_numpy() if is_array else batch
        for transformer in self.transformers:
            encoded = transformer.transform(encoded)
        if self._category_types:
            encoded = encoded.copy()
            for at, dtype in self._category_types.items():
                codes = dtype.categories.get_indexer(encoded.iloc[:, at])
                encoded.isetitem(at, pd.Categorical.from_codes(codes, dtype=dtype))
        return encoded

    def probabilities(self, batch: Batch) -> Floats:
        return self._predict(self.transform(batch)).probabilities

    def predictions(self, batch: Batch) -> Floats:
        return self._predict(self.transform(batch)).predictions

    def outputs(self, batch: Batch) -> Outputs:
        encoded = self.transform(batch)
        outputs = self._predict(encoded)
        if self._mlp is not None:
            return self._mlp.outputs_beside(encoded, outputs)
        if self.trees is not None:
            return outputs  # trees ignore their inputs' scales, so distances there mean nothing
        if self.head is not None and self.task == "classification":
            logits = from_logits(self.estimator.decision_function(encoded)).logits
            outputs = replace(outputs, logits=logits)
        return replace(outputs, embeddings=_as_matrix(encoded))

    def brief_outputs(self, batch: Batch) -> Outputs:
        encoded = self.transform(batch)
        if self.task == "classification" and self._mlp is not None:
            return from_logits(self._mlp.logits_and_embeddings(encoded)[0])
        if self.task == "classification" and self.head is not None and self.trees is None:
            return from_logits(self.estimator.decision_function(encoded))
        return self._predict(encoded)

    def _predict(self, encoded: Any) -> Outputs:
        if self._last_stage is not None:
            return self._last_stage.outputs(encoded)
        if (trees := self._own_trees) is not None:
            scores = trees.scores(encoded)
            if self.task == "regression":
                return from_amounts(scores)
            return from_logits(scores) if trees.scale == "log-odds" else Outputs(scores)
        # Parallel ensembles add their members in a different order each time.
        with joblib.parallel_config(backend="sequential"):
            if self.task == "regression":
                return from_amounts(self.estimator.predict(encoded))
            return Outputs(np.asarray(self.estimator.predict_proba(encoded), dtype=np.float64))

    def _expect(self, chain: list[Any], after: Expected = ()) -> None:
        self.columns = expected_columns(chain, after)
        self.default_column = default_column(chain, self.input_width, after)

    def _offer(self, trees: Trees | None) -> None:
        if trees is not None:
            self.trees = PipelineTrees(trees, self.transform, self.transformers, self._positions())

    def _positions(self) -> Indices:
        """Where in a batch each of the first stage's input columns is."""
        if self.columns is None:
            return np.arange(self.input_width or 0)
        names = [*self.transformers, self.estimator][0].feature_names_in_
        positions: Indices = pd.Index(list(self.columns)).get_indexer(names)
        return positions

    def _adopt_threshold(self, decider: Any) -> None:
        name = type(decider).__name__
        if decider.response_method == "decision_function":
            raise InputError(
                f"{name} sets its threshold on decision_function; "
                "only a threshold on the probability can be audited"
            )
        assert self.classes is not None
        if isinstance(decider, TunedThresholdClassifierCV):
            if not hasattr(decider, "best_threshold_"):
                raise InputError(f"the model's {name} has not been fitted")
            threshold = decider.best_threshold_
            positive = decider._curve_scorer._get_pos_label()
        else:
            threshold = 0.5 if decider.threshold == "auto" else decider.threshold
            positive = decider.pos_label
        if len(self.classes) != 2 or not 0 < threshold < 1:
            raise InputError(f"{name} needs two classes, and a threshold between 0 and 1")
        self.threshold = float(threshold)
        self.positive = self.classes[1] if positive is None else positive


def _check_estimator(estimator: Any) -> None:
    name = type(estimator).__name__
    is_tagged = hasattr(estimator, "__sklearn_tags__")
    if not is_tagged or not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(f"the model ends in {name}, which is not a classifier or a regression")
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise InputError(f"the model's {name} has not been fitted") from None
    if hasattr(estimator, "cv_results_") and not getattr(estimator, "refit", True):
        raise InputError(f"the {name} holds no model, because it was run with refit=False")
    if is_regressor(estimator):
        return
    if not hasattr(estimator, "predict_proba"):
        raise InputError(f"{name} gives no probabilities; CalibratedClassifierCV can add them")
    if isinstance(estimator.classes_, list) or getattr(estimator, "multilabel_", False):
        raise InputError(f"{name} predicts several targets; only one can be audited")


def _is_plain_mlp(estimator: Any) -> bool:
    """Whether its last layer gives the logits of one target's classes, or the amount itself."""
    if isinstance(estimator, MLPRegressor):
        return bool(estimator.out_activation_ == "identity")
    if not isinstance(estimator, MLPClassifier) or len(estimator.classes_) < 2:
        return False
    return bool(estimator.out_activation_ != "logistic" or estimator.n_outputs_ == 1)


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
