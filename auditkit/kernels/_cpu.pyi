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

def runners() -> list[Runner]: ...
