"""Read from a fitted pipeline what it expects in each input column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from auditkit.plugin import Column

_NUMERIC_PACKAGES = (
    "decomposition",
    "discriminant_analysis",
    "impute",
    "linear_model",
    "neural_network",
    "preprocessing._data",
    "preprocessing._discretization",
    "preprocessing._polynomial",
    "svm",
    "tree",
    "ensemble._forest",
    "ensemble._gb",
)


def expected_columns(stages: Sequence[Any]) -> dict[str, Column] | None:
    """The columns that the model reads, or None if it was fitted without names."""
    if not hasattr(stages[0], "feature_names_in_"):
        return None
    names = stages[0].feature_names_in_.tolist()
    expected = _expect(stages, names)
    # A ColumnTransformer does not ask for the columns that it drops.
    is_selective = isinstance(stages[0], ColumnTransformer)
    return {n: expected.get(n, Column()) for n in names if n in expected or not is_selective}


def takes_only_numbers(stages: Sequence[Any]) -> bool:
    first = next((stage for stage in stages if not _keeps_values(stage)), None)
    return type(first).__module__.startswith(tuple(f"sklearn.{p}" for p in _NUMERIC_PACKAGES))


def _keeps_values(stage: Any) -> bool:
    if isinstance(stage, SimpleImputer):
        return stage.strategy in ("constant", "most_frequent")
    return isinstance(stage, FunctionTransformer) and stage.func is None


def _expect(stages: Sequence[Any], names: list[str]) -> dict[str, Column]:
    """Follow the columns to the first stage that interprets their values."""
    skipped = next((at for at, stage in enumerate(stages) if not _keeps_values(stage)), None)
    if skipped is None:
        return dict.fromkeys(names, Column())
    stage, later = stages[skipped], stages[skipped + 1 :]
    if isinstance(stage, ColumnTransformer) and stage.n_features_in_ == len(names):
        return _expect_by_branch(stage, later, names)
    if len(categories := getattr(stage, "categories_", ())) == len(names):
        markers = [s.missing_values for s in stages[:skipped] if isinstance(s, SimpleImputer)]
        return {
            name: Column(categories=(*values.tolist(), *markers))
            for name, values in zip(names, categories, strict=True)
        }
    return dict.fromkeys(names, Column(numeric=takes_only_numbers([stage])))


def _expect_by_branch(
    transformer: ColumnTransformer, later: Sequence[Any], names: list[str]
) -> dict[str, Column]:
    expected: dict[str, Column] = {}
    for label, branch, _ in transformer.transformers_:
        positions = transformer._transformer_to_input_indices[label]
        if branch == "drop" or not len(positions):
            continue
        chosen = np.array(names, dtype=object)[positions].tolist()
        steps = [step for _, step in branch.steps] if isinstance(branch, Pipeline) else [branch]
        steps = [step for step in steps if step not in (None, "passthrough")]
        if all(map(_keeps_values, steps)):
            found = dict.fromkeys(chosen, Column(numeric=takes_only_numbers(later)))
        else:
            found = dict.fromkeys(chosen, Column()) | _expect(steps, chosen)
        for name, column in found.items():
            # A column that two branches read in different ways is left as the data has it.
            expected[name] = column if expected.get(name, column) == column else Column()
    return expected
