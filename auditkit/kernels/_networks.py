"""Products with the curvature of a network's mean cross-entropy."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from auditkit.kernels import _mlp, _twins
from auditkit.kernels._backends import runner_for
from auditkit.kernels._checks import check_tensors


def network_hvp(
    logits: Tensor, labels: Tensor, parameters: Sequence[Tensor], vectors: Sequence[Tensor]
) -> list[Tensor]:
    """Multiply m vectors by the Hessian of the mean cross-entropy in some parameters.

    `logits[n, k]` were computed from `parameters` with gradients on, and `labels[n]` are int64.
    k = 1 means one sigmoid logit, with labels 0 and 1. `vectors` and the result hold one tensor for
    each parameter, of shape `[m, *parameter.shape]`. The graph is kept, so a solver needs only one
    forward pass. Not differentiable.

    On the CPU, a chain of linear layers and common activations takes a fused kernel, whatever lies
    below the lowest of `parameters`. All other networks take autograd.
    """
    _check(logits, parameters, vectors)
    if not isinstance(labels, Tensor) or labels.dtype != torch.int64:
        raise TypeError("labels must be a torch tensor of int64")
    count, classes = len(logits), max(logits.shape[1], 2)
    if labels.shape != (count,) or not ((labels >= 0) & (labels < classes)).all():
        raise ValueError(f"labels must be {count} numbers from 0 to {classes - 1}")
    return _multiply(logits, labels.to(logits.device), parameters, vectors)


def network_gnvp(
    logits: Tensor, parameters: Sequence[Tensor], vectors: Sequence[Tensor]
) -> list[Tensor]:
    """Like `network_hvp`, for the Gauss-Newton matrix, which does not depend on the labels:

    (1/n) Σ_i J_iᵀ (diag(p_i) − p_i p_iᵀ) J_i v,   J_i = ∂logits[i] / ∂parameters
    """
    _check(logits, parameters, vectors)
    return _multiply(logits, None, parameters, vectors)


def _multiply(
    logits: Tensor, labels: Tensor | None, parameters: Sequence[Tensor], vectors: Sequence[Tensor]
) -> list[Tensor]:
    if logits.numel() == 0 or not any(vector.numel() for vector in vectors):
        return [torch.zeros_like(vector) for vector in vectors]
    runner = runner_for(logits)
    if runner is None or (layers := _mlp.find_layers(logits, parameters)) is None:
        return _twins.network_hvp(logits, labels, parameters, vectors)
    with torch.no_grad():
        classes = logits.shape[1]
        probabilities = logits.sigmoid() if classes == 1 else logits.softmax(dim=1)
        gradients = None
        if labels is not None:
            truth = labels[:, None] if classes == 1 else functional.one_hot(labels, classes)
            gradients = (probabilities - truth) / len(logits)
        return _mlp.multiply(runner, layers, probabilities, gradients, vectors)


def _check(logits: Tensor, parameters: Sequence[Tensor], vectors: Sequence[Tensor]) -> None:
    check_tensors(logits=(logits, "nk"))
    if len(parameters) != len(vectors):
        raise ValueError(f"{len(parameters)} parameters need as many vectors, not {len(vectors)}")
    for parameter, vector in zip(parameters, vectors, strict=True):
        axes = "".join(chr(ord("A") + axis) for axis in range(getattr(parameter, "ndim", 0)))
        check_tensors(
            logits=(logits, "nk"), parameters=(parameter, axes), vectors=(vector, f"m{axes}")
        )
        if len(vector) != len(vectors[0]):
            raise ValueError("every parameter must have the same number of vectors")
        if not (logits.requires_grad and parameter.requires_grad):
            raise ValueError("logits must be computed with gradients on, for every parameter")
