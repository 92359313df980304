from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Threads = tuple[int, int]

class Runner:
    @property
    def name(self) -> str: ...
    def min_distances(
        self, threads: Threads, patches: Array, prototypes: Array
    ) -> tuple[Array, Array]: ...
    def min_distances_backward(
        self,
        threads: Threads,
        patches: Array,
        prototypes: Array,
        winners: Array,
        upstream: Array,
        for_patches: bool,
        for_prototypes: bool,
    ) -> tuple[Array | None, Array | None]: ...
    def rbf_sums(
        self, threads: Threads, points: Array, others: Array, gamma: float, weights: Array | None
    ) -> Array: ...
    def rbf_columns(
        self, threads: Threads, points: Array, others: Array, gamma: float
    ) -> Array: ...
    def head_hvp(
        self,
        threads: Threads,
        features: Array,
        probabilities: Array,
        vectors: Array,
        weights: Array | None,
        bias: bool,
        damping: float,
    ) -> tuple[Array, float]: ...
    def mlp_hvp(
        self,
        threads: Threads,
        probabilities: Array,
        vector_count: int,
        layers: list[tuple[int, int, list[Array | None]]],
    ) -> None: ...
    def nearest_points(
        self,
        threads: Threads,
        rows: Array,
        queries: Array,
        wanted: int,
        row_marks: Array,
        query_marks: Array,
        row_categories: Array,
        query_categories: Array,
        costs: Array,
    ) -> tuple[Array, Array]: ...
    def nearest_codes(
        self,
        threads: Threads,
        rows: Array,
        queries: Array,
        wanted: int,
        row_marks: Array,
        query_marks: Array,
    ) -> tuple[Array, Array]: ...
    def tree_shap(
        self, threads: Threads, cells: Array, forest: tuple[Array, ...], outputs: int
    ) -> Array: ...
    def tree_leaves(
        self,
        threads: Threads,
        cells: Array,
        forest: tuple[Array, ...],
        outputs: int,
        numbers: Array,
    ) -> Array: ...

def runners() -> list[Runner]: ...
