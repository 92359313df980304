"""What follows gradient descent: the push, the head's refit and pruning."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from auditkit import kernels
from auditkit.plugin import Floats, Indices, batches
from auditkit_protopnet.network import ProtoPNet

Flags = NDArray[np.bool_]
Reader = Callable[[Indices], Tensor]
"""Gives the pictures, or the feature maps, of some rows."""
Mapper = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]
"""Calls a function on each item in turn, and may show progress under a label."""

NEIGHBOURS = 6
LEAST_PURITY = 0.5
SAME_PATCH = 1e-3
"""The distance within which two vectors are one patch. Rounding stays far below it."""

_MAPS_IN_A_BATCH = 128
_L1 = 1e-4
_RIDGE = 1e-2


def quietly(function: Callable[[Any], Any], items: Sequence[Any], label: str) -> list[Any]:
    return [function(item) for item in items]


@torch.no_grad()
def measure(model: ProtoPNet, maps: Reader, cases: int) -> Floats:
    """Each case's similarity to each prototype."""
    parts = [model.match(maps(rows)).similarities for rows in batches(cases, _MAPS_IN_A_BATCH)]
    return torch.cat(parts).numpy(force=True)


@torch.no_grad()
def push(model: ProtoPNet, maps: Reader, labels: Indices) -> None:
    """Make each prototype a patch of its own class, and each from another picture.

    The assignment has the least total distance. A prototype for which no picture is left, or
    whose patch repeats another's, is dropped.
    """
    from scipy.optimize import linear_sum_assignment

    owners = model.owners.numpy(force=True)
    vectors = model.prototype_vectors
    kept = np.zeros(len(owners), bool)
    for label in np.unique(owners):
        own, rows = np.flatnonzero(owners == label), np.flatnonzero(labels == label)
        found = [_nearest(model, maps(part), own) for part in batches(rows, _MAPS_IN_A_BATCH)]
        distances, winners = (
            torch.cat(side).numpy(force=True) for side in zip(*found, strict=True)
        )
        sources, placed = linear_sum_assignment(distances)
        patches = model.patches(maps(rows[sources]))
        vectors[own[placed]] = patches[np.arange(len(sources)), winners[sources, placed]]
        placed = np.sort(own[placed])
        kept[placed] = first_copies(vectors[placed]) == np.arange(len(placed))
    model.keep(torch.from_numpy(kept))


def _nearest(model: ProtoPNet, maps: Tensor, own: Indices) -> tuple[Tensor, Tensor]:
    return kernels.min_distances(model.patches(maps), model.prototype_vectors[own])


def first_copies(vectors: Tensor) -> Indices:
    """For each prototype, the first that is the same patch as it: usually itself."""
    points = vectors.detach().cpu().double()
    return (torch.cdist(points, points) <= SAME_PATCH).byte().argmax(1).numpy()


def nearest_cases(similarities: Floats, count: int) -> Indices:
    """``[count, prototypes]``: the cases that match each prototype best, the best first."""
    order = torch.tensor(similarities).sort(dim=0, descending=True, stable=True).indices
    return order[:count].numpy()


def purity(similarities: Floats, labels: Indices, owners: Indices) -> Floats:
    """The share of a prototype's six nearest pictures that are of its class.

    For a class with fewer than six pictures, as many as it has.
    """
    counts = np.bincount(labels, minlength=owners.max() + 1)[owners].clip(1, NEIGHBOURS)
    own = labels[nearest_cases(similarities, NEIGHBOURS)] == owners
    shares: Floats = own.cumsum(0)[counts - 1, np.arange(len(owners))] / counts
    return shares


def sparing_each_class(wanted: Flags, merit: Floats, owners: Indices) -> Flags:
    """`wanted`, and the best prototype of any class that would be left with none."""
    kept = wanted.copy()
    for label in np.setdiff1d(owners, owners[wanted]):
        kept[np.where(owners == label, merit, -np.inf).argmax()] = True
    return kept


def fit_head(similarities: Floats, labels: Indices, ownership: Flags) -> Floats:
    """Minimise cross-entropy, with an L1 penalty on the weights between classes.

    A prototype may only count for its own class and against others. A ridge penalty gives the
    problem one solution, even where the training pictures separate perfectly.
    """
    from scipy.optimize import Bounds, minimize

    inputs, targets = torch.tensor(similarities, dtype=torch.float64), torch.tensor(labels)
    own = torch.tensor(ownership, dtype=torch.float64)

    def objective(flat: Floats) -> tuple[float, Floats]:
        weights = torch.from_numpy(flat).view(own.shape).requires_grad_()
        with torch.enable_grad():
            loss = torch.nn.functional.cross_entropy(inputs @ weights.T, targets)
            loss += _RIDGE / 2 * weights.square().sum() - _L1 * (weights * (1 - own)).sum()
            (gradient,) = torch.autograd.grad(loss, weights)
        return loss.item(), gradient.numpy().ravel()

    is_own = ownership.ravel()
    bounds = Bounds(np.where(is_own, 0, -np.inf), np.where(is_own, np.inf, 0))
    start, options = is_own.astype(float), {"maxiter": 500}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    weights: Floats = best.x.reshape(ownership.shape)
    return weights


def refit(model: ProtoPNet, similarities: Floats, labels: Indices, kept: Flags) -> None:
    """Keep the flagged prototypes, and fit the head to them."""
    model.keep(torch.from_numpy(kept))
    weights = fit_head(similarities[:, kept], labels, model.ownership().numpy(force=True))
    model.last_layer.weight.data.copy_(torch.from_numpy(weights))
