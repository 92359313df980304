"""The definitions, in plain numpy, of the kernels that take arrays alone."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from auditkit.kernels._trees import Forest

Array = NDArray[Any]


@np.errstate(over="ignore", invalid="ignore")
def nearest_points(
    rows: Array,
    queries: Array,
    count: int,
    row_marks: Array,
    query_marks: Array,
    row_categories: Array,
    query_categories: Array,
    costs: Array,
) -> tuple[Array, Array]:
    def measure(query: int) -> Any:
        squares = np.square(rows.astype(np.float64) - queries[query]).sum(axis=1)
        return squares + (row_categories != query_categories[query]) @ costs.astype(np.float64)

    return _nearest(measure, count, row_marks, query_marks)


def nearest_codes(
    rows: Array, queries: Array, count: int, row_marks: Array, query_marks: Array
) -> tuple[Array, Array]:
    return _nearest(lambda query: (rows != queries[query]).sum(1), count, row_marks, query_marks)


def _nearest(
    measure: Callable[[int], Array], count: int, row_marks: Array, query_marks: Array
) -> tuple[Array, Array]:
    least = np.full((len(query_marks), count), np.inf)
    winners = np.full(least.shape, -1)
    for query, marks in enumerate(query_marks):
        distances, barred = measure(query), ((row_marks == marks) & (marks != 0)).any(axis=1)
        allowed = np.flatnonzero(np.isfinite(distances) & ~barred)
        best = allowed[np.argsort(distances[allowed], stable=True)[:count]]
        least[query, : len(best)], winners[query, : len(best)] = distances[best], best
    return least, winners


def tree_shap(cells: Array, forest: "Forest", outputs: int) -> Array:
    """Leaf by leaf, with Shapley's own weights for the coalitions of each size."""
    values = np.zeros((*cells.shape, outputs))
    for root, first_output, *_ in forest.trees:
        # A path gives, for each of its columns, which cases follow it and what share of weight.
        waiting: list[tuple[int, dict[int, tuple[Any, float]]]] = [(root, {})]
        while waiting:
            node, path = waiting.pop()
            if (left := forest.children[node]) < 0:
                own = slice(first_output, first_output + forest.values.shape[1])
                for column in path:
                    values[:, column, own] += np.outer(_credit(path, column), forest.values[node])
                continue
            column = forest.columns[node]
            follows, share = path.get(column, (True, 1.0))
            goes_left = _goes_left(forest, node, cells[:, column])
            for child, goes in ((left, goes_left), (left + 1, ~goes_left)):
                step = follows & goes, share * forest.shares[child]
                waiting.append((child, path | {column: step}))
    return values


def tree_leaves(cells: Array, forest: "Forest", outputs: int, numbers: Array) -> Array:
    nodes = np.tile(forest.trees[:, 0], (len(cells), 1))
    for fork in np.flatnonzero(forest.children >= 0):
        cases, trees = np.nonzero(nodes == fork)
        goes_left = _goes_left(forest, fork, cells[cases, forest.columns[fork]])
        nodes[cases, trees] = forest.children[fork] + ~goes_left
    return numbers.take(nodes)


def _goes_left(forest: "Forest", node: Any, cells: Array) -> Any:
    goes_left = cells <= forest.thresholds[node]
    if np.isnan(forest.thresholds[node]):
        bits = forest.sets[forest.set_starts[node] : forest.set_starts[node + 1]]
        listed = np.flatnonzero(np.unpackbits(bits, bitorder="little"))
        goes_left = np.isin(np.floor(cells), listed)
    missing = np.isnan(cells) | ((cells == 0) & (forest.missing[node] > 1))
    return np.where(missing, forest.missing[node] % 2 == 1, goes_left)


def _credit(path: dict[int, tuple[Any, float]], column: int) -> Any:
    follows, share = path[column]
    # For each size, the sum over coalitions of the other columns of the chance to reach the leaf.
    by_size = np.zeros((len(path), len(follows)))
    by_size[0] = 1
    for other in path.keys() - {column}:
        shown, hidden = path[other]
        by_size = hidden * by_size + shown * np.roll(by_size, 1, axis=0)
    weights = [1 / (len(path) * math.comb(len(path) - 1, size)) for size in range(len(path))]
    return (follows - share) * (np.array(weights) @ by_size)
