"""A small convolutional network that reads scikit-learn's handwritten digits."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_model
from sklearn.datasets import load_digits
from torch import nn

from auditkit.config import Preprocess
from auditkit.subject.files import load_function
from auditkit.subject.preprocess import ImageEncoder

_SIDE = 24
_TRAINING_CASES = 1200
_EPOCHS = 6
_CASES_A_STEP = 50
_CONCEPT_EXAMPLES = 60
_RANDOM_EXAMPLES = 200
_CANVAS = 32  # the digits were drawn on 32 × 32 pixels, then reduced to 8 × 8
_PEN = 5

_NETWORK = '''\
"""The network that audit.toml names."""

from collections import OrderedDict

from torch import nn


def block(inputs, outputs, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def build():
    return nn.Sequential(
        OrderedDict(
            edges=block(1, 12, 2),
            strokes=block(12, 24, 2),
            shapes=block(24, 32, 2),
            flatten=nn.Flatten(),
            hidden=nn.Sequential(nn.Linear(32 * 3 * 3, 32), nn.ReLU()),
            head=nn.Linear(32, 10),
        )
    )
'''

_AUDIT = """\
# The digits are from the UCI optical recognition set (E. Alpaydin and C. Kaynak, CC BY 4.0).
# The concepts are drawn by a program.

[system]
name = "Handwritten digit reader"

[model]
factory = "net.py:build"
weights = "net.safetensors"

[model.preprocess]
channels = 1

[data]
train = "train"    # one subfolder of images a class
test = "test"
personal = false   # so the examples appear in the dossier itself

[methods.tcav]
concepts = { loop = "concepts/loop", upright = "concepts/upright", crossbar = "concepts/crossbar" }
random = "concepts/random"

[[rules]]
metric = "performance.accuracy"
min = 0.9
"""

Stroke = Callable[[ImageDraw.ImageDraw, np.random.Generator], None]


def prepare(folder: Path) -> Path:
    """Write the model, its data and its audit file into `folder`; return the audit file."""
    rng, digits = np.random.default_rng(0), load_digits()
    order = rng.permutation(len(digits.target))
    pictures = [_enlarged(Image.fromarray(np.uint8(ink * 255 / 16))) for ink in digits.images]
    train, test = order[:_TRAINING_CASES], order[_TRAINING_CASES:]
    for split, rows in [("train", train), ("test", test)]:
        _save(folder, ((f"{split}/{digits.target[row]}/{row:04}", pictures[row]) for row in rows))
    for name, stroke in [("loop", _loop), ("upright", _upright), ("crossbar", _crossbar)]:
        drawn = (_drawing(stroke, rng) for _ in range(_CONCEPT_EXAMPLES))
        _save(folder, ((f"concepts/{name}/{n:03}", picture) for n, picture in enumerate(drawn)))
    drawn = (_drawing(_slant, rng) for _ in range(_RANDOM_EXAMPLES))
    _save(folder, ((f"concepts/random/{n:03}", picture) for n, picture in enumerate(drawn)))

    (folder / "net.py").write_text(_NETWORK, encoding="utf-8")
    build, _ = load_function(folder, "net.py:build", "model.factory")
    inputs = ImageEncoder(Preprocess(channels=1))([pictures[row] for row in train])
    network = _trained(build, inputs, torch.from_numpy(digits.target[train]).long())
    save_model(network, str(folder / "net.safetensors"))
    (folder / "audit.toml").write_text(_AUDIT, encoding="utf-8")
    return folder / "audit.toml"


def _trained(
    build: Callable[[], nn.Module], inputs: torch.Tensor, labels: torch.Tensor
) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        network = build()
        optimiser = torch.optim.AdamW(network.parameters())
        steps = _EPOCHS * len(labels) // _CASES_A_STEP
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
        for _ in range(_EPOCHS):
            for rows in torch.randperm(len(labels)).split(_CASES_A_STEP):
                optimiser.zero_grad()
                nn.functional.cross_entropy(network(inputs[rows]), labels[rows]).backward()
                optimiser.step()
                schedule.step()
    return network


def _save(folder: Path, pictures: Iterable[tuple[str, Image.Image]]) -> None:
    for name, picture in pictures:
        path = folder / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)


def _enlarged(digit: Image.Image) -> Image.Image:
    return digit.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)


def _drawing(stroke: Stroke, rng: np.random.Generator) -> Image.Image:
    """One stroke beside a slanted one, as blurred as the digits are."""
    canvas = Image.new("L", (_CANVAS, _CANVAS))
    for draw in (stroke, _slant):
        draw(ImageDraw.Draw(canvas), rng)
    return _enlarged(canvas.reduce(4))


def _loop(pen: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    width, height = rng.uniform(17, 23), rng.uniform(18, 31)
    left, top = (_CANVAS - width) / 2 + rng.uniform(-2, 2), rng.uniform(0, _CANVAS - height)
    pen.ellipse((left, top, left + width, top + height), outline=255, width=_PEN)


def _upright(pen: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    across = rng.uniform(12, 20) + rng.uniform(-2, 2, size=2)
    pen.line((across[0], 0, across[1], _CANVAS), fill=255, width=_PEN + 2)


def _crossbar(pen: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    down = rng.uniform(13, 21) + rng.uniform(-1, 1, size=2)
    pen.line((4, down[0], _CANVAS - 4, down[1]), fill=255, width=_PEN + 1)


def _slant(pen: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    x, y = rng.uniform(10, 22), rng.uniform(5, 27)
    across, down = rng.choice([-1, 1]) * rng.uniform(3, 7), rng.uniform(3, 7)
    pen.line((x - across, y - down, x + across, y + down), fill=255, width=_PEN)
