"""A start from which training works, whatever the scale of the backbone's features."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from auditkit.plugin import Indices
from auditkit_protopnet.network import ProtoPNet
from auditkit_protopnet.recipe import Recipe
from auditkit_protopnet.stages import Reader

_PICTURES_OF_A_CLASS = 16
_SAMPLE = 64
_SPREAD = 0.6


def trained_norms(backbone: nn.Module) -> list[nn.Module]:
    """The batch-norm layers that have seen pictures. Their statistics are no longer as new."""
    variances = {layer: getattr(layer, "running_var", None) for layer in backbone.modules()}
    return [
        layer for layer, values in variances.items() if values is not None and values.ne(1).any()
    ]


@torch.no_grad()
def sample_maps(backbone: nn.Module, pictures: Reader, cases: int, recipe: Recipe) -> Tensor:
    """Of some random pictures. They also set the batch norm of a backbone that is yet to learn."""
    rows = np.random.default_rng(recipe.seed).permutation(cases)[:_SAMPLE]
    parts = [pictures(part) for part in np.array_split(rows, -(-len(rows) // recipe.batch_size))]
    if recipe.joint_epochs and not trained_norms(backbone):
        update_bn(parts, backbone)
    return torch.cat([backbone(part) for part in parts])


def centre_and_scale(maps: Tensor) -> tuple[Tensor, float]:
    """One scale for all channels: a scale for each would magnify those that rarely fire."""
    centre = maps.mean((0, 2, 3))[:, None, None]
    return centre, _SPREAD / (float((maps - centre).square().mean().sqrt()) or _SPREAD)


@contextmanager
def standardised(model: ProtoPNet, sample: Tensor) -> Iterator[None]:
    """Centre and scale the feature maps, as in `sample`, and fold that into the weights on leaving.

    Otherwise weight decay would wipe out faint features, and strong ones would jam the sigmoid.
    """
    first = model.add_on_layers[0]
    assert isinstance(first, nn.Conv2d)
    assert first.bias is not None
    centre, scale = centre_and_scale(sample)
    with first.register_forward_pre_hook(lambda _, maps: (maps[0] - centre) * scale):
        yield
    first.weight.data *= scale
    first.bias.data -= (first.weight.data * centre).sum((1, 2, 3))


@torch.no_grad()
def spread_prototypes(
    model: ProtoPNet, maps: Reader, labels: Indices, rng: np.random.Generator
) -> None:
    """Start them on varied patches of their class, as k-means++ does.

    Only a winning patch gets a gradient, so prototypes that all start nearest to a plain backdrop
    would never see the object.
    """
    owners = model.owners.numpy(force=True)
    for label in np.unique(owners):
        rows = rng.permutation(np.flatnonzero(labels == label))[:_PICTURES_OF_A_CLASS]
        patches = model.patches(maps(rows)).flatten(0, 1)
        distances = (patches - patches.mean(0)).square().sum(1)
        for prototype in np.flatnonzero(owners == label):
            chosen = patches[torch.multinomial(distances.nan_to_num() + 1e-30, 1)[0]]
            model.prototype_vectors[prototype] = chosen
            distances = distances.minimum((patches - chosen).square().sum(1))
