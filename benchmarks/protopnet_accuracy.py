"""Flowers on a frozen ResNet-18, over three seeds: a ProtoPNet against a plain classifier.

Both get the same features, optimiser, schedule, epochs and batches. The plain one (mean pooling
and a linear layer) has its rate and weight decay chosen on four folds of the training set, which
is how the ProtoPNet's defaults were chosen. Needs AUDITKIT_DATA.
"""

import itertools
import math
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

from auditkit import stats, wording
from auditkit.plugin import ImageEncoder, batches
from auditkit_protopnet import Recipe, sources, training

SEEDS = (0, 1, 2)

flowers = Path(os.environ["AUDITKIT_DATA"], "flowers")
train, test = (sources.read_pictures(flowers / s, flowers / "test") for s in ("train", "test"))
_, backbone, preprocess = sources.starting_backbone("timm/resnet18.a1_in1k", None, train)


@torch.no_grad()
def feature_maps(pictures):
    encode, parts = ImageEncoder(preprocess), batches(len(pictures.labels), 16)
    maps = torch.cat([backbone(encode(pictures.images.take(rows))) for rows in parts])
    return maps.contiguous(memory_format=torch.channels_last)


def plain_classifier(pooled, labels, rate, decay, seed):
    recipe, labels = Recipe(), torch.tensor(labels)
    with training.seeded(seed) as rng:
        head = nn.Linear(pooled.shape[1], len(train.classes))
    optimiser = torch.optim.Adam(head.parameters(), weight_decay=decay, fused=True)
    for epoch in range(recipe.warm_epochs):
        decline = (1 + math.cos(math.pi * epoch / recipe.warm_epochs)) / 2
        optimiser.param_groups[0]["lr"] = rate * decline
        for rows in training.even_batches(len(labels), recipe.batch_size, rng):
            optimiser.zero_grad()
            nn.functional.cross_entropy(head(pooled[rows]), labels[rows]).backward()
            optimiser.step()
    return head


def right(model, inputs, labels):
    return model(inputs).argmax(1).numpy() == labels


def validated(setting):
    scores = []
    for fold in range(4):
        held = np.arange(len(pooled)) % 4 == fold
        head = plain_classifier(pooled[~held], train.labels[~held], *setting, seed=fold)
        scores.append(right(head, pooled[held], train.labels[held]).mean())
    return np.mean(scores)


maps, test_maps = feature_maps(train), feature_maps(test)
pooled = maps.mean((2, 3))
setting = max(itertools.product((3e-3, 1e-2, 3e-2), (1e-4, 3e-3, 3e-2)), key=validated)
print("Plain classifier: rate {:g}, weight decay {:g}".format(*setting))

ours, plain = [], []
for seed in SEEDS:
    recipe = Recipe(joint_epochs=0, seed=seed)
    model = training.new_model(nn.Identity(), maps.shape[1], len(train.classes), recipe)
    training.fit(model, lambda rows: maps[rows], train.labels, recipe)
    ours.append(right(model, test_maps, test.labels))
    head = plain_classifier(pooled, train.labels, *setting, seed)
    plain.append(right(head, test_maps.mean((2, 3)), test.labels))
    print(f"Seed {seed}: ProtoPNet {ours[-1].mean():.3f}, plain {plain[-1].mean():.3f}")
gap = stats.mean(np.mean(ours, 0) - np.mean(plain, 0))
print(f"Mean: ProtoPNet {np.mean(ours):.3f}, plain {np.mean(plain):.3f}")
print(f"Difference, paired by test picture: {wording.estimate(gap, 2)}")
