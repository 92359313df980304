"""A boosted ensemble as a model: the user's columns in, the codes it was trained on inside."""

import math
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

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
    ModelSpec,
    NotApplicable,
    Outputs,
    Trees,
    TreeShap,
    from_amounts,
    from_logits,
    listing,
    suggestion,
)
from auditkit_boosting.ensemble import Categories, Ensemble


class BoostedModel(Model):
    """At the end of a pipeline, a batch may also be an array or a sparse matrix."""

    honours = ("rounds", "categories")
    default_column = Column(numeric=True)

    def __init__(self, ensemble: Ensemble, spec: ModelSpec) -> None:
        for key in ("preprocess", "encode", "outputs"):
            if getattr(spec, key) is not None:
                raise InputError(
                    f"remove [model] {key}: it does not apply to {ensemble.library} models"
                )
        self.ensemble, self.input_width = ensemble, ensemble.width
        self.classes, self.assumptions = ensemble.classes, ensemble.assumptions
        self.task = ensemble.task
        names = ensemble.names or spec.columns
        categories = _all_categories(ensemble, spec, names or [])
        self._codes = {
            at: {value: code for code, value in enumerate(values)}
            for at, values in categories.items()
        }
        known = {at: Column(True, values) for at, values in ensemble.numbered.items()}
        known |= {at: Column(False, values) for at, values in categories.items()}
        if names is not None and len(names) == ensemble.width:
            self.columns = {n: known.get(at, self.default_column) for at, n in enumerate(names)}
        facts = {
            "Boosting library": f"{ensemble.library} {ensemble.version}",
            "Boosting rounds": f"{ensemble.rounds:,} of {ensemble.trained_rounds:,}",
        }
        if categories:
            facts["New categories"] = "treated as missing"
        count = ensemble.tree_count
        self.identity = ModelIdentity(
            description=f"{ensemble.library}, " + (f"{count:,} trees" if count else "linear"),
            digest=ensemble.digest,
            facts=facts,
        )
        self.trees = BoostedTrees(self) if count else None

    def stored_name(self, column: str) -> str:
        return self.ensemble.stored_name(column)

    def prepare(self, sample: Batch) -> None:
        if isinstance(sample, pd.DataFrame):
            width = sample.shape[1]
            self.encoding = Encoding(self.encode, np.arange(width), width, copy(self))

    def encode(self, batch: Batch) -> Matrix:
        if not isinstance(batch, pd.DataFrame):
            return batch.astype(np.float64) if batch.dtype == object else batch
        if not self._codes:
            return batch.to_numpy(np.float64, na_value=np.nan)
        cells = np.empty(batch.shape[::-1])
        for at, (_, column) in enumerate(batch.items()):
            if at in self._codes:
                cells[at] = _coded(column, self._codes[at])
            else:
                cells[at] = column.to_numpy(np.float64, na_value=np.nan)
        return np.ascontiguousarray(cells.T)

    def outputs(self, batch: Batch) -> Outputs:
        if self.task == "regression":
            return from_amounts(self.ensemble.amounts(self.encode(batch)))
        margins = self.ensemble.margins(self.encode(batch))
        return from_logits(-np.logaddexp(0, -margins) if self.ensemble.one_versus_rest else margins)


class BoostedTrees(Trees):
    def __init__(self, model: BoostedModel) -> None:
        self._model, ensemble = model, model.ensemble
        self.scale = "amount" if model.task == "regression" else "log-odds"
        self.count = ensemble.tree_count
        self.shap_cost = ensemble.tree_sum.cost if ensemble.tree_sum else math.inf
        self.shap_obstacle = ensemble.shap_obstacle
        self.shap_kind += ensemble.shap_remark
        self.library = ensemble.library
        self._base: Floats | None = None

    def leaves(self, batch: Batch) -> Indices:
        ensemble, cells = self._model.ensemble, self._model.encode(batch)
        # A sparse matrix can be too wide to fill in for a whole batch.
        if ensemble.tree_sum is None or not isinstance(cells, np.ndarray):
            return ensemble.leaves(cells)
        return ensemble.tree_sum.leaves(ensemble.as_seen(cells))

    def shap(self, batch: Batch) -> TreeShap:
        ensemble, cells = self._model.ensemble, self._model.encode(batch)
        if ensemble.tree_sum is None:
            raise NotApplicable(self.shap_obstacle)
        if self._base is None:  # it holds the intercept, which a file stores on the output's scale
            self._base = ensemble.contributions(np.zeros((1, ensemble.width)))[0, :, -1]
        return self._by_class(ensemble.tree_sum.shap(ensemble.as_seen(cells)), self._base)

    def library_shap(self, batch: Batch) -> TreeShap:
        values = self._model.ensemble.contributions(self._model.encode(batch)).swapaxes(1, 2)
        return self._by_class(values[:, :-1], values[0, -1])

    def _by_class(self, values: Floats, base: Floats) -> TreeShap:
        if len(base) > 1 or self.scale == "amount":
            return TreeShap(values, base)
        return TreeShap(np.concatenate([np.zeros_like(values), values], axis=2), np.append(0, base))


def _coded(column: Any, codes: dict[Any, int]) -> Floats:
    """By value, since a batch's own category codes may differ from those in training."""
    positions, values = pd.factorize(column.values)
    known = [codes.get(value, np.nan) for value in values.tolist()]
    cells: Floats = np.array([*known, np.nan]).take(positions)
    return cells


def _all_categories(ensemble: Ensemble, spec: ModelSpec, names: list[str]) -> Categories:
    """Those that the model stores, completed by ``[model] categories``. Codes are never guessed."""
    given: Categories = {}
    for column, values in spec.categories.items():
        name = column if column in names else ensemble.stored_name(column)
        if name not in names:
            hint = suggestion(column, names)
            raise InputError(f"[model] categories: the model has no column {column!r}; {hint}")
        at = names.index(name)
        if not values or len(set(values)) < len(values):
            raise InputError(f"[model] categories must list each category of {column!r} once")
        if ensemble.categories.get(at, tuple(values)) != tuple(values):
            raise InputError(
                f"[model] categories: the model itself stores those of {column!r}, as "
                f"{listing(ensemble.categories[at], 4)}"
            )
        given[at] = tuple(values)
    for at, reason in ensemble.uncoded.items():
        if at not in given:
            raise InputError(
                f"the model does not give the categories of {names[at]!r} ({reason}); list them "
                "in the order of their codes under [model.categories]"
            )
    for lost in ensemble.unplaced:
        if lost not in [given[at] for at in given.keys() - ensemble.categories.keys()]:
            raise InputError(
                f"the model does not say which column has the categories {list(lost)}; "
                "give that list to the column under [model.categories]"
            )
    return ensemble.categories | given
