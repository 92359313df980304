"""MMD-critic (Kim, Khanna and Koyejo 2016), from kernel sums and the chosen columns alone."""

from collections.abc import Sequence

import numpy as np

from auditkit import kernels
from auditkit.plugin import Floats


class Cloud:
    """One group of points under an RBF kernel, and the prototypes chosen among them so far."""

    def __init__(self, points: Floats, gamma: float) -> None:
        self.points, self.gamma = points, gamma
        self.to_all = kernels.rbf_sums(points, points, gamma).astype(np.float64)
        self.to_prototypes = np.zeros(len(points))
        self.barred = np.zeros(len(points))
        """Minus infinity for a point that was chosen, or is a copy of one that was."""
        self.prototypes: list[int] = []

    def take(self, point: int) -> Floats:
        """Bar a point and its copies from being chosen again; return its column of the kernel."""
        chosen = self.points[point : point + 1]
        column: Floats = kernels.rbf_columns(self.points, chosen, self.gamma)[0]
        close = np.flatnonzero(column == 1)
        self.barred[close[(self.points[close] == chosen).all(axis=1)]] = -np.inf
        return column

    def witness(self) -> Floats:
        """Above zero where the prototypes under-represent the data, below where they overdo it."""
        density: Floats = self.to_all / len(self.points)
        return density - self.to_prototypes / len(self.prototypes)

    def discrepancy(self) -> float:
        """The squared maximum mean discrepancy between the points and their prototypes."""
        witness = self.witness()
        return max(float(witness.mean() - witness[self.prototypes].mean()), 0.0)

    def mean_similarity(self) -> float:
        """The kernel's mean over pairs of different points."""
        size = len(self.points)
        return float((self.to_all.mean() - 1) / (size - 1)) if size > 1 else 1.0


def choose_prototypes(clouds: Sequence[Cloud], count: int) -> list[tuple[int, int]]:
    """Greedily minimise MMD² to all the points, the kernel being zero between clouds.

    Returns each prototype's cloud and point, in the order chosen. Stops early when only copies of
    prototypes are left.
    """
    starts = np.cumsum([0, *(len(cloud.points) for cloud in clouds)])
    attraction = np.concatenate([cloud.to_all for cloud in clouds]) / starts[-1]
    repulsion = np.zeros_like(attraction)
    chosen: list[tuple[int, int]] = []
    while len(chosen) < count:
        gains = attraction - repulsion / (len(chosen) + 1)
        if gains[best := int(gains.argmax())] == -np.inf:
            break
        at = int(np.searchsorted(starts, best, side="right")) - 1
        cloud, point = clouds[at], int(best - starts[at])
        cloud.to_prototypes += cloud.take(point)
        cloud.prototypes.append(point)
        repulsion[starts[at] : starts[at + 1]] = cloud.to_prototypes - cloud.barred
        chosen.append((at, point))
    return chosen


def choose_criticisms(cloud: Cloud, count: int, most_overdone: int) -> list[int]:
    """Greedily maximise Σ|witness| + log det K over the criticisms, by a growing Cholesky factor.

    At most `most_overdone` of them have a negative witness. Among few prototypes, their own
    neighbours would otherwise outscore every rare kind of case that they miss.
    """
    witness = cloud.witness()
    strength, overdone = np.abs(witness), witness < 0
    unexplained = np.ones(len(strength))
    factor = np.zeros((min(count, len(strength)), len(strength)))
    least = np.finfo(cloud.points.dtype).eps
    chosen: list[int] = []
    for step in range(len(factor)):
        gains = strength + np.log(unexplained) + cloud.barred
        if overdone[chosen].sum() >= most_overdone:
            gains[overdone] = -np.inf
        if gains[point := int(gains.argmax())] == -np.inf:
            break
        residual = cloud.take(point) - factor[:step, point] @ factor[:step]
        factor[step] = residual / np.sqrt(unexplained[point])
        unexplained = np.maximum(unexplained - factor[step] ** 2, least)
        chosen.append(point)
    return chosen
