"""Warm-up, joint training, push, head refit and pruning."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from auditkit.plugin import Indices, InputError
from auditkit_protopnet import stages
from auditkit_protopnet.network import ProtoPNet
from auditkit_protopnet.recipe import Recipe
from auditkit_protopnet.resuming import Bookmark
from auditkit_protopnet.stages import Mapper, Reader, quietly
from auditkit_protopnet.starting import sample_maps, spread_prototypes, standardised, trained_norms
from auditkit_protopnet.views import FeatureMaps, feature_maps, varied, view_count

CLUSTER = 0.8
SEPARATION = 0.08
RATE_AFTER_WARM_UP = 0.1
"""The share of their rate that the layers after the backbone keep, so as not to unlearn."""


@contextmanager
def seeded(*seeds: int) -> Iterator[np.random.Generator]:
    """Draw from `seeds` alone, and leave torch's global state as it was."""
    rng = np.random.default_rng(seeds)
    with torch.random.fork_rng():
        torch.manual_seed(int(rng.integers(1 << 62)))
        yield rng


def new_model(backbone: nn.Module, channels: int, classes: int, recipe: Recipe) -> ProtoPNet:
    """An untrained ProtoPNet on a backbone that gives `channels` feature maps."""
    owners = np.repeat(np.arange(classes), recipe.prototypes).tolist()
    with seeded(recipe.seed):
        return ProtoPNet(backbone, [channels, recipe.channels, recipe.channels], owners, classes)


def fit(
    model: ProtoPNet,
    pictures: Reader,
    labels: Indices,
    recipe: Recipe,
    each: Mapper = quietly,
    bookmark: Bookmark | None = None,
) -> None:
    """Train `model` in place. `pictures` gives the encoded training pictures of some rows."""
    if (empty := np.setdiff1d(model.owners.numpy(force=True), labels)).size:
        raise InputError(f"class {empty[0]} has no training pictures to take prototypes from")
    model.requires_grad_().eval()
    warm, joint, cases = recipe.warm_epochs, recipe.joint_epochs, len(labels)
    descent = _Descent(model, labels, recipe, bookmark)
    with seeded(recipe.seed):
        sample = sample_maps(model.features, pictures, cases, recipe)
    done = bookmark.restore(model, descent.optimiser) if bookmark else 0
    cached = partial(feature_maps, model.features, pictures, cases, recipe, each)
    maps = cached(view_count(cases, recipe)) if done < warm else None
    with standardised(model, sample):
        if maps is not None:
            if not done:
                with seeded(recipe.seed) as rng:
                    spread_prototypes(model, maps, labels, rng)
            each(partial(descent.warm_epoch, maps), range(done, warm), "Warm-up")
        for epoch in range(max(done, warm), warm + joint):
            descent.joint_epoch(pictures, each, epoch)
    # From here on nothing before the prototypes may move, batch-norm statistics included.
    model.eval()
    maps = cached(1) if joint or maps is None else maps
    each(partial(_finish, model, maps, labels), [recipe], "Push, prune and refit the head")


def loss(model: ProtoPNet, maps: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, plus a pull toward a prototype of one's class and a push from the others."""
    matches, own = model.match(maps), model.ownership()[labels]
    cluster = matches.distances.masked_fill(~own, math.inf).amin(1).mean()
    separation = matches.distances.masked_fill(own, math.inf).amin(1).mean()
    entropy = functional.cross_entropy(matches.logits, labels)
    return entropy + CLUSTER * cluster - SEPARATION * separation


@dataclass
class _Descent:
    """Each epoch draws from its own number, so that a resumed run equals an unbroken one."""

    model: ProtoPNet
    labels: Indices
    recipe: Recipe
    bookmark: Bookmark | None

    def __post_init__(self) -> None:
        model, decay = self.model, self.recipe.weight_decay
        groups: list[dict[str, Any]] = [
            {"params": list(model.features.parameters())},
            {"params": list(model.add_on_layers.parameters()), "weight_decay": decay},
            {"params": [model.prototype_vectors]},
        ]
        self.optimiser = torch.optim.Adam(groups, fused=True)
        self._trained_norms = trained_norms(model.features)

    def warm_epoch(self, maps: FeatureMaps, epoch: int) -> None:
        with self._epoch(epoch, epoch / self.recipe.warm_epochs) as (rng, shuffled):
            for rows in shuffled:
                self._step(maps.any_view(rows, rng), rows)

    def joint_epoch(self, pictures: Reader, each: Mapper, epoch: int) -> None:
        own, total = epoch - self.recipe.warm_epochs, self.recipe.joint_epochs
        self.model.train()
        # A batch's own statistics would change the features that the warm-up was fitted to.
        for layer in self._trained_norms:
            layer.eval()
        with self._epoch(epoch, own / total) as (rng, shuffled):

            def step(rows: Indices) -> None:
                self._step(self.model.features(varied(pictures(rows), self.recipe, rng)), rows)

            each(step, shuffled, f"Joint training, epoch {own + 1} of {total}")

    @contextmanager
    def _epoch(
        self, epoch: int, share_done: float
    ) -> Iterator[tuple[np.random.Generator, list[Indices]]]:
        recipe, is_joint = self.recipe, epoch >= self.recipe.warm_epochs
        later = recipe.rate * (RATE_AFTER_WARM_UP if is_joint and recipe.warm_epochs else 1)
        rates = [recipe.backbone_rate, later, later]
        for group, rate in zip(self.optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * (1 + math.cos(math.pi * share_done)) / 2
        with seeded(recipe.seed, epoch + 1) as rng, torch.enable_grad():
            yield rng, even_batches(len(self.labels), recipe.batch_size, rng)
        if self.bookmark:
            self.bookmark.save(self.model, self.optimiser, epoch + 1, with_backbone=is_joint)

    def _step(self, maps: Tensor, rows: Indices) -> None:
        maps = _some_patches(maps, self.recipe.patch_share)
        value = loss(self.model, maps, torch.tensor(self.labels[rows], device=maps.device))
        if not value.isfinite():
            raise InputError("training diverged: the loss is not a number; try lower rates")
        self.model.zero_grad()
        value.backward()
        self.optimiser.step()


def even_batches(cases: int, size: int, rng: np.random.Generator) -> list[Indices]:
    """Shuffled, and with no last batch so small that it would upset batch norm."""
    return np.array_split(rng.permutation(cases), math.ceil(cases / size))


def _some_patches(maps: Tensor, share: float) -> Tensor:
    """Other patches for each picture, as a feature map of one line."""
    patches = maps.flatten(2).transpose(1, 2)
    count = max(round(share * patches.shape[1]), 1)
    chosen = torch.rand(patches.shape[:2]).argsort(1)[:, :count]
    return patches[torch.arange(len(maps))[:, None], chosen][:, None].permute(0, 3, 1, 2)


def _finish(model: ProtoPNet, maps: Reader, labels: Indices, recipe: Recipe) -> None:
    stages.push(model, maps, labels)
    similarities, owners = stages.measure(model, maps, len(labels)), model.owners.numpy(force=True)
    purity = stages.purity(similarities, labels, owners)
    wanted = purity >= (stages.LEAST_PURITY if recipe.prune else 0)
    stages.refit(model, similarities, labels, stages.sparing_each_class(wanted, purity, owners))
