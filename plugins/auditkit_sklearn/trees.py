"""Leaves and SHAP values of scikit-learn's own trees, forests and boosting."""

import copy
from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from auditkit.plugin import Batch, Floats, Indices, NotApplicable, Trees, TreeShap, on_all_cores
from auditkit_sklearn.tree_shap import Nodes, TreeSum

_MICROSECONDS_A_NODE_AND_LEVEL = 0.001


class OwnTrees(Trees):
    """A batch is what the estimator itself takes."""

    def __init__(self, classifier: Any, depths_and_sizes: list[tuple[int, int]]) -> None:
        self.classifier = classifier
        self.count = len(depths_and_sizes)
        levels = sum((min(d, classifier.n_features_in_) + 6) * n for d, n in depths_and_sizes)
        self.shap_cost = _MICROSECONDS_A_NODE_AND_LEVEL * levels

    @abstractmethod
    def scores(self, batch: Batch) -> Floats:
        """``[cases, classes]``, on `scale`."""


def own_trees(classifier: Any) -> OwnTrees | None:
    """By exact type, since a subclass may predict in another way."""
    kind = type(classifier)
    if kind in (DecisionTreeClassifier, ExtraTreeClassifier):
        return Forest(classifier, [classifier])
    if kind in (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier):
        return Forest(classifier, classifier.estimators_)
    if kind is ensemble.GradientBoostingClassifier:
        return GradientBoosting(classifier)
    if kind is ensemble.HistGradientBoostingClassifier:
        return HistogramBoosting(classifier)
    return None


class Forest(OwnTrees):
    scale = "probability"

    def __init__(self, classifier: Any, members: list[Any]) -> None:
        self._trees = [member.tree_ for member in members]
        super().__init__(classifier, [(tree.max_depth, tree.node_count) for tree in self._trees])
        self.shap_cost *= len(classifier.classes_) / 2

    def _checked(self, batch: Batch) -> Any:
        extra = {} if hasattr(self.classifier, "estimators_") else {"check_input": True}
        return self.classifier._validate_X_predict(batch, **extra)

    def leaves(self, batch: Batch) -> Indices:
        return _apply(self._trees, self._checked(batch))

    def scores(self, batch: Batch) -> Floats:
        # A parallel predict_proba adds the trees in a different order each time.
        leaves = self.leaves(batch).T
        pairs = zip(self._trees, leaves, strict=True)
        total: Floats = sum(tree.value[:, 0].take(leaf, axis=0) for tree, leaf in pairs)
        return total / self.count

    @cached_property
    def _sum(self) -> TreeSum:
        return TreeSum([_nodes(tree, tree.value[:, 0, 1:] / self.count) for tree in self._trees])

    def shap(self, batch: Batch) -> TreeShap:
        # Probabilities add up to one, which settles the first class.
        values, base = self._sum.shap(_dense(self._checked(batch))), self._sum.base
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
    def _nodes_by_output(self) -> list[list[Nodes]]: ...

    @cached_property
    def _sums(self) -> list[TreeSum]:
        return [TreeSum(trees) for trees in self._nodes_by_output()]

    def scores(self, batch: Batch) -> Floats:
        margins = self.classifier.decision_function(batch)
        return self._by_class(margins.reshape(len(margins), -1))

    def shap(self, batch: Batch) -> TreeShap:
        if self.shap_obstacle:
            raise NotApplicable(self.shap_obstacle)
        cells = self._cells(batch)
        values = np.concatenate([trees.shap(cells) for trees in self._sums], axis=2)
        base = self._start(batch) + np.ravel([trees.base for trees in self._sums])
        return TreeShap(self._by_class(values), self._by_class(base))

    def _by_class(self, margins: Floats) -> Floats:
        if margins.shape[-1] > 1:
            return margins
        return np.concatenate([np.zeros_like(margins), self._stretch * margins], axis=-1)


class GradientBoosting(_Boosting):
    def __init__(self, classifier: Any) -> None:
        self._trees = [member.tree_ for member in classifier.estimators_.ravel()]
        super().__init__(classifier, [(tree.max_depth, tree.node_count) for tree in self._trees])
        self._stretch = 2.0 if classifier.loss == "exponential" else 1.0
        start = classifier.init_
        if start != "zero" and not (type(start) is DummyClassifier and start.strategy == "prior"):
            self.shap_obstacle = "The trees build on the score of another model."

    def _checked(self, batch: Batch) -> Any:
        from sklearn.utils.validation import validate_data

        return validate_data(
            self.classifier, batch, dtype=np.float32, accept_sparse="csr", reset=False
        )

    def leaves(self, batch: Batch) -> Indices:
        return _apply(self._trees, self._checked(batch))

    def _cells(self, batch: Batch) -> Floats:
        return _dense(self._checked(batch))

    def _start(self, batch: Batch) -> Floats:
        start: Floats = self.classifier._raw_predict_init(self._checked(batch[:1]))[0]
        return start

    def _nodes_by_output(self) -> list[list[Nodes]]:
        rate = self.classifier.learning_rate
        return [
            [_nodes(member.tree_, rate * member.tree_.value[:, 0]) for member in members]
            for members in self.classifier.estimators_.T
        ]


class HistogramBoosting(_Boosting):
    def __init__(self, classifier: Any) -> None:
        self._trees = [tree for round_ in classifier._predictors for tree in round_]
        super().__init__(classifier, [(t.get_max_depth(), len(t.nodes)) for t in self._trees])
        is_category = classifier.is_categorical_
        # The estimator moves its categorical columns to the front.
        self._order = slice(None) if is_category is None else np.argsort(~is_category, stable=True)

    def _cells(self, batch: Batch) -> Floats:
        cells = np.empty((batch.shape[0], self.classifier.n_features_in_))
        cells[:, self._order] = self.classifier._preprocess_X(batch, reset=False)
        return cells

    @cached_property
    def _numbering(self) -> list[Any]:
        """The same trees, with each node's number for its value."""
        trees = copy.deepcopy(self._trees)
        for tree in trees:
            tree.nodes["value"] = np.arange(len(tree.nodes))
        return trees

    def leaves(self, batch: Batch) -> Indices:
        cells = self.classifier._preprocess_X(batch, reset=False)
        known = self.classifier._bin_mapper.make_known_categories_bitsets()
        leaves = on_all_cores(
            lambda tree: tree.predict(cells, *known, 1).astype(np.int32), self._numbering
        )
        return np.array(leaves).T

    def _start(self, batch: Batch) -> Floats:
        return np.ravel(self.classifier._baseline_prediction)

    def _nodes_by_output(self) -> list[list[Nodes]]:
        by_output = zip(*self.classifier._predictors, strict=True)
        return [[self._nodes(tree) for tree in trees] for trees in by_output]

    def _nodes(self, tree: Any) -> Nodes:
        nodes = tree.nodes
        is_leaf = nodes["is_leaf"].astype(bool)
        by_category = nodes["is_categorical"].astype(bool) & ~is_leaf
        categories = np.zeros((len(nodes), 8), np.uint32)
        categories[by_category] = tree.raw_left_cat_bitsets[nodes["bitset_idx"][by_category]]
        return Nodes(
            np.where(is_leaf, -1, nodes["left"].astype(np.intp)),
            nodes["right"].astype(np.intp),
            np.arange(self.classifier.n_features_in_)[self._order][nodes["feature_idx"]],
            np.where(by_category, np.nan, nodes["num_threshold"]),
            nodes["missing_go_to_left"],
            categories,
            nodes["count"].astype(np.float64),
            nodes["value"][:, None],
        )


def _apply(trees: list[Any], cells: Any) -> Indices:
    return np.array(on_all_cores(lambda tree: tree.apply(cells).astype(np.int32), trees)).T


def _dense(cells: Any) -> Floats:
    return np.asarray(cells.toarray() if sparse.issparse(cells) else cells)


def _nodes(tree: Any, value: Floats) -> Nodes:
    return Nodes(
        tree.children_left,
        tree.children_right,
        tree.feature,
        tree.threshold,
        tree.missing_go_to_left,
        np.empty((tree.node_count, 0), np.uint32),
        tree.weighted_n_node_samples,
        value,
    )
