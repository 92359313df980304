"""The network: a class's score is a weighted sum of similarities to prototypes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from auditkit import kernels

EPSILON = 1e-4
OTHER_CLASS_WEIGHT = -0.5

# Torch would convert a Python number at each call, which shows when one picture is explained.
_EPSILON, _REST = torch.tensor(EPSILON), torch.tensor(1 - EPSILON)


class Matches(NamedTuple):
    """A prediction with its work shown. All but `logits` are ``[pictures, prototypes]``."""

    logits: Tensor
    similarities: Tensor
    distances: Tensor
    """Squared, to the nearest patch."""
    rows: Tensor
    columns: Tensor
    """Where that patch lies in the backbone's feature map."""


class ProtoPNet(nn.Module):
    """`backbone` maps pictures to ``[pictures, channels, height, width]``.

    `widths` lists the channels of the backbone and then those of each 1×1 convolution after it.
    `owners` gives each prototype's class.
    """

    owners: Tensor
    numbers: Tensor
    """What each prototype is called. It keeps its number when others are removed."""

    def __init__(
        self, backbone: nn.Module, widths: Sequence[int], owners: Sequence[int], classes: int
    ) -> None:
        super().__init__()
        self.widths = list(widths)
        self.features = backbone
        layers: list[nn.Module] = []
        for before, after in pairwise(widths):
            layers += [nn.Conv2d(before, after, 1), nn.ReLU()]
        self.add_on_layers = nn.Sequential(*layers[:-1], nn.Sigmoid())
        # Near the sigmoid's centre, where the patches start: a far prototype never gets a gradient.
        self.prototype_vectors = nn.Parameter(0.5 + 0.05 * torch.randn(len(owners), widths[-1]))
        self.last_layer = nn.Linear(len(owners), classes, bias=False)
        self.register_buffer("owners", torch.tensor(owners, dtype=torch.int64))
        self.register_buffer("numbers", torch.arange(len(owners)))
        self.last_layer.weight.data = torch.where(self.ownership(), 1.0, OTHER_CLASS_WEIGHT)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.explain(pictures).logits

    def explain(self, pictures: Tensor) -> Matches:
        return self.match(self.features(pictures))

    def match(self, maps: Tensor) -> Matches:
        """From the backbone's feature maps."""
        search = (
            _traceable_min_distances if torch.compiler.is_compiling() else kernels.min_distances
        )
        distances, winners = search(self.patches(maps), self.prototype_vectors)
        similarities = similarity(distances)
        width = maps.shape[3]
        rows = winners // width
        logits = self.last_layer(similarities)
        return Matches(logits, similarities, distances, rows, winners.sub(rows, alpha=width))

    def patches(self, maps: Tensor) -> Tensor:
        """``[pictures, patches, channels]``, line by line."""
        latent: Tensor = self.add_on_layers(maps)
        return latent.flatten(2).transpose(1, 2)

    def contributions(self, matches: Matches, classes: Tensor) -> Tensor:
        """Similarity × weight, for one class a picture. Each row sums to that class's logit."""
        return matches.similarities * self.last_layer.weight.index_select(0, classes)

    def ownership(self) -> Tensor:
        """``[classes, prototypes]``: whether the prototype belongs to the class."""
        classes = torch.arange(self.last_layer.out_features, device=self.owners.device)
        return classes[:, None] == self.owners

    def keep(self, kept: Tensor) -> None:
        """Drop every prototype whose flag is false. The head then needs a refit."""
        self.prototype_vectors.data = self.prototype_vectors.data[kept]
        self.last_layer.weight.data = self.last_layer.weight.data[:, kept].contiguous()
        self.last_layer.in_features = len(self.prototype_vectors)
        self.owners, self.numbers = self.owners[kept], self.numbers[kept]
        self.zero_grad()


def similarity(distances: Tensor) -> Tensor:
    """log((d + 1) / (d + ε)), in a form that keeps its digits when d is large."""
    return torch.log1p(_REST / (distances + _EPSILON))


def _traceable_min_distances(patches: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    """The kernel in torch's own operators, so that an exported program needs nothing else."""
    # The expanded form cancels near zero, just where similarity is steepest: hence float64.
    points, centres = patches.double(), prototypes.double()
    partial = points.square().sum(2, keepdim=True) - 2 * points @ centres.T
    least, winners = partial.min(1)
    return (least + centres.square().sum(1)).clamp_min(0).to(patches.dtype), winners
