"""Where in a picture a prototype's match comes from, tested by covering it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from auditkit import kernels
from auditkit_protopnet.audited import Audited
from auditkit_protopnet.network import similarity

Edges = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the picture."""

CONTROLS = 3
CONDITIONS = ("Whole picture", "Box covered", "All but the box covered", "All covered")

_SIDE = 1 / 3


@dataclass(frozen=True)
class Box:
    edges: Edges
    holds: bool
    """Covering it spoils the winning patch's match more than covering any of three other places."""
    similarities: tuple[float, ...]
    """In the order of `CONDITIONS`. Where the box is covered, other patches may step in."""


def tested_box(audited: Audited, picture: Tensor, prototype: int, rng: np.random.Generator) -> Box:
    """`picture` is one encoded picture, ``[channels, height, width]``."""
    size = np.array(picture.shape[1:])
    side = np.ceil(_SIDE * size).astype(int)
    winner, pull = _pull(audited, picture, prototype)
    strips = functional.avg_pool2d(pull[None], (side[0], 1), 1)
    totals = functional.avg_pool2d(strips, (1, side[1]), 1)[0].numpy(force=True)
    corners = np.argwhere(np.ones(totals.shape, bool))
    corner = corners[totals.argmax()]
    overlaps = (side - np.abs(corners - corner)).clip(0).prod(1)
    elsewhere = rng.choice(corners[overlaps == overlaps.min()], CONTROLS)
    windows = picture.new_zeros((1 + CONTROLS, 1, *picture.shape[1:]), dtype=torch.bool)
    for window, (top, left) in zip(windows, [corner, *elsewhere], strict=True):
        window[:, top : top + side[0], left : left + side[1]] = True
    box, *controls = windows
    covers = torch.stack([box & False, box, ~box, box | True, *controls])
    trials = torch.where(covers, picture.mean((1, 2), keepdim=True), picture)
    model = audited.model
    with torch.no_grad():
        offsets = model.patches(model.features(trials)) - model.prototype_vectors[prototype]
    distances = offsets.square().sum(2)
    holds = distances[1, winner] > distances[[0, *range(-CONTROLS, 0)], winner].max()
    similarities = similarity(distances[: len(CONDITIONS)].amin(1)).tolist()
    (top, left), (bottom, right) = (corner / size).tolist(), ((corner + side) / size).tolist()
    return Box((left, top, right, bottom), bool(holds), tuple(similarities))


def _pull(audited: Audited, picture: Tensor, prototype: int) -> tuple[int, Tensor]:
    """The winning patch, and how strongly each pixel moves it toward this prototype alone.

    The distance itself will not do: at a prototype's own patch its gradient is zero.
    """
    model, vectors = audited.model, audited.model.prototype_vectors
    with torch.enable_grad():
        pixels = picture[None].clone().requires_grad_()
        patches = model.patches(model.features(pixels))
        winner = int(kernels.min_distances(patches.detach(), vectors[[prototype]])[1])
        toward = patches[0, winner] @ (vectors[prototype] - vectors.mean(0))
        (gradient,) = torch.autograd.grad(toward, pixels)
    return winner, gradient[0].square().sum(0)
