"""Each kernel in plain torch: its definition, and what runs on devices other than the CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

_BLOCK_ELEMENTS = 1 << 22


def _widen(tensor: Tensor) -> Tensor:
    """Apple's GPUs have no float64."""
    return tensor if tensor.device.type == "mps" else tensor.double()


def _distances(left: Tensor, right: Tensor) -> Tensor:
    """Euclidean distances from the differences themselves, which cannot cancel."""
    return torch.cdist(_widen(left), _widen(right), compute_mode="donot_use_mm_for_euclid_dist")


def _blocks(rows: Tensor, row_size: int) -> tuple[Tensor, ...]:
    return torch.split(rows, max(1, _BLOCK_ELEMENTS // max(1, row_size)))


def _differences(patches: Tensor, prototypes: Tensor, winners: Tensor) -> Tensor:
    return patches.take_along_dim(winners[:, :, None], dim=1) - prototypes


def min_distances(patches: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    batch, count, channels = patches.shape
    wide = _widen(patches)
    least, winners = [], []
    for block in _blocks(prototypes, batch * max(count, channels)):
        nearest = _distances(wide, block).argmin(dim=1)
        least.append(_differences(wide, block, nearest).square().sum(dim=2).to(patches.dtype))
        winners.append(nearest)
    return torch.cat(least, dim=1), torch.cat(winners, dim=1)


def min_distances_backward(
    patches: Tensor, prototypes: Tensor, winners: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor]:
    pulls = 2 * upstream[:, :, None] * _differences(patches, prototypes, winners)
    targets = winners[:, :, None].expand_as(pulls)
    return torch.zeros_like(patches).scatter_add(1, targets, pulls), -pulls.sum(dim=0)


def _rbf(left: Tensor, right: Tensor, gamma: float) -> Tensor:
    return torch.exp(-gamma * _distances(left, right).square())


def rbf_columns(points: Tensor, others: Tensor, gamma: float) -> Tensor:
    return _rbf(others, points, gamma).to(points.dtype)


def rbf_sums(points: Tensor, others: Tensor, gamma: float, weights: Tensor | None) -> Tensor:
    others = _widen(others)
    weights = others.new_ones(len(others)) if weights is None else _widen(weights)
    sums = [_rbf(block, others, gamma) @ weights for block in _blocks(points, len(others))]
    return torch.cat(sums).to(points.dtype)


def head_hvp(
    features: Tensor,
    probabilities: Tensor,
    vectors: Tensor,
    weights: Tensor | None,
    bias: bool,
    damping: float,
) -> Tensor:
    count, classes = probabilities.shape
    dtype = features.dtype
    features, probabilities, vectors = map(_widen, (features, probabilities, vectors))
    if bias:
        features = torch.cat([features, features.new_ones(count, 1)], dim=1)
    logit_changes = torch.einsum("nd,mkd->mnk", features, vectors)
    weighted = probabilities * logit_changes
    if classes == 1:
        curved = weighted * (1 - probabilities)
    else:
        curved = weighted - probabilities * weighted.sum(dim=2, keepdim=True)
    if weights is not None:
        curved = curved * weights[:, None]
    mean = torch.einsum("mnk,nd->mkd", curved, features) / max(count, 1)
    return (mean + damping * vectors).to(dtype)


@torch.enable_grad()
def network_hvp(
    logits: Tensor, labels: Tensor | None, parameters: Sequence[Tensor], vectors: Sequence[Tensor]
) -> list[Tensor]:
    """By autograd, in the network's own type. Without labels, for the Gauss-Newton matrix."""
    probabilities = logits.sigmoid() if logits.shape[1] == 1 else logits.softmax(dim=1)
    if labels is None:
        probabilities = probabilities.detach()
        upstream = torch.zeros_like(logits, requires_grad=True)
    else:
        classes = torch.arange(logits.shape[1], device=logits.device) + (logits.shape[1] == 1)
        upstream = (probabilities - (labels[:, None] == classes).to(logits)) / len(logits)
    gradients = _pull_back([logits], parameters, [upstream], create_graph=True)

    def product(vector: Sequence[Tensor]) -> list[Tensor]:
        if labels is not None:
            return _pull_back(gradients, parameters, vector)
        # The gradients are linear in `upstream`, so going back through them applies the Jacobian.
        weighted = probabilities * _pull_back(gradients, [upstream], vector)[0]
        curved = weighted - probabilities * weighted.sum(dim=1, keepdim=True)
        return _pull_back([logits], parameters, [curved / len(logits)])

    products = [product(vector) for vector in zip(*vectors, strict=True)]
    return [torch.stack(parts) for parts in zip(*products, strict=True)]


def _pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    upstream: Sequence[Tensor],
    create_graph: bool = False,
) -> list[Tensor]:
    """Autograd's gradients, with zeros where an output does not depend on an input."""
    live = [at for at, output in enumerate(outputs) if output.requires_grad]
    if not live:
        return [torch.zeros_like(tensor) for tensor in inputs]
    found = torch.autograd.grad(
        [outputs[at] for at in live],
        inputs,
        [upstream[at] for at in live],
        retain_graph=True,
        create_graph=create_graph,
        materialize_grads=True,
    )
    # Older versions of torch give those zeros a graph of their own.
    return [gradient if create_graph else gradient.detach() for gradient in found]
