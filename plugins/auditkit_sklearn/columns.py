"""Read from a fitted pipeline what it expects in each input column."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from auditkit.plugin import Column
from auditkit_sklearn.stages import THRESHOLDED, stages

Expected: TypeAlias = Sequence[Column | None]
"""One for each input position; None where the column is dropped."""

_BINNING = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
_COMMITTEES = (
    ensemble.StackingClassifier,
    ensemble.StackingRegressor,
    ensemble.VotingClassifier,
    ensemble.VotingRegressor,
)
_NUMERIC_PACKAGES = (
    "decomposition",
    "discriminant_analysis",
    "ensemble._forest",
    "ensemble._gb",
    "ensemble._hist_gradient_boosting",
    "impute",
    "linear_model",
    "naive_bayes",
    "neighbors",
    "neural_network",
    "preprocessing._data",
    "preprocessing._discretization",
    "preprocessing._polynomial",
    "svm",
    "tree",
)


def expected_columns(chain: Sequence[Any], after: Expected = ()) -> dict[str, Column] | None:
    """The columns that the model reads, or None if it was fitted without names.

    `after` is what follows the last stage, where that is another library's model.
    """
    if not hasattr(chain[0], "feature_names_in_"):
        return None
    names = chain[0].feature_names_in_.tolist()
    # A ColumnTransformer does not ask for the columns that it drops.
    is_selective = isinstance(chain[0], ColumnTransformer)
    return {
        name: column or Column()
        for name, column in zip(names, _expect(chain, len(names), after), strict=True)
        if column is not None or not is_selective
    }


def default_column(chain: Sequence[Any], width: int | None, after: Expected = ()) -> Column:
    """What a model without column names expects in all of them."""
    return Column(numeric=all(c and c.numeric for c in _expect(chain, width or 1, after)))


def _keeps_values(stage: Any) -> bool:
    if isinstance(stage, SimpleImputer):
        return stage.strategy in ("constant", "most_frequent")
    return isinstance(stage, FunctionTransformer) and stage.func is None


def _expect(chain: Sequence[Any], width: int, after: Expected) -> Expected:
    """Follow the columns to the first stage that interprets their values."""
    if not chain:
        return after if len(after) == width else [Column()] * width
    stage, *later = chain
    if _keeps_values(stage):
        return _through_imputer(stage, later, width, after)
    if isinstance(stage, ColumnTransformer):
        return _by_branch(stage, later, after)
    if isinstance(stage, _BINNING) and stage._preprocessor:
        return [
            c and Column(not c.categories, c.categories) for c in _by_branch(stage._preprocessor)
        ]
    if members := _members(stage):
        found = [_expect(_without_thresholds(member), width, ()) for member in members]
        return [_merged(columns) for columns in zip(*found, strict=True)]
    if len(categories := getattr(stage, "categories_", ())) == width:
        return [Column(categories=tuple(values.tolist())) for values in categories]
    modules = tuple(f"sklearn.{package}" for package in _NUMERIC_PACKAGES)
    return [Column(numeric=type(stage).__module__.startswith(modules))] * width


def _through_imputer(stage: Any, later: Sequence[Any], width: int, after: Expected) -> Expected:
    if not isinstance(stage, SimpleImputer):
        return _expect(later, width, after)
    is_kept = stage.statistics_ == stage.statistics_
    flags = len(stage.indicator_.features_) if stage.add_indicator else 0
    found = iter(_expect(later, int(is_kept.sum()) + flags, after))
    columns = [(next(found) if kept else None) or Column() for kept in is_kept]
    marker = stage.missing_values
    return [
        Column(categories=(*column.categories, marker)) if column.categories else column
        for column in columns
    ]


def _by_branch(
    transformer: ColumnTransformer, later: Sequence[Any] = (), after: Expected = ()
) -> Expected:
    outputs = transformer.output_indices_
    downstream = _expect(later, max(part.stop for part in outputs.values()), after)
    readers: list[list[Column | None]] = [[] for _ in range(transformer.n_features_in_)]
    for label, branch, _ in transformer.transformers_:
        positions = transformer._transformer_to_input_indices[label]
        if branch != "drop" and len(positions):
            found = _expect(stages(branch), len(positions), downstream[outputs[label]])
            for position, column in zip(positions, found, strict=True):
                readers[position].append(column or Column())
    return [_merged(columns) for columns in readers]


def _members(stage: Any) -> list[Any]:
    """The estimators to which a stage hands all its columns, as they are."""
    if isinstance(stage, CalibratedClassifierCV):
        return [fold.estimator for fold in stage.calibrated_classifiers_]
    if isinstance(stage, _COMMITTEES):
        return list(stage.estimators_)
    if isinstance(stage, TransformedTargetRegressor):
        return [stage.regressor_]
    if isinstance(stage, FeatureUnion):
        return [branch for _, branch in stage.transformer_list if branch != "drop"]
    return []


def _without_thresholds(estimator: Any) -> list[Any]:
    return [stage for stage in stages(estimator) if not isinstance(stage, THRESHOLDED)]


def _merged(readers: Sequence[Column | None]) -> Column | None:
    """What suits every reader of one column."""
    columns = [column for column in readers if column is not None]
    if not columns:
        return None
    if known := [column.categories for column in columns if column.categories]:
        return Column(categories=tuple(dict.fromkeys(value for some in known for value in some)))
    return Column(numeric=any(column.numeric for column in columns))
