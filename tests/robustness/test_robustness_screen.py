"""The decisions of the bfloat16 screen must be those of float32."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import auditkit
from auditkit.plugin import ImageEncoder, ModelIdentity, Network, Preprocess, Task, in_bfloat16
from auditkit_robustness.networks import Screen, probabilities, try_screen

PIXELS = np.random.default_rng(0).integers(0, 256, (3000, 6, 6, 3), dtype=np.uint8)
PICTURES = [Image.fromarray(pixels) for pixels in PIXELS]
CLASSES = ("a", "b", "c")


class Net(nn.Module):
    def __init__(self, offset=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.head, self.offset = nn.Conv2d(3, 8, 3), nn.Linear(128, 3), offset

    def forward(self, pictures):
        features = self.first(20 * pictures - 10) + self.offset - self.offset
        return self.head(features.flatten(1))


def prepared(module):
    network = Network(
        module, ImageEncoder(Preprocess()), ModelIdentity(description="", digest=None)
    )
    network.prepare(PICTURES[:2])
    return network


@pytest.mark.parametrize("task", [Task(CLASSES), Task(CLASSES, 1, 0.1), Task(CLASSES, 2, 0.8)])
def test_decisions_equal_float32s_where_bfloat16_alone_would_change_some(task):
    network = prepared(Net())
    exact = probabilities(network, PICTURES)
    screen = try_screen(network, task, PICTURES[:16], np.log(exact))
    before = task.decide(exact)
    with torch.no_grad(), in_bfloat16(network):
        unchecked = network.forward(network.encode(PICTURES)).softmax(1).numpy()
    assert (task.decide(unchecked) != before).any()
    # Told of bfloat16's own decisions, it can find the wrong ones only by their closeness.
    screened, errors = screen.probabilities(PICTURES, task.decide(unchecked))
    assert (task.decide(screened) == before).all()
    assert errors.max() <= screen.margin
    assert len(errors) < len(PICTURES) / 4


def test_rounding_never_makes_a_flip_however_small_the_margin():
    network, task = prepared(Net(offset=100.0)), Task(CLASSES)
    before = task.decide(probabilities(network, PICTURES))
    screened, errors = Screen(network, task, 0.0).probabilities(PICTURES, before)
    assert len(errors)
    assert (task.decide(screened) == before).all()


def test_a_network_that_bfloat16_spoils_is_not_screened():
    network = prepared(Net(offset=1000.0))
    usual = np.log(probabilities(network, PICTURES))
    assert try_screen(network, Task(CLASSES), PICTURES[:16], usual) is None


def record(module, pixels, bfloat16):
    config = {
        "system": {"name": "Test"},
        "run": {"only": ["robustness"]},
        "methods": {"robustness": {"bfloat16": bfloat16}},
    }
    test = pixels, np.arange(len(pixels)) % 3
    return auditkit.evaluate(config, model=module, test=test).evidence["robustness"]


@pytest.fixture
def costly(monkeypatch):
    monkeypatch.setattr("auditkit.subject.bfloat16.gains_by_bfloat16", lambda *_: True)


@pytest.mark.usefixtures("costly")
def test_the_evidence_is_the_same_and_names_the_arithmetic():
    screened, plain = (record(Net(), PIXELS[:200], bfloat16) for bfloat16 in (True, False))
    assert (screened.metrics, screened.findings) == (plain.metrics, plain.findings)
    assert screened.procedure.keys() - plain.procedure.keys() == {"Arithmetic"}


class Uneven(Net):
    """Rounding spoils only pictures with a white corner, which a small trial does not meet."""

    def forward(self, pictures):
        offset = (300.0 * (pictures[:, :, :2, :2].mean((1, 2, 3)) > 0.8))[:, None, None, None]
        features = self.first(20 * pictures - 10)
        return self.head((features + offset.to(features) - offset.to(features)).flatten(1))


@pytest.mark.usefixtures("costly")
def test_an_error_beyond_the_margin_anywhere_sends_every_picture_back_to_float32(monkeypatch):
    pixels, screens = PIXELS[:400].copy(), []
    pixels[::20, :2, :2] = 255
    monkeypatch.setattr(
        "auditkit_robustness.networks.try_screen",
        lambda *given: screens.append(try_screen(*given)) or screens[0],
    )
    screened, plain = (record(Uneven(), pixels, bfloat16) for bfloat16 in (True, False))
    assert screens[0] is not None
    assert (screened.metrics, screened.procedure) == (plain.metrics, plain.procedure)
