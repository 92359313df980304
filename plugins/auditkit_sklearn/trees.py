"""Leaves and SHAP values of scikit-learn's own trees, forests and boosting."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble
from sklearn.base import is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from auditkit.kernels import Tree, TreeSum
from auditkit.plugin import Batch, Floats, Indices, NotApplicable, Trees, TreeShap, on_all_cores


class OwnTrees(Trees):
    """A batch is what the estimator itself takes."""

    def __init__(self, estimator: Any, depths_and_sizes: list[tuple[int, int]]) -> None:
        self.estimator = estimator
        self.count = len(depths_and_sizes)
        self.is_amount: bool = is_regressor(estimator)
        if self.is_amount:
            self.scale = "amount"
        depths, sizes = zip(*depths_and_sizes, strict=True)
        self.shap_cost = TreeSum.microseconds(sizes, depths, estimator.n_features_in_)

    @abstractmethod
    def scores(self, batch: Batch) -> Floats:
        """``[cases, classes]``, on `scale`."""


def own_trees(estimator: Any) -> OwnTrees | None:
    """By exact type, since a subclass may predict in another way."""
    kind = type(estimator)
    if getattr(estimator, "n_outputs_", 1) > 1:
        return None
    if kind in (DecisionTreeClassifier, ExtraTreeClassifier):
        return Forest(estimator, [estimator])
    if kind in (DecisionTreeRegressor, ExtraTreeRegressor):
        return Forest(estimator, [estimator])
    if kind in (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier):
        return Forest(estimator, estimator.estimators_)
    if kind in (ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor):
        return Forest(estimator, estimator.estimators_)
    if kind in (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor):
        return GradientBoosting(estimator)
    if kind in (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor):
        return HistogramBoosting(estimator)
    return None


class Forest(OwnTrees):
    scale = "probability"

    def __init__(self, estimator: Any, members: list[Any]) -> None:
        self._trees = [member.tree_ for member in members]
        super().__init__(estimator, [(tree.max_depth, tree.node_count) for tree in self._trees])
        self.shap_cost *= 1 if self.is_amount else max(len(estimator.classes_) - 1, 1)

    def _checked(self, batch: Batch) -> Any:
        extra = {} if hasattr(self.estimator, "estimators_") else {"check_input": True}
        return self.estimator._validate_X_predict(batch, **extra)

    def leaves(self, batch: Batch) -> Indices:
        return _apply(self._trees, self._checked(batch))

    def scores(self, batch: Batch) -> Floats:
        # A parallel predict_proba adds the trees in a different order each time.
        leaves = self.leaves(batch).T
        pairs = zip(self._trees, leaves, strict=True)
        total = sum(tree.value[:, 0].take(leaf, axis=0) for tree, leaf in pairs)
        mean: Floats = np.asarray(total) / self.count
        return mean

    @cached_property
    def _sum(self) -> TreeSum:
        first = 0 if self.is_amount else 1
        return TreeSum([_tree(t, t.value[:, 0, first:] / self.count) for t in self._trees])

    def shap(self, batch: Batch) -> TreeShap:
        values, base = self._sum.shap(_dense(self._checked(batch))), self._sum.base
        if self.is_amount:
            return TreeShap(values, base)
        # Probabilities add up to one, which settles the first class.
        first = -values.sum(axis=2, keepdims=True)
        return TreeShap(np.concatenate([first, values], axis=2), np.r_[1 - np.sum(base), base])


class _Boosting(OwnTrees):
    scale = "log-odds"
    _stretch = 1.0

    @abstractmethod
    def _cells(self, batch: Batch) -> Floats: ...

    @abstractmethod
    def _start(self, batch: Batch) -> Floats: ...

    @abstractmethod
    def _members(self) -> list[Tree]: ...

    @cached_property
    def _sum(self) -> TreeSum:
        return TreeSum(self._members())

    def scores(self, batch: Batch) -> Floats:
        if self.is_amount:
            return np.reshape(self.estimator.predict(batch), (-1, 1))
        margins = self.estimator.decision_function(batch)
        return self._by_class(margins.reshape(len(margins), -1))

    def shap(self, batch: Batch) -> TreeShap:
        if self.shap_obstacle:
            raise NotApplicable(self.shap_obstacle)
        values, base = self._sum.shap(self._cells(batch)), self._start(batch) + self._sum.base
        return TreeShap(self._by_class(values), self._by_class(base))

    def _by_class(self, margins: Floats) -> Floats:
        if margins.shape[-1] > 1 or self.is_amount:
            return margins
        return np.concatenate([np.zeros_like(margins), self._stretch * margins], axis=-1)


class GradientBoosting(_Boosting):
    def __init__(self, estimator: Any) -> None:
        self._trees = [member.tree_ for member in estimator.estimators_.ravel()]
        super().__init__(estimator, [(tree.max_depth, tree.node_count) for tree in self._trees])
        self._stretch = 2.0 if estimator.loss == "exponential" else 1.0
        start = estimator.init_
        is_prior = type(start) is DummyClassifier and start.strategy == "prior"
        if start != "zero" and not is_prior and type(start) is not DummyRegressor:
            self.shap_obstacle = "The trees build on the score of another model."

    def _checked(self, batch: Batch) -> Any:
        from sklearn.utils.validation import validate_data

        return validate_data(
            self.estimator, batch, dtype=np.float32, accept_sparse="csr", reset=False
        )

    def leaves(self, batch: Batch) -> Indices:
        return _apply(self._trees, self._checked(batch))

    def _cells(self, batch: Batch) -> Floats:
        return _dense(self._checked(batch))

    def _start(self, batch: Batch) -> Floats:
        start: Floats = self.estimator._raw_predict_init(self._checked(batch[:1]))[0]
        return start

    def _members(self) -> list[Tree]:
        rate, outputs = self.estimator.learning_rate, self.estimator.estimators_.shape[1]
        return [_tree(t, rate * t.value[:, 0], at % outputs) for at, t in enumerate(self._trees)]


class HistogramBoosting(_Boosting):
    def __init__(self, estimator: Any) -> None:
        self._trees = [tree for round_ in estimator._predictors for tree in round_]
        super().__init__(estimator, [(t.get_max_depth(), len(t.nodes)) for t in self._trees])
        if estimator.loss in ("poisson", "gamma"):
            self.shap_obstacle = "The trees add up to the logarithm of the amount."
        is_category = estimator.is_categorical_
        # The estimator moves its categorical columns to the front.
        self._order = slice(None) if is_category is None else np.argsort(~is_category, stable=True)

    def _cells(self, batch: Batch) -> Floats:
        cells = np.empty((batch.shape[0], self.estimator.n_features_in_))
        cells[:, self._order] = self.estimator._preprocess_X(batch, reset=False)
        return cells

    def leaves(self, batch: Batch) -> Indices:
        return self._sum.leaves(self._cells(batch))

    def _start(self, batch: Batch) -> Floats:
        return np.ravel(self.estimator._baseline_prediction)

    def _members(self) -> list[Tree]:
        outputs = len(self.estimator._predictors[0])
        return [self._tree(tree, at % outputs) for at, tree in enumerate(self._trees)]

    def _tree(self, tree: Any, output: int) -> Tree:
        nodes = tree.nodes
        is_leaf = nodes["is_leaf"].astype(bool)
        by_category = nodes["is_categorical"].astype(bool) & ~is_leaf
        words = tree.raw_left_cat_bitsets[nodes["bitset_idx"][by_category]]
        owner, word, bit = np.nonzero(words[..., None] >> np.arange(32) & 1)
        return Tree(
            np.where(is_leaf, -1, nodes["left"].astype(np.intp)),
            nodes["right"].astype(np.intp),
            np.arange(self.estimator.n_features_in_)[self._order][nodes["feature_idx"]],
            np.where(by_category, np.nan, nodes["num_threshold"]),
            nodes["missing_go_to_left"],
            nodes["count"],
            nodes["value"][:, None],
            output,
            np.column_stack([np.flatnonzero(by_category)[owner], 32 * word + bit]),
        )


def _apply(trees: list[Any], cells: Any) -> Indices:
    return np.array(on_all_cores(lambda tree: tree.apply(cells).astype(np.int32), trees)).T


def _dense(cells: Any) -> Floats:
    return np.asarray(cells.toarray() if sparse.issparse(cells) else cells)


def _tree(tree: Any, value: Floats, output: int = 0) -> Tree:
    return Tree(
        tree.children_left,
        tree.children_right,
        tree.feature,
        tree.threshold,
        tree.missing_go_to_left,
        tree.weighted_n_node_samples,
        value,
        output,
    )
