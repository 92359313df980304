"""Small made-up pictures and ProtoPNets whose right answers are known."""

import numpy as np
import torch
from PIL import Image
from torch import nn

import auditkit
from auditkit_protopnet import ProtoPNet

SIDE, CELL = 24, 4
WARM = [(255, 0, 0), (255, 140, 0), (255, 255, 0)]
COLD = [(0, 0, 255), (0, 255, 255), (0, 160, 0)]
COLOURS = np.array(WARM + COLD, np.uint8)


def squares(count, seed=0):
    """Grey noise with one coloured cell, away from the edge. Picture i has colour i % 6."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(100, 140, (count, SIDE, SIDE, 1), np.uint8).repeat(3, 3)
    for row, picture in enumerate(pixels):
        top, left = CELL * rng.integers(1, 5, 2)
        picture[top : top + CELL, left : left + CELL] = COLOURS[row % 6] * (1 - row / 5000)
    return pixels, np.arange(count) % 6 // 3


def encoded(pixels):
    return torch.tensor(pixels).permute(0, 3, 1, 2) / 255


def colour_model(pixels, sources=range(6)):
    """A patch is a cell's mean colour. Prototype i is the coloured cell of picture sources[i]."""
    sources = list(sources)
    model = ProtoPNet(nn.AvgPool2d(CELL), [3, 3], [row % 6 // 3 for row in sources], 2).eval()
    with torch.no_grad():
        model.add_on_layers[0].weight.copy_(4 * torch.eye(3)[..., None, None])
        model.add_on_layers[0].bias.fill_(-2)
        patches = model.patches(model.features(encoded(pixels[sources])))
        model.prototype_vectors.copy_(patches[range(len(sources)), patches.std(2).argmax(1)])
    return model


def write_folders(folder, pixels, labels, names=("a warm", "b cold")):
    for row, (picture, label) in enumerate(zip(pixels, labels, strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / names[label] / f"{row:03}.png")
    return folder


def audit(model, train, test, method="protopnet", settings=None, **run):
    config = {
        "system": {"name": "Test"},
        "run": {"only": [method]} | run,
        "methods": {method: settings or {}},
    }
    done = auditkit.evaluate(config, model=model, train=train, test=test)
    assert not done.gathered.annex.errors, done.gathered.annex.errors[method]
    return done


def paper_logits(patches, prototypes, head):
    """The paper's formulas in float64, from ``[pictures, channels, height, width]``."""
    offsets = patches.double()[:, None] - prototypes.double()[None, :, :, None, None]
    distances = offsets.square().sum(2)
    return torch.log((distances + 1) / (distances + 1e-4)).amax((2, 3)) @ head.double().T
