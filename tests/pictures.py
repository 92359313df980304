"""Pictures and small networks that the image and network tests share."""

import numpy as np
import torch
from PIL import Image
from torch import nn

import auditkit


def noise(width=12, height=10, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def class_folders(folder, classes=("cat", "dog"), each=3, size=(12, 10)):
    for at, name in enumerate(classes):
        for n in range(each):
            save(noise(*size, seed=at * each + n), folder / name / f"{n}.png")
    return folder


def pixels(images):
    """All of an `Images`, as one array."""
    return np.stack([np.asarray(image) for image in images.take(np.arange(len(images)))])


def small_cnn(channels=3, classes=2):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(
            nn.Conv2d(channels, 4, 3),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(4, classes),
        )


def subject_of(model=None, test=None, train=None, spec=None, data=None, run=None):
    """Load a subject as an audit does, and run no method. `spec` is the `[model]` table."""
    config = {
        "system": {"name": "Test"},
        "model": spec or {},
        "data": data or {},
        "run": {"only": []} | (run or {}),
    }
    return auditkit.evaluate(config, model=model, train=train, test=test).subject
