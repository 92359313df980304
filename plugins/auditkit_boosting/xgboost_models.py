"""XGBoost's boosters and their scikit-learn wrappers."""

import hashlib
import json
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from auditkit.plugin import Floats, Indices, InputError, Matrix, combined_digest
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
_MICROSECONDS_A_LEAF_AND_LEVEL = 0.008


class XgBoost(Ensemble):
    library = "XGBoost"
    shap_remark = " XGBoost counts a training case for more where the model was unsure of it."

    def __init__(self, model: Any, rounds: int | None) -> None:
        import xgboost

        is_wrapped = isinstance(model, xgboost.XGBModel)
        booster = model.get_booster() if is_wrapped else model
        self._missing = model.missing if is_wrapped and model.missing is not None else np.nan
        content = booster.save_raw("json")
        learner = json.loads(content)["learner"]
        self.version, self.names = xgboost.__version__, booster.feature_names
        self.width, self._types = booster.num_features(), booster.feature_types
        objective = learner["objective"]["name"]
        if objective in _ADDING + _LINKED and not isinstance(model, xgboost.XGBClassifier):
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
        whole = xgboost.Booster(model_file=content)
        self._booster = whole if self._is_linear else whole[: self.rounds]
        self._booster.feature_names = None
        self.digest = combined_digest(hashlib.sha256(content).hexdigest(), str(self._missing))
        self._measure(
            [] if self._is_linear else body["trees"][: body["iteration_indptr"][self.rounds]]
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

    def _matrix(self, cells: Matrix) -> Any:
        import xgboost

        return xgboost.DMatrix(
            _rows(cells), missing=self._missing, feature_types=self._types, enable_categorical=True
        )

    def _measure(self, trees: list[dict[str, Any]]) -> None:
        self.tree_count = len(trees)
        leaves = np.array([(len(tree["left_children"]) + 1) / 2 for tree in trees])
        self.shap_cost = _MICROSECONDS_A_LEAF_AND_LEVEL * float(leaves @ (np.log2(leaves) + 1))
        if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
            self.shap_obstacle = "XGBoost has no SHAP values for leaves that hold several classes."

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
