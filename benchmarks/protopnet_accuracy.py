"""Flowers on ResNet-18: a ProtoPNet, after its push, against a plain classifier.

Both get the same views of the pictures, scaling, optimiser, schedule, epochs and batch size. The
plain one (mean pooling and a linear layer) has its rate and weight decay chosen on four folds of
the pictures that it is trained on. Needs AUDITKIT_DATA.

By default the backbone is frozen, and the test set is the judge. With --joint, frozen and jointly
trained models are compared on halves of the training set, and the test set is not read.
"""

import argparse
import copy
import itertools
import math
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import joblib
import numpy as np
import torch
from sklearn.model_selection import StratifiedKFold
from torch import nn

from auditkit import stats, wording
from auditkit.plugin import ImageEncoder
from auditkit_protopnet import Recipe, sources, stages, starting, training, views

FLOWERS = Path(os.environ["AUDITKIT_DATA"], "flowers")
SETTINGS = list(itertools.product((1e-3, 3e-3, 1e-2), (3e-4, 3e-3, 3e-2)))


class Remembering(nn.Module):
    """A frozen backbone that runs once on a batch, however many models ask."""

    def __init__(self, backbone, folder):
        super().__init__()
        self.run = joblib.Memory(folder, verbose=0).cache(
            lambda pixels: backbone(torch.from_numpy(pixels)).numpy(force=True)
        )

    def forward(self, pictures):
        return torch.from_numpy(self.run(pictures.numpy()))


class Plain(nn.Module):
    def __init__(self, backbone, sample, classes):
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(sample.shape[1], classes)
        self.centre, self.scale = starting.centre_and_scale(sample)

    def forward(self, pictures):
        return self.from_maps(self.backbone(pictures))

    def from_maps(self, maps):
        return self.head(((maps - self.centre) * self.scale).mean((2, 3)))


def descend(groups, epochs, logits, labels, recipe):
    optimiser, rates = torch.optim.Adam(groups, fused=True), [group["lr"] for group in groups]
    rng = np.random.default_rng(recipe.seed)
    for epoch in range(epochs):
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * (1 + math.cos(math.pi * epoch / epochs)) / 2
        for rows in training.even_batches(len(labels), recipe.batch_size, rng):
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits(rows, rng), torch.tensor(labels[rows])).backward()
            optimiser.step()


def frozen_plain(backbone, pictures, labels, recipe):
    """The model, and its chosen rate and weight decay."""
    read, cases = pictures.__getitem__, len(labels)
    sample = starting.sample_maps(backbone, read, cases, recipe)
    count = views.view_count(cases, recipe)
    maps = views.feature_maps(backbone, read, cases, recipe, stages.quietly, count)
    pooled = views.FeatureMaps(maps.store.mean((2, 3), keepdims=True), maps.device)

    def fitted(kept, rate, decay):
        with training.seeded(recipe.seed):
            model = Plain(backbone, sample, labels.max() + 1)

        def logits(rows, rng):
            return model.from_maps(pooled.any_view(kept[rows], rng))

        groups = [{"params": model.head.parameters(), "lr": rate, "weight_decay": decay}]
        descend(groups, recipe.warm_epochs, logits, labels[kept], recipe)
        return model

    def validated(setting):
        return sum(
            right(fitted(kept, *setting).from_maps, pooled(held), labels[held]).sum()
            for kept, held in folds(labels, 4, recipe.seed)
        )

    setting = max(SETTINGS, key=validated)
    return fitted(np.arange(cases), *setting), setting


def fine_tune(model, setting, pictures, labels, recipe):
    """In evaluation mode, which keeps the batch-norm statistics, as the ProtoPNet does."""
    rate, decay = setting[0] * training.RATE_AFTER_WARM_UP, setting[1]
    groups = [
        {"params": model.backbone.parameters(), "lr": recipe.backbone_rate},
        {"params": model.head.parameters(), "lr": rate, "weight_decay": decay},
    ]

    def logits(rows, rng):
        return model(views.varied(pictures[rows], recipe, rng))

    descend(groups, recipe.joint_epochs, logits, labels, recipe)


def protopnet(backbone, pictures, labels, recipe):
    model = training.new_model(backbone, 512, labels.max() + 1, recipe)
    training.fit(model, pictures.__getitem__, labels, recipe)
    return model


def models(backbone, pictures, labels, seed, cache, joint):
    """Each must be used before the next is asked for."""
    frozen, recipe = Remembering(backbone, cache), Recipe(mirror=True, joint_epochs=0, seed=seed)
    yield "ProtoPNet, frozen", protopnet(frozen, pictures, labels, recipe)
    plain, setting = frozen_plain(frozen, pictures, labels, recipe)
    yield "Plain, frozen", plain
    if joint:
        recipe = Recipe(mirror=True, seed=seed)
        yield "ProtoPNet, joint", protopnet(copy.deepcopy(backbone), pictures, labels, recipe)
        plain.backbone = copy.deepcopy(backbone).requires_grad_()
        fine_tune(plain, setting, pictures, labels, recipe)
        yield "Plain, joint", plain


def folds(labels, count, seed):
    return StratifiedKFold(count, shuffle=True, random_state=seed).split(labels, labels)


@torch.no_grad()
def right(model, inputs, labels):
    return torch.cat([model(part) for part in inputs.split(32)]).argmax(1).numpy() == labels


def read(split, size):
    found = sources.read_pictures(FLOWERS / split, FLOWERS / split)
    _, backbone, preprocess = sources.starting_backbone("timm/resnet18.a1_in1k", size, found)
    pictures = ImageEncoder(preprocess)(found.images.take(np.arange(len(found.labels))))
    return backbone.eval(), pictures.contiguous(memory_format=torch.channels_last), found.labels


def compare(seeds, size, joint, cache):
    backbone, pictures, labels = read("train", size)
    _, judged, truth = (None, pictures, labels) if joint else read("test", size)
    hits = defaultdict(lambda: np.zeros((len(seeds), len(truth))))
    for at, seed in enumerate(seeds):
        for kept, held in folds(labels, 2, seed) if joint else [(slice(None), slice(None))]:
            for name, model in models(backbone, pictures[kept], labels[kept], seed, cache, joint):
                hits[name][at, held] = right(model, judged[held], truth[held])
    for name, table in hits.items():
        print(f"{name}: {table.mean():.3f}; by seed {table.mean(1).round(3).tolist()}")
    for (first, ours), (second, theirs) in itertools.combinations(hits.items(), 2):
        gap = stats.mean(100 * (ours - theirs).mean(0))
        print(f"{first} less {second}, paired by picture: {wording.estimate(gap, 2)} points")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--size", type=int, help="resize each picture to this square")
    parser.add_argument("--joint", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(options.seeds, options.size, options.joint, scratch)
