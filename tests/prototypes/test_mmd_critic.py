"""The selection itself, against published picks and a dense float64 oracle."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from auditkit_prototypes.mmd import Cloud, choose_criticisms, choose_prototypes


def test_usps_under_one_kernel_gives_the_known_prototypes(data_folder):
    points = 2 * np.load(data_folder / "usps.npz")["train_x"] - 1
    chosen = [point for _, point in choose_prototypes([Cloud(points, 0.026)], 10)]
    assert chosen == [1896, 4427, 6136, 5821, 7226, 1012, 1462, 6815, 4343, 2127]


def mmd_squared(kernel, chosen):
    return kernel.mean() - 2 * kernel[chosen].mean() + kernel[np.ix_(chosen, chosen)].mean()


def greedily(objective, candidates, count):
    chosen = []
    for _ in range(count):
        rest = [point for point in candidates if point not in chosen]
        chosen.append(max(rest, key=lambda point: objective([*chosen, point])))
    return chosen


@pytest.mark.parametrize("seed", range(6))
def test_each_step_is_the_best_by_the_definitions(seed):
    rng = np.random.default_rng(seed)
    points, gamma = rng.normal(size=(60, rng.integers(2, 9))), rng.uniform(0.1, 0.6)
    kernel = np.exp(-gamma * cdist(points, points, "sqeuclidean"))
    cloud = Cloud(points, gamma)

    choose_prototypes([cloud], 7)
    prototypes = greedily(lambda chosen: -mmd_squared(kernel, chosen), range(60), 7)
    assert cloud.prototypes == prototypes
    assert cloud.discrepancy() == pytest.approx(mmd_squared(kernel, prototypes))

    witness = kernel.mean(axis=0) - kernel[prototypes].mean(axis=0)
    assert cloud.witness() == pytest.approx(witness)
    assert choose_criticisms(cloud, 5, 5) == greedily(
        lambda c: np.abs(witness[c]).sum() + np.linalg.slogdet(kernel[np.ix_(c, c)])[1],
        sorted(set(range(60)) - set(prototypes)),
        5,
    )


def test_clouds_compete_as_under_a_kernel_that_is_zero_between_them():
    points, labels = np.random.default_rng(0).normal(size=(70, 3)), np.repeat([0, 1], [50, 20])
    kernel = np.exp(-0.3 * cdist(points, points, "sqeuclidean")) * np.equal.outer(labels, labels)
    clouds = [Cloud(points[labels == label], 0.3) for label in (0, 1)]
    chosen = [50 * cloud + point for cloud, point in choose_prototypes(clouds, 12)]
    assert chosen == greedily(lambda chosen: -mmd_squared(kernel, chosen), range(70), 12)


def test_no_copy_is_chosen_twice():
    points = np.tile([[0.0], [1.0], [5.0]], (20, 1))
    cloud = Cloud(points, 1.0)
    assert len(choose_prototypes([cloud], 2)) == 2
    chosen = cloud.prototypes + choose_criticisms(cloud, 10, 10)
    assert sorted(points[chosen].flatten().tolist()) == [0, 1, 5]
