"""The nearest patch to each prototype."""

from typing import TYPE_CHECKING

from auditkit.kernels._arrays import Values, is_tensor
from auditkit.kernels._backends import run
from auditkit.kernels._checks import check_tensors

if TYPE_CHECKING:
    from torch import Tensor


def min_distances(patches: Values, prototypes: Values) -> tuple[Values, Values]:
    """Find, in each image, the patch nearest to each prototype.

    Takes `patches[b, n, c]` and `prototypes[p, c]`. Returns the least squared Euclidean
    `distances[b, p]`, and the `winners[b, p]` (int64, from 0 to n − 1) that reach them.

    The distance comes from the winner's own differences, so a prototype that is a patch is at
    exactly 0. Ties go to the first patch, and a NaN distance wins, as in `torch.min`. Distances are
    differentiable in both arguments. The `[b, n, p]` distances are never held, so with b = 1 this
    is a nearest-neighbour search of n rows for p queries. n must be at least 1.
    """
    check_tensors(patches=(patches, "bnc"), prototypes=(prototypes, "pc"))
    if patches.shape[1] == 0:
        raise ValueError("patches must hold at least one patch an image, or none is nearest")
    if is_tensor(patches) and is_tensor(prototypes) and _wants_gradients(patches, prototypes):
        from auditkit.kernels._distance_gradients import MinDistances

        distances, winners = MinDistances.apply(patches.contiguous(), prototypes.contiguous())
    else:
        distances, winners = run("min_distances", patches, prototypes)
    return distances, winners


def _wants_gradients(patches: "Tensor", prototypes: "Tensor") -> bool:
    import torch

    return torch.is_grad_enabled() and (patches.requires_grad or prototypes.requires_grad)
