"""The nearest patch to each prototype."""

from typing import Any

import torch
from torch import Tensor

from auditkit.kernels import _twins
from auditkit.kernels._backends import as_array, cuda_for, runner_for
from auditkit.kernels._checks import check_tensors


def min_distances(patches: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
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
    if torch.is_grad_enabled() and (patches.requires_grad or prototypes.requires_grad):
        distances, winners = _MinDistances.apply(patches.contiguous(), prototypes.contiguous())
        return distances, winners
    return _search(patches, prototypes)


def _search(patches: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    if cuda := cuda_for("min_distances", patches):
        return cuda.min_distances(patches, prototypes)
    if (runner := runner_for(patches)) is None:
        return _twins.min_distances(patches, prototypes)
    threads = torch.get_num_threads()
    distances, winners = runner.min_distances(threads, as_array(patches), as_array(prototypes))
    return torch.from_numpy(distances), torch.from_numpy(winners)


class _MinDistances(torch.autograd.Function):
    forward = staticmethod(_search)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.runner = runner_for(inputs[0])
        ctx.cuda = cuda_for("min_distances", inputs[0])
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(*inputs, output[1])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        patches, prototypes, winners = ctx.saved_tensors
        # Gradients are on here when a second derivative is wanted, which needs the twin's graph.
        if torch.is_grad_enabled() or not (ctx.cuda or ctx.runner):
            return _twins.min_distances_backward(patches, prototypes, winners, upstream)
        if ctx.cuda:
            return tuple(ctx.cuda.min_distances_backward(patches, prototypes, winners, upstream))
        arrays = map(as_array, (patches, prototypes, winners, upstream))
        gradients = ctx.runner.min_distances_backward(
            torch.get_num_threads(), *arrays, *ctx.needs_input_grad
        )
        return tuple(None if array is None else torch.from_numpy(array) for array in gradients)
