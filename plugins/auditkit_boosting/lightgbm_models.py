"""LightGBM's boosters and their scikit-learn wrappers."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from auditkit.plugin import Floats, Indices, Matrix
from auditkit_boosting import bare, lightgbm_trees
from auditkit_boosting.ensemble import Ensemble

_CLASSIFYING = ("binary", "cross_entropy", "multiclass", "multiclassova")
_ADDING = ("regression", "regression_l1", "huber", "fair", "quantile", "mape")
_LINKED = ("poisson", "gamma", "tweedie")


class LightGbm(Ensemble):
    library = "LightGBM"

    def __init__(self, model: Any, rounds: int | None) -> None:
        self._booster = booster = getattr(model, "booster_", model)
        text = booster.model_to_string(num_iteration=-1)
        header = dict(line.partition("=")[::2] for line in text.partition("\n\n")[0].splitlines())
        objective, *options = header.get("objective", "custom").split()
        if objective in _ADDING + _LINKED:
            self.settle_regression(objective in _ADDING and "sqrt" not in options)
        elif objective not in _CLASSIFYING:
            raise self.refuse_objective(objective)
        self.version = bare.version("lightgbm")
        self.digest = hashlib.sha256(text.encode()).hexdigest()
        self.width, names = booster.num_feature(), booster.feature_name()
        self.names = None if names == [f"Column_{at}" for at in range(self.width)] else names
        if hasattr(model, "classes_"):
            self.classes = model.classes_.tolist()
        self.settle_rounds(booster.current_iteration(), max(booster.best_iteration, 0), rounds)
        self._scale = float(dict(o.partition(":")[::2] for o in options).get("sigmoid", 1))
        if "average_output" in header:  # a random forest, whose raw score is still a sum
            self._scale /= self.rounds

        outputs = booster.num_model_per_iteration()
        self.tree_count = self.rounds * outputs
        if "\nis_linear=1" in text:
            self.shap_obstacle = "LightGBM has no SHAP values for leaves that hold linear models."
        if objective == "multiclassova":
            self.one_versus_rest = True
            self.shap_obstacle = "The trees score each class apart from the others."
            self.assumptions = [
                "The model scores each class apart from the others. Its scores are assumed to be "
                "in proportion to probabilities, and are rescaled to add up to 1."
            ]
        self._read_categories(booster.pandas_categorical or [], header["feature_infos"].split())
        self.settle_trees(
            lambda: lightgbm_trees.read_trees(text, self.tree_count, outputs, self._scale)
        )

    def margins(self, cells: Matrix) -> Floats:
        return self._scale * self._predict(cells, raw_score=True)

    def amounts(self, cells: Matrix) -> Floats:
        return self._predict(cells)

    def leaves(self, cells: Matrix) -> Indices:
        leaves: Indices = self._predict(cells, pred_leaf=True).astype(np.int32, copy=False)
        return leaves

    def contributions(self, cells: Matrix) -> Floats:
        dense = cells.toarray().astype(np.float64) if hasattr(cells, "toarray") else cells
        values = self._scale * self._predict(dense, pred_contrib=True)
        return values.reshape(len(values), -1, self.width + 1)

    def as_seen(self, cells: Matrix) -> Floats:
        return lightgbm_trees.as_seen(cells, self._unordered)

    def stored_name(self, column: str) -> str:
        return column.replace(" ", "_")

    def _predict(self, cells: Matrix, **kind: bool) -> Floats:
        if hasattr(cells, "tocsr"):
            from scipy import sparse

            cells = sparse.csr_matrix(cells, dtype=np.float64)
        values = self._booster.predict(cells, num_iteration=self.rounds, **kind)
        return np.asarray(values).reshape(cells.shape[0], -1)

    def _read_categories(self, lists: Sequence[Sequence[Any]], ranges: list[str]) -> None:
        """The file lists the categories of pandas' categorical columns, but not which those are.

        Unless they were ordered, or others were named in training, they are the unordered columns.
        A column's range is ``[low:high]``, its codes if it is unordered, or ``none`` if constant.
        """
        declared = self._booster.params.get("categorical_column") or self._booster.params.get(
            "categorical_feature"
        )
        unordered = {at for at, text in enumerate(ranges) if text[0] != "[" and text != "none"}
        unordered |= {at for at in declared or () if isinstance(at, int)}
        candidates = self._unordered = sorted(unordered)
        if len(candidates) != len(lists) or _earliest(lists, ranges, candidates) is None:
            candidates = list(range(self.width))
        first = _earliest(lists, ranges, candidates) or []
        last = (_earliest(lists[::-1], ranges, candidates[::-1]) or [])[::-1]
        self.categories = {
            at: tuple(values)
            for at, other, values in zip(first, last, lists, strict=False)
            if at == other
        }
        placed = iter(a == b for a, b in zip(first, last, strict=True))
        self.unplaced = [tuple(values) for values in lists if not next(placed, False)]
        self.uncoded = {}
        self.numbered = {
            at: tuple(sorted(code for code in _codes(ranges[at]) if code >= 0))
            for at in unordered - set(self.categories)
            if ranges[at] != "none"
        }


def _earliest(
    lists: Sequence[Sequence[Any]], ranges: list[str], candidates: Iterable[int]
) -> list[int] | None:
    """The first columns, in order, whose values could be the codes of each list."""
    remaining = iter(candidates)
    found = [next((at for at in remaining if _fits(values, ranges[at])), -1) for values in lists]
    return None if -1 in found else found


def _fits(values: Sequence[Any], text: str) -> bool:
    if text == "none":
        return True
    if text[0] == "[":
        ends = [float(end) for end in text[1:-1].split(":")]
        return all(end.is_integer() and 0 <= end < len(values) for end in ends)
    return max(_codes(text)) < len(values)


def _codes(text: str) -> list[int]:
    return [int(code) for code in text.split(":")]
