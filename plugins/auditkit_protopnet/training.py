"""Warm-up, joint training, push, head refit and pruning."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from auditkit.plugin import Indices, InputError, batches
from auditkit_protopnet import stages
from auditkit_protopnet.network import ProtoPNet
from auditkit_protopnet.recipe import Recipe
from auditkit_protopnet.resuming import Bookmark
from auditkit_protopnet.stages import Mapper, Reader, quietly

CLUSTER = 0.8
SEPARATION = 0.08

_BACKBONE_DECAY = 1e-3
_MOST_SHIFT = 1 / 14
_PICTURES_TO_START_FROM = 16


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
    descent = _Descent(model.requires_grad_().eval(), labels, recipe, bookmark)
    done = bookmark.restore(model, descent.optimiser) if bookmark else 0
    warm, joint = recipe.warm_epochs, recipe.joint_epochs
    cached = partial(_feature_maps, model, pictures, len(labels), recipe.batch_size, each)
    maps = cached() if done < warm else None
    if maps is not None:
        if not done:
            _spread_prototypes(model, maps, labels, recipe.seed)
        each(partial(descent.warm_epoch, maps), range(done, warm), "Warm-up")
    for epoch in range(max(done, warm), warm + joint):
        descent.joint_epoch(pictures, each, epoch)
    # From here on nothing before the prototypes may move, batch-norm statistics included.
    model.eval()
    maps = cached() if joint or maps is None else maps
    each(partial(_finish, model, maps, labels), [recipe], "Push, prune and refit the head")


@torch.no_grad()
def _spread_prototypes(model: ProtoPNet, maps: Reader, labels: Indices, seed: int) -> None:
    """Start them on varied patches of their class, as k-means++ does.

    Only a winning patch gets a gradient, so prototypes that all start nearest to a plain backdrop
    would never see the object.
    """
    owners = model.owners.numpy(force=True)
    with seeded(seed) as rng:
        for label in np.unique(owners):
            rows = rng.permutation(np.flatnonzero(labels == label))[:_PICTURES_TO_START_FROM]
            patches = model.patches(maps(rows)).flatten(0, 1)
            distances = (patches - patches.mean(0)).square().sum(1)
            for prototype in np.flatnonzero(owners == label):
                chosen = patches[torch.multinomial(distances.nan_to_num() + 1e-30, 1)[0]]
                model.prototype_vectors[prototype] = chosen
                distances = distances.minimum((patches - chosen).square().sum(1))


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
        self._rates = [self.recipe.backbone_rate, self.recipe.rate, self.recipe.rate]
        model, decay = self.model, self.recipe.weight_decay
        groups: list[dict[str, Any]] = [
            {"params": list(model.features.parameters()), "weight_decay": _BACKBONE_DECAY},
            {"params": list(model.add_on_layers.parameters()), "weight_decay": decay},
            {"params": [model.prototype_vectors]},
        ]
        self.optimiser = torch.optim.Adam(groups, fused=True)

    def warm_epoch(self, maps: Reader, epoch: int) -> None:
        with self._epoch(epoch, epoch / self.recipe.warm_epochs) as (_, shuffled):
            for rows in shuffled:
                self._step(maps(rows), rows)

    def joint_epoch(self, pictures: Reader, each: Mapper, epoch: int) -> None:
        own, total = epoch - self.recipe.warm_epochs, self.recipe.joint_epochs
        self.model.train()
        with self._epoch(epoch, own / total) as (rng, shuffled):

            def step(rows: Indices) -> None:
                batch = augmented(pictures(rows), rng) if self.recipe.augment else pictures(rows)
                self._step(self.model.features(batch), rows)

            each(step, shuffled, f"Joint training, epoch {own + 1} of {total}")

    @contextmanager
    def _epoch(
        self, epoch: int, share_done: float
    ) -> Iterator[tuple[np.random.Generator, list[Indices]]]:
        for group, rate in zip(self.optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * (1 + math.cos(math.pi * share_done)) / 2
        with seeded(self.recipe.seed, epoch + 1) as rng, torch.enable_grad():
            yield rng, even_batches(len(self.labels), self.recipe.batch_size, rng)
        if self.bookmark:
            is_joint = epoch >= self.recipe.warm_epochs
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


def augmented(pictures: Tensor, rng: np.random.Generator) -> Tensor:
    height, width = pictures.shape[2:]
    reach = math.ceil(_MOST_SHIFT * min(height, width))
    padded = functional.pad(pictures, [reach] * 4, mode="replicate")
    changed = []
    for picture in padded:
        top, left = rng.integers(2 * reach + 1, size=2)
        window = picture[:, top : top + height, left : left + width]
        changed.append(window.flip(2) if rng.random() < 0.5 else window)
    return torch.stack(changed)


@torch.no_grad()
def _feature_maps(
    model: ProtoPNet, pictures: Reader, cases: int, batch_size: int, each: Mapper
) -> Reader:
    """Run the backbone once. Its maps go to a file with no name, as they may not fit in memory."""
    _, channels, height, width = model.features(pictures(np.arange(1))).shape
    with tempfile.TemporaryFile() as file:
        store = np.memmap(file, np.float32, "w+", shape=(cases, height, width, channels))

    def compute(rows: Indices) -> None:
        store[rows] = model.features(pictures(rows)).permute(0, 2, 3, 1).numpy(force=True)

    each(compute, batches(cases, batch_size), "Running the backbone")
    device = model.owners.device
    return lambda rows: torch.from_numpy(store[rows]).permute(0, 3, 1, 2).to(device)


def _finish(model: ProtoPNet, maps: Reader, labels: Indices, recipe: Recipe) -> None:
    stages.push(model, maps, labels)
    similarities, owners = stages.measure(model, maps, len(labels)), model.owners.numpy(force=True)
    purity = stages.purity(similarities, labels, owners)
    wanted = purity >= (stages.LEAST_PURITY if recipe.prune else 0)
    stages.refit(model, similarities, labels, stages.sparing_each_class(wanted, purity, owners))
