"""How alike two cases are to the model: by embedding, by shared leaves, or by weighted columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auditkit import kernels, wording
from auditkit.plugin import Context, Dataset, Floats, Indices, Model, NotApplicable, batches
from auditkit.similarity import Categories, ColumnSpace, Space, choose_space, place
from auditkit.similarity.sensitivity import column_weights
from auditkit_cases.settings import CaseSettings

Features = NDArray[Any]
"""One row a case, in a form that only its view reads."""

_MOST_CELLS_KEPT = 1 << 25


class View(ABC):
    description: str
    """Completes "Cases are compared by …"."""

    _kept: tuple[str, Indices, Features] | None = None

    def keep(self, context: Context[CaseSettings], data: Dataset, rows: Indices) -> None:
        """Hold these rows' features, because every search needs them."""
        shards = batches(rows, context.subject.model.batch_size)
        parts = context.map(partial(self._compute, data), shards, "Placing the precedents")
        places = np.full(len(data), -1)
        places[rows] = np.arange(len(rows))
        self._kept = data.split, places, np.concatenate(parts)

    def features(self, data: Dataset, rows: Indices) -> Features:
        if self._kept is not None:
            split, places, kept = self._kept
            if data.split == split and (own := places[rows]).min() >= 0:
                return kept.take(own, axis=0)
        return self._compute(data, rows)

    @abstractmethod
    def _compute(self, data: Dataset, rows: Indices) -> Features: ...

    @abstractmethod
    def nearest(
        self, precedents: Features, queries: Features, count: int, marks: tuple[Indices, Indices]
    ) -> tuple[Floats, Indices]:
        """Distances and positions, as `kernels.nearest_points` lays them out."""

    def closeness(self, distance: float) -> str:
        return f"distance {wording.number(distance, 2)}"


class PointView(View):
    """Euclidean distance. The last features may be categories, which are equal or cost a weight."""

    mismatch_costs: Floats = np.zeros(0, np.float32)

    def nearest(
        self, precedents: Features, queries: Features, count: int, marks: tuple[Indices, Indices]
    ) -> tuple[Floats, Indices]:
        squared, positions = kernels.nearest_points(
            precedents, queries, count, marks=marks, costs=self.mismatch_costs
        )
        return np.sqrt(squared), positions


class EmbeddingView(PointView):
    def __init__(self, space: Space) -> None:
        self._space, self.description = space, space.description

    def _compute(self, data: Dataset, rows: Indices) -> Features:
        return self._space.points(data, rows)


class ColumnView(PointView):
    description = "their columns, each weighted by how much it moves the model's output"

    def __init__(self, space: ColumnSpace, weights: dict[str, float]) -> None:
        many = {n: c for n, c in space.columns.items() if isinstance(c, Categories) and not c.exact}
        plain = {name: column for name, column in space.columns.items() if name not in many}
        self._many, self._plain = list(many.values()), list(plain.values())
        self.mismatch_costs = np.array([weights[name] for name in many], np.float32)
        scales = [weights[name] ** 0.5 for name, c in plain.items() for _ in range(c.width)]
        self._scales = np.array(scales or [0], np.float32)

    def _compute(self, data: Dataset, rows: Indices) -> Features:
        points = place(self._plain, data.split, rows) * self._scales
        levels = [column.levels[data.split][rows, None] for column in self._many]
        return np.hstack([points, *levels], dtype=np.float32)


class LeafView(View):
    """The share of the trees in which two cases land in different leaves."""

    description = "the share of the model's trees in which they reach the same leaf"

    def __init__(self, model: Model) -> None:
        self._model = model

    def _compute(self, data: Dataset, rows: Indices) -> Features:
        assert self._model.trees is not None
        leaves = self._model.trees.leaves(data.inputs.take(rows))
        return leaves.astype(np.min_scalar_type(leaves.max()), order="C")

    def nearest(
        self, precedents: Features, queries: Features, count: int, marks: tuple[Indices, Indices]
    ) -> tuple[Floats, Indices]:
        common = np.result_type(precedents, queries)
        precedents, queries = (side.astype(common, copy=False) for side in (precedents, queries))
        apart, positions = kernels.nearest_codes(precedents, queries, count, marks=marks)
        return apart / queries.shape[1], positions

    def closeness(self, distance: float) -> str:
        return f"same leaf in {1 - distance:.0%} of the trees"


def choose_view(
    context: Context[CaseSettings], searched: Indices, further: Sequence[Dataset]
) -> View:
    """`searched` are the rows of the recorded cases that serve as precedents."""
    subject, name = context.subject, context.settings.view
    base, model = subject.train or context.test, subject.model
    if name == "auto":
        network = model.network
        # Where a network has no hidden layer, its embedding is just its unweighted input.
        deep = network is not None and model.head is not None and len(network.layers) > 1
        name = "columns" if subject.kind == "table" and not deep else "embedding"
        name = "leaves" if model.trees is not None else name
    if name == "leaves":
        if model.trees is None:
            raise NotApplicable("It is set to compare cases by their leaves, which needs trees.")
        leaves = LeafView(model)
        leaves.keep(context, base, searched)
        return leaves
    space = choose_space(context, name, further)
    if not isinstance(space, ColumnSpace):
        return EmbeddingView(space)
    columns = ColumnView(space, column_weights(context, space, base))
    if len(searched) * sum(column.width for column in space.columns.values()) <= _MOST_CELLS_KEPT:
        columns.keep(context, base, searched)
    return columns
