import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from auditkit import kernels
from auditkit.kernels import Tree, TreeSum

on_the_cpu = pytest.mark.parametrize("backend", kernels.available_backends(), indirect=True)
compiled = pytest.mark.parametrize("backend", kernels.available_backends()[:-1], indirect=True)
CELLS = [-2, -0.5, 0, 1, 2.5, 3, 9, 40, 1e300, np.inf, -np.inf, np.nan]


def grow(rng, forks, width, values=1, first_output=0, chain=False):
    """Nodes in any order, some unreachable, some without weight, and with every kind of split."""
    size = 2 * forks + 3
    left, right, weight = np.full(size, -1), np.full(size, -1), np.ones(size)
    free, leaves = list(rng.permutation(np.arange(1, size))), [0]
    for _ in range(forks):
        node = leaves.pop(-1 if chain else rng.integers(len(leaves)))
        left[node], right[node] = children = free.pop(), free.pop()
        share = rng.uniform(0.02, 0.3) if chain else rng.choice([0, rng.random()], p=[0.05, 0.95])
        weight[list(children)] = weight[node] * share, weight[node] * (1 - share)
        leaves += children
    threshold = rng.choice([-1, 0, 1, 2.5, 20, np.nan, np.nan], size)
    pairs = itertools.product(np.flatnonzero(np.isnan(threshold)), [0, 1, 2, 3, 9, 17])
    return Tree(
        left,
        right,
        rng.integers(width, size=size),
        threshold,
        rng.random(size) < 0.5,
        weight,
        rng.normal(size=(size, values)) * (rng.random((size, values)) < 0.7),
        first_output,
        [pair for pair in pairs if rng.random() < 0.4],
        rng.random(size) < 0.2,
    )


def worth(tree, cells, shown, node=0):
    if tree.left[node] < 0:
        return tree.value[node]
    sides, cell = (tree.left[node], tree.right[node]), cells[tree.column[node]]
    if tree.column[node] not in shown:
        shares = tree.weight[list(sides)] / tree.weight[node] if tree.weight[node] else [0.5, 0.5]
        return shares @ np.array([worth(tree, cells, shown, side) for side in sides])
    if np.isnan(cell) or (cell == 0 and tree.zero_missing[node]):
        is_left = tree.missing_left[node]
    elif np.isnan(tree.threshold[node]):
        is_left = (node, np.floor(cell)) in tree.categories
    else:
        is_left = cell <= tree.threshold[node]
    return worth(tree, cells, shown, sides[not is_left])


@on_the_cpu
def test_values_are_shapleys_over_every_coalition(backend):
    rng, width = np.random.default_rng(0), 4
    trees = [grow(rng, forks, width, values=2) for forks in (0, 1, 9, 14)]
    cells = rng.choice(CELLS, (11, width))
    coalitions = [set(s) for n in range(width + 1) for s in itertools.combinations(range(width), n)]
    total, exact = TreeSum(trees), np.zeros((len(cells), width, 2))
    for case, shown in itertools.product(range(len(cells)), coalitions):
        value = sum(worth(tree, cells[case], shown) for tree in trees)
        for column in range(width):
            others = len(shown - {column})
            sign = 1 if column in shown else -1
            exact[case, column] += sign * value / (width * math.comb(width - 1, others))
    np.testing.assert_allclose(total.shap(cells), exact, atol=1e-14)
    for case, leaves in zip(cells, total.leaves(cells), strict=True):
        for tree, leaf in zip(trees, leaves, strict=True):
            np.testing.assert_array_equal(tree.value[leaf], worth(tree, case, range(width)))
    np.testing.assert_allclose(total.base, sum(worth(tree, cells[0], ()) for tree in trees))


@compiled
@pytest.mark.parametrize(
    ("count", "width", "forks", "chain"),
    [
        (0, 3, 5, False),
        (1, 1, 7, False),
        (67, 9, 40, False),
        (531, 30, 25, False),
        (9, 45, 40, True),
    ],
)
def test_odd_shapes_agree_with_the_twin(backend, count, width, forks, chain):
    rng = np.random.default_rng(count)
    total = TreeSum([grow(rng, forks, width, 1, output, chain) for output in (2, 0)])
    cells = rng.choice(CELLS, (width + 1, count)).T
    with kernels.use_backend("torch"):
        expected, leaves = total.shap(cells), total.leaves(cells)
    np.testing.assert_array_equal(total.leaves(cells), leaves, strict=True)
    values = total.shap(cells)
    np.testing.assert_allclose(values, expected, atol=1e-13, strict=True)
    assert not values[:, width].any()
    assert not values[..., 1].any()


def test_neither_threads_nor_other_cases_change_a_bit():
    rng = np.random.default_rng(0)
    total, cells = TreeSum([grow(rng, 30, 8) for _ in range(20)]), rng.choice(CELLS, (150, 8))
    alone = total.shap(cells)
    torch.set_num_threads(5)
    np.testing.assert_array_equal(total.shap(cells), alone)
    np.testing.assert_array_equal(total.shap(cells[77:78]), alone[77:78])


def test_a_lone_leaf_has_only_a_base():
    total = TreeSum([Tree([-1], [-1], [0], [0], [0], [1], [[3]])])
    assert total.base.tolist() == [3]
    np.testing.assert_array_equal(total.shap(np.ones((2, 1))), np.zeros((2, 1, 1)))


STUMP = Tree([1, -1, -1], [2, -1, -1], [1, 0, 0], [0] * 3, [0] * 3, [2, 1, 1], [[0], [1], [2]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"right": [3, -1, -1]}, "outside its nodes"),
        ({"right": [1, -1, -1]}, "back into them"),
        ({"left": [1, 1, -1], "right": [2, 2, -1]}, "back into them"),
        ({"column": [-1, 0, 0]}, "negative"),
        ({"first_output": -1}, "negative"),
        ({"categories": [(3, 0)]}, "no node"),
        ({"weight": [1, 1]}, "weight has shape"),
        ({"value": [0, 1, 2]}, "value has shape"),
    ],
)
def test_a_damaged_tree_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        TreeSum([STUMP, replace(STUMP, **change)])


def test_wrong_cells_are_refused():
    with pytest.raises(ValueError, match="2 or more"):
        TreeSum([STUMP]).shap(np.ones((4, 1)))
    with pytest.raises(TypeError, match="numbers"):
        TreeSum([STUMP]).shap(np.full((4, 2), "1"))
