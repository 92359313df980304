"""XGBoost's boosters and their scikit-learn wrappers."""

import hashlib
import json
import sys
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from auditkit.plugin import Floats, Indices, InputError, Matrix, combined_digest
from auditkit_boosting import bare, xgboost_trees
from auditkit_boosting.ensemble import Ensemble

_CLASSIFYING = ("binary:logistic", "binary:logitraw", "multi:softprob", "multi:softmax")
_ADDING = (
    "reg:squarederror",
    "reg:squaredlogerror",
    "reg:pseudohubererror",
    "reg:absoluteerror",
    "reg:quantileerror",
)
_LINKED = ("reg:logistic", "reg:gamma", "reg:tweedie", "count:poisson")


class XgBoost(Ensemble):
    library = "XGBoost"
    shap_remark = " XGBoost counts a training case for more where the model was unsure of it."

    def __init__(self, model: Any, rounds: int | None) -> None:
        is_wrapped = not bare.is_booster(model, "xgboost")
        is_classifier = is_wrapped and isinstance(model, sys.modules["xgboost"].XGBClassifier)
        booster = model.get_booster() if is_wrapped else model
        self._missing = model.missing if is_wrapped and model.missing is not None else np.nan
        content = booster.save_raw("json")
        learner = json.loads(content)["learner"]
        self.version, self.names = bare.version("xgboost"), booster.feature_names
        self.width, self._types = booster.num_features(), booster.feature_types
        objective = learner["objective"]["name"]
        if objective in _ADDING + _LINKED and not is_classifier:
            self.settle_regression(objective in _ADDING)
        elif objective not in _CLASSIFYING:
            raise self.refuse_objective(objective)
        if int(learner["learner_model_param"]["num_target"]) > 1:
            raise InputError("the XGBoost model predicts several targets; only one can be audited")

        body = learner["gradient_booster"]
        self._is_linear = body["name"] == "gblinear"
        body = body.get("gbtree", body)["model"]  # DART wraps plain trees
        best = None if self._is_linear else booster.attr("best_iteration")
        if self._is_linear and rounds is not None:
            raise InputError("remove [model] rounds: a linear booster keeps only its last round")
        self.settle_rounds(booster.num_boosted_rounds(), best and int(best) + 1, rounds)
        is_bare = not is_wrapped and booster.attr("scikit_learn") is None
        if is_bare and rounds is None and self.rounds < self.trained_rounds:
            self.assumptions = [
                f"The model is assumed to predict with its first {self.rounds} of "
                f"{self.trained_rounds} boosting rounds, which were the best in training. "
                "XGBoost's Booster.predict uses all of them unless it is told otherwise."
            ]
        # A copy on the CPU, whatever the original was set up for.
        whole = bare.core("xgboost").Booster(model_file=booster.save_raw("ubj"))
        self._booster = whole if self._is_linear else whole[: self.rounds]
        self._booster.feature_names = None
        self.digest = combined_digest(hashlib.sha256(content).hexdigest(), str(self._missing))
        self.tree_count = 0 if self._is_linear else body["iteration_indptr"][self.rounds]
        if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in body.get("trees", ())):
            self.shap_obstacle = "XGBoost has no SHAP values for leaves that hold several classes."
        self.settle_trees(
            lambda: xgboost_trees.read_trees(learner["gradient_booster"], self.tree_count)
        )
        self._read_categories(body.get("cats", {}).get("enc", []))

    def margins(self, cells: Matrix) -> Floats:
        return self._predict(cells, "margin")

    def amounts(self, cells: Matrix) -> Floats:
        return self._predict(cells, "value")

    def _predict(self, cells: Matrix, kind: Literal["margin", "value"]) -> Floats:
        if self._is_linear:
            scores = self._booster.predict(self._matrix(cells), output_margin=kind == "margin")
        else:
            scores = self._booster.inplace_predict(
                _rows(cells), predict_type=kind, missing=self._missing, validate_features=False
            )
        return np.asarray(scores, np.float64).reshape(cells.shape[0], -1)

    def leaves(self, cells: Matrix) -> Indices:
        leaves = self._booster.predict(self._matrix(cells), pred_leaf=True)
        return np.asarray(leaves, np.int32).reshape(cells.shape[0], -1)

    def contributions(self, cells: Matrix) -> Floats:
        values = self._booster.predict(self._matrix(cells), pred_contribs=True, strict_shape=True)
        return np.asarray(values, np.float64)

    def as_seen(self, cells: Matrix) -> Floats:
        return xgboost_trees.as_seen(cells, self._missing)

    def _matrix(self, cells: Matrix) -> Any:
        rows = _rows(cells) if self._is_linear else _bounded(_rows(cells), self._missing)
        # From the same copy of the library as the booster, which tests its type.
        return sys.modules[type(self._booster).__module__].DMatrix(
            rows, missing=self._missing, feature_types=self._types, enable_categorical=True
        )

    def _read_categories(self, stored: list[dict[str, Any]]) -> None:
        self.categories, self.uncoded, self.numbered = {}, {}, {}
        for position, kind in enumerate(self._types or []):
            # A model without names was trained on an array, which can hold only the codes.
            if kind != "c" or self.names is None:
                continue
            entry = stored[position] if stored else {}
            if not (values := entry.get("values")):
                self.uncoded[position] = "XGBoost stores them only from 3.1, and from data frames"
            elif "offsets" not in entry:
                self.categories[position] = tuple(values)
            elif all(0 <= byte < 128 for byte in values):
                text = bytes(values).decode()
                self.categories[position] = tuple(text[a:b] for a, b in pairwise(entry["offsets"]))
            else:
                # It counts characters but stores bytes.
                self.uncoded[position] = "XGBoost cuts short names that are not plain ASCII"


def _rows(cells: Matrix) -> Matrix:
    """A sparse matrix stays sparse: to XGBoost, an entry that it lacks is missing, not zero."""
    return cells.tocsr() if hasattr(cells, "tocsr") else cells


def _bounded(cells: Matrix, missing: float) -> Matrix:
    """XGBoost predicts for infinite cells, but explains only finite ones, which go the same way."""
    bounded = cells.astype(np.float64)
    numbers, most = bounded.data if hasattr(bounded, "tocsr") else bounded, np.finfo("f4").max
    np.clip(numbers, -most, most, out=numbers, where=numbers != missing)
    return bounded
