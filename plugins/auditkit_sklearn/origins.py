"""Trace what the trees at the end of a pipeline see back to the user's own columns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion

from auditkit.plugin import Batch, Indices, NotApplicable, Trees, TreeShap
from auditkit_sklearn.stages import stages

_CELLS_IN_A_BLOCK = 1 << 21
_CELL_BY_CELL = (
    pre.Binarizer,
    pre.MaxAbsScaler,
    pre.MinMaxScaler,
    pre.OrdinalEncoder,
    pre.PowerTransformer,
    pre.QuantileTransformer,
    pre.RobustScaler,
    pre.StandardScaler,
)
_SUMMED = (
    " Where the pipeline makes several columns from one, as one-hot encoding does, their values "
    "are added up. The total is exact, but can differ from hiding them all at once."
)


class _Untraceable(Exception):
    """Holds the stage whose outputs may each depend on several columns."""


class PipelineTrees(Trees):
    def __init__(
        self,
        trees: Trees,
        transform: Callable[[Batch], Any],
        transformers: Sequence[Any],
        positions: Indices,
    ) -> None:
        """`positions` says where in a batch each of the first stage's input columns is."""
        self._trees, self._transform = trees, transform
        self.count, self.scale, self.shap_cost = trees.count, trees.scale, trees.shap_cost
        self.shap_kind, self.shap_obstacle = trees.shap_kind, trees.shap_obstacle
        self.library = trees.library
        try:
            self._origins = _through(transformers, positions)
        except _Untraceable as stage:
            self.shap_obstacle = (
                f"The pipeline's {type(stage.args[0]).__name__} may mix columns, so the trees' own "
                "values cannot be traced to the columns of the data."
            )
        else:
            if len(set(self._origins)) < len(self._origins):
                self.shap_kind += _SUMMED

    def leaves(self, batch: Batch) -> Indices:
        return self._trees.leaves(self._transform(batch))

    def shap(self, batch: Batch) -> TreeShap:
        return self._traced(self._trees.shap, batch)

    def library_shap(self, batch: Batch) -> TreeShap:
        return self._traced(self._trees.library_shap, batch)

    def _traced(self, shap: Callable[[Any], TreeShap], batch: Batch) -> TreeShap:
        if self.shap_obstacle:
            raise NotApplicable(self.shap_obstacle)
        width = len(self._origins)
        adder = sparse.csr_array(
            (np.ones(width), (self._origins, np.arange(width))), shape=(batch.shape[1], width)
        )
        size, parts = max(_CELLS_IN_A_BLOCK // width, 16), []
        for start in range(0, len(batch), size):
            found = shap(self._transform(batch.iloc[start : start + size]))
            parts.append(np.stack([adder @ by_class for by_class in found.values.T]).T)
        return TreeShap(np.concatenate(parts), found.base)


def traced(transformers: Sequence[Any], positions: Indices) -> Indices | None:
    """The column that each encoded one comes from, or None if some may come from several."""
    try:
        return _through(transformers, positions)
    except _Untraceable:
        return None


def _through(chain: Sequence[Any], origins: Indices) -> Indices:
    for stage in chain:
        origins = _after(stage, origins)
    return origins


def _after(stage: Any, origins: Indices) -> Indices:
    """The origin of each of a stage's outputs, given those of its inputs."""
    kind = type(stage)
    if kind in _CELL_BY_CELL:
        return origins
    if kind is pre.FunctionTransformer and (stage.func is None or isinstance(stage.func, np.ufunc)):
        return origins
    if kind is pre.OneHotEncoder:
        return np.repeat(origins, stage._n_features_outs)
    if kind is pre.KBinsDiscretizer:
        return origins if stage.encode == "ordinal" else np.repeat(origins, stage.n_bins_)
    if kind in (pre.TargetEncoder, pre.SplineTransformer):
        return np.repeat(origins, len(stage.get_feature_names_out()) // len(origins))
    if kind is MissingIndicator:
        return np.take(origins, np.asarray(stage.features_, np.intp))
    if kind is SimpleImputer:
        is_filled = stage.statistics_ == stage.statistics_  # a column without values is dropped
        flags = origins[stage.indicator_.features_] if stage.add_indicator else origins[:0]
        return np.concatenate([origins[is_filled], flags])
    if isinstance(stage, SelectorMixin):
        return np.compress(stage.get_support(), origins)
    if kind is FeatureUnion:
        kept = [branch for _, branch in stage.transformer_list if branch != "drop"]
        return np.concatenate([_through(stages(branch), origins) for branch in kept])
    if kind is ColumnTransformer:
        return _by_branch(stage, origins)
    raise _Untraceable(stage)


def _by_branch(transformer: ColumnTransformer, origins: Indices) -> Indices:
    parts = []
    for label, branch, _ in transformer.transformers_:
        outputs = transformer.output_indices_[label]
        if width := outputs.stop - outputs.start:
            own = origins[transformer._transformer_to_input_indices[label]]
            # Whatever a branch does with a single column, such as counting its words, is its own.
            is_single = len(set(own)) == 1
            parts.append(np.repeat(own[0], width) if is_single else _through(stages(branch), own))
    return np.concatenate(parts)
