"""The decisions of the bfloat16 screen must be those of float32."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import auditkit
from auditkit.plugin import ImageEncoder, ModelIdentity, Network, Preprocess, Task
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
    unchecked = Screen(network, task, 0, 0.0).probabilities(PICTURES)
    assert (task.decide(unchecked) != task.decide(exact)).any()
    screened = screen.probabilities(PICTURES)
    assert (task.decide(screened) == task.decide(exact)).all()
    assert (np.abs(screened - exact).max(axis=1) > 1e-6).mean() > 0.75


def test_a_network_that_bfloat16_spoils_is_not_screened():
    network = prepared(Net(offset=1000.0))
    usual = np.log(probabilities(network, PICTURES))
    assert try_screen(network, Task(CLASSES), PICTURES[:16], usual) is None


def test_errors_beyond_those_of_the_trial_send_all_back_to_float32():
    network = prepared(Net(offset=100.0))
    screened = Screen(network, Task(CLASSES), 16, 0.02).probabilities(PICTURES)
    np.testing.assert_array_equal(screened, probabilities(network, PICTURES))


def test_the_evidence_is_the_same_and_names_the_arithmetic(monkeypatch):
    monkeypatch.setattr("auditkit.subject.bfloat16.gains_by_bfloat16", lambda *_: True)

    def record(bfloat16):
        config = {
            "system": {"name": "Test"},
            "run": {"only": ["robustness"]},
            "methods": {"robustness": {"bfloat16": bfloat16}},
        }
        test = PIXELS[:200], np.arange(200) % 3
        return auditkit.evaluate(config, model=Net(), test=test).evidence["robustness"]

    screened, plain = record(True), record(False)
    assert (screened.metrics, screened.findings) == (plain.metrics, plain.findings)
    assert screened.procedure.keys() - plain.procedure.keys() == {"Arithmetic"}
