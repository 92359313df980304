"""A small picture world: the network's class "marked" answers to a red corner, and only to that."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from pictures import save
from subjects import audit_with

SIDE = 12


def scene(rng, red=0, blue=0):
    pixels = rng.integers(60, 160, (SIDE, SIDE, 3)).astype(float)
    pixels[:4, :4, 0] += red
    pixels[-4:, -4:, 2] += blue
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def scenes(folder, count, seed, **marks):
    rng = np.random.default_rng(seed)
    for number in range(count):
        save(scene(rng, **marks), folder / f"{number:03}.png")
    return str(folder)


def corner_network(classes=2):
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = nn.Sequential(
            nn.Conv2d(3, 6, 1),
            nn.ReLU(inplace=True),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Linear(6 * 36, 8),
            nn.Tanh(),
            nn.Linear(8, classes),
        )
        network[0].weight[:3, :, 0, 0] = torch.eye(3)
        network[0].bias[:3] = -0.3
        network[4].weight[0] = 0
        network[4].weight[0, [0, 1, 6, 7]] = 1.5
        network[4].bias[0] = -1.9
        network[6].weight[:, 0] = 0
        network[6].weight[0, 0] = 4
    return network


def audit_corner(world, network=None, test=None, run=None, model=None, **settings):
    """Any concept in `settings` is a folder of `world`, or a path of its own."""
    concepts = settings.pop("concepts", ["red", "blue"])
    if not isinstance(concepts, dict):
        concepts = {name: str(world / name) for name in concepts}
    given = {"concepts": concepts, "random": str(world / "random"), "discover": False}
    return audit_with(
        "tcav",
        network or corner_network(),
        None,
        None,
        target=None,
        settings=given | {"permutations": 999} | settings,
        data={"test": str(test or world / "test")},
        run=run or {},
        model_spec=model or {},
        policy={"min_methods": 1},
    )


def about(evidence, code):
    return [finding.about for finding in evidence.findings if finding.code == f"tcav.{code}"]


def is_cleared(audit):
    """Whether the method leaves nothing in the way of a pass."""
    evidence = audit.evidence["tcav"]
    return evidence.status == "ok" and not evidence.doubts and audit.verdict != "fail"


def values(evidence):
    return {name: metric.value for name, metric in evidence.metrics.items()}
