"""One layer's gradients for a batch of cases, kept as the factors of their outer products."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_FLOATS_AT_ONCE = 1 << 21


def multiply(left: Tensor, right: Tensor | None) -> Tensor:
    """``[groups, ..., i] @ [groups, i, j]``. None stands for the identity."""
    if right is None:
        return left
    rows = left.reshape(len(left), -1, left.shape[-1])
    if len(left) == 1 and left.is_cpu and left.dtype == torch.float32:
        # As a 1×1 convolution it runs in oneDNN, at twice the speed of torch.mm.
        picture = rows.contiguous()[:, :, None].permute(0, 3, 1, 2)
        product = functional.conv2d(picture, right[0].T[..., None, None])[..., 0].mT
    else:
        product = rows @ right
    return product.reshape(*left.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Basis:
    """Eigenvectors ``[groups, width, width]`` for each side of a layer. None keeps the axes."""

    inputs: Tensor | None = None
    outputs: Tensor | None = None

    def into(self, matrices: Tensor) -> Tensor:
        """Turn ``[groups, m, outputs, inputs]``."""
        turned = multiply(matrices, self.inputs)
        return turned if self.outputs is None else self.outputs.mT[:, None] @ turned

    def out_of(self, matrices: Tensor) -> Tensor:
        sides = (None if side is None else side.mT for side in (self.inputs, self.outputs))
        return Basis(*sides).into(matrices)


@dataclass(frozen=True, eq=False)
class Gradients:
    """A case's gradient is the sum over its positions of ``outputs ⊗ inputs``."""

    inputs: Tensor
    """``[groups, cases, positions, inputs]``."""
    outputs: Tensor
    """``[groups, probes, cases, positions, outputs]``, for each probe sent back from the logits."""

    @property
    def is_outer(self) -> bool:
        """With a single position, the gradient never needs to be formed."""
        return self.inputs.shape[2] == 1

    def formed(self, basis: Basis | None = None) -> Iterator[Tensor]:
        """``[groups, cases, outputs, inputs]`` for each probe, turned where that is cheapest."""
        basis = basis or Basis()
        if self.inputs.shape[2] > self.outputs.shape[-1]:
            return (basis.into(probe.mT @ self.inputs) for probe in self.outputs.unbind(1))
        inputs, outputs = self._turned(basis)
        return (probe.mT @ inputs for probe in outputs.unbind(1))

    def input_moments(self) -> Tensor:
        """Each position counts by the size of its gradient, so padding counts for nothing."""
        return _moments(self.inputs * self.outputs.square().sum((1, 4)).sqrt()[..., None])

    def output_moments(self) -> Tensor:
        return _moments(self.outputs * self.inputs.norm(dim=3)[:, None, ..., None])

    def squares(self, basis: Basis) -> Tensor:
        """``[groups, outputs, inputs]``: the sum of the squared gradients."""
        if self.is_outer:
            inputs, outputs = self._turned(basis)
            return multiply(outputs.square().sum((1, 3)).mT, inputs[:, :, 0].square())
        return torch.stack([each.square_().sum(1) for each in self.formed(basis)]).sum(0)

    def weighted_norms(self, basis: Basis, weights: Tensor) -> Tensor:
        """``[cases]``: the sum of `weights` times a case's squared gradient, for a single probe."""
        if self.is_outer:
            inputs, outputs = self._turned(basis)
            return (multiply(inputs.square(), weights.mT) * outputs[:, 0].square()).sum((0, 2, 3))
        [each] = self.formed(basis)
        return (each.square_().flatten(2) @ weights.flatten(1)[..., None]).sum((0, 2))

    def dots(self, vectors: Tensor) -> Tensor:
        """``[cases, probes, m]``: inner products with ``[groups, m, outputs, inputs]``."""
        if not self.is_outer:
            columns = vectors.flatten(2).mT
            return torch.stack([multiply(g.flatten(2), columns).sum(0) for g in self.formed()], 1)
        inputs, outputs, parts = self.inputs[:, :, 0], self.outputs[:, :, :, 0].transpose(1, 2), []
        for some in vectors.split(max(1, _FLOATS_AT_ONCE // outputs[:, :, 0].numel()), dim=1):
            pushed = multiply(inputs, some.flatten(1, 2).mT).unflatten(2, some.shape[1:3])
            each = [(pushed * probe[:, :, None]).sum((0, 3)) for probe in outputs.unbind(2)]
            parts.append(torch.stack(each, dim=1))
        return torch.cat(parts, dim=2)

    def sums(self, weights: Tensor) -> Tensor:
        """``[groups, m, outputs, inputs]``: gradients summed with ``[cases, probes, m]``."""
        if self.is_outer:
            pulled = torch.einsum("bsm,gsbo->gmob", weights, self.outputs[:, :, :, 0])
            return multiply(pulled, self.inputs[:, :, 0])
        pairs = zip(weights.unbind(1), self.formed(), strict=True)
        return sum(torch.einsum("bm,gboi->gmoi", *pair) for pair in pairs)  # type: ignore[return-value]

    def _turned(self, basis: Basis) -> tuple[Tensor, Tensor]:
        return multiply(self.inputs, basis.inputs), multiply(self.outputs, basis.outputs)


def _moments(samples: Tensor) -> Tensor:
    rows = samples.flatten(1, -2)
    return rows.mT @ rows
