"""scikit-learn follows a tree's node and column numbers unchecked, so check them on loading."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble._forest import BaseForest
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import Tree

from auditkit.plugin import Indices


def are_in_bounds(model: object) -> bool:
    """Each tree is checked against the width of every estimator that hands it cases."""
    for part in _parts(model):
        held = getattr(part, "__dict__", {})
        if isinstance(part, BaseDecisionTree) and "tree_" in held:
            trees = [part.tree_]
        elif isinstance(part, BaseForest | BaseGradientBoosting) and "estimators_" in held:
            trees = [member.tree_ for member in np.ravel(np.array(part.estimators_, object))]
            is_boosted = isinstance(part, BaseGradientBoosting)
            if is_boosted and part.estimators_.shape[1] != part.n_trees_per_iteration_:
                return False
        elif isinstance(part, BaseHistGradientBoosting) and "_predictors" in held:
            trees = [tree for round_ in part._predictors for tree in round_]
        else:
            continue
        if not all(_is_sound(tree, part) for tree in trees):
            return False
    return True


def _parts(model: object) -> Iterator[Any]:
    seen, waiting = set(), [model]
    while waiting:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, type | str | int | float):
            continue
        seen.add(id(part))
        yield part
        if isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, list | tuple | set):
            waiting += part
        elif isinstance(part, np.ndarray) and part.dtype == object:
            waiting += part.flat
        waiting += getattr(part, "__dict__", {}).values()


def _is_sound(tree: Any, owner: Any) -> bool:
    if isinstance(tree, Tree):
        if not 0 < tree.node_count == tree.capacity:
            return False
        forks = np.flatnonzero(tree.children_left != -1)
        children = np.array([tree.children_left[forks], tree.children_right[forks]])
        columns = tree.feature[forks]
        return _is_tree(forks, children, tree.node_count) and _below(columns, owner.n_features_in_)
    if not isinstance(tree, TreePredictor) or not len(tree.nodes):
        return False
    forks = np.flatnonzero(tree.nodes["is_leaf"] == 0)
    nodes = tree.nodes[forks]
    by_category, bitsets = nodes[nodes["is_categorical"] != 0], tree.raw_left_cat_bitsets
    return (
        _is_tree(forks, np.array([nodes["left"], nodes["right"]]), len(tree.nodes))
        and _below(nodes["feature_idx"], owner.n_features_in_)
        and _below(by_category["bitset_idx"], len(bitsets) if bitsets.shape[1] == 8 else 0)
        and bool(owner._bin_mapper.is_categorical_[by_category["feature_idx"]].all())
    )


def _is_tree(forks: Indices, children: Indices, count: int) -> bool:
    """Children come after their parents, so there is no cycle, and none is shared."""
    is_ordered = bool((children > forks).all()) and _below(children, count)
    return is_ordered and len(np.unique(children)) == children.size


def _below(numbers: Indices, limit: int) -> bool:
    return bool(((numbers >= 0) & (numbers < limit)).all())
