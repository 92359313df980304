"""Torch modules from a factory or from memory, on tables, pictures and texts."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_model
from torch import nn

import auditkit
from auditkit.demo.images import prepare
from auditkit.errors import InputError
from pictures import noise, small_cnn, subject_of

CODE = """
import torch
from torch import nn

def build():
    return nn.Sequential(nn.Linear(2, 5), nn.ReLU(), nn.Dropout(), nn.Linear(5, 2))

def wider():
    return nn.Sequential(nn.Linear(2, 6), nn.ReLU(), nn.Dropout(), nn.Linear(6, 2))

def texts(batch):
    return torch.tensor([[len(text), text.count("!")] for text in batch]).float()

def pictures(batch):
    return torch.tensor([picture.size for picture in batch]).float()
"""
TABLE = pd.DataFrame({"a": [1.0, -2, 3], "b": [0.5, 4, -1], "y": [0, 1, 1]})
TARGET = {"target": "y"}


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The trained module, with its files in the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(CODE)
    exec(CODE, names := {})
    with torch.random.fork_rng():
        torch.manual_seed(1)
        trained = names["build"]().eval().requires_grad_(False)
    save_model(trained, "net.safetensors")
    return trained


FILES = {"factory": "net.py:build", "weights": "net.safetensors"}


@pytest.mark.parametrize(
    ("test", "data", "encode", "numbers"),
    [
        (TABLE, TARGET, None, [[1, 0.5], [-2, 4], [3, -1]]),
        ((["no", "yes!!"], [0, 1]), {"text": "t"}, "net.py:texts", [[2, 0], [5, 2]]),
        (([noise(3, 4), noise(5, 2)], [0, 1]), {}, "net.py:pictures", [[3, 4], [5, 2]]),
    ],
)
def test_a_factory_gives_the_modules_own_answers(module, test, data, encode, numbers):
    subject = subject_of(test=test, spec=FILES | {"encode": encode}, data=data)
    outputs = subject.model.outputs(subject.test.inputs.take(np.arange(len(numbers))))
    expected = module(torch.tensor(numbers).float())
    np.testing.assert_allclose(outputs.probabilities, expected.softmax(1), atol=1e-6)
    head = subject.model.head
    np.testing.assert_allclose(outputs.embeddings @ head.weight.T + head.bias, expected, atol=1e-6)
    assert subject.model.preprocess is None
    assert set(subject.identity.files) == {"net.py", "net.safetensors"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": None}, "random weights"),
        ({"weights": "net.py"}, "not a safetensors file"),
        ({"factory": "net.py:wider"}, "does not fit the factory's module"),
        ({"factory": "net.py:biuld"}, "did you mean 'build'"),
        ({"preprocess": {"resize": 8}}, r"is for pictures.*\[data\] image"),
        ({"preprocess": {}, "encode": "net.py:texts"}, "only one of"),
    ],
)
def test_faults_in_the_model_table(module, change, message):
    with pytest.raises(InputError, match=message):
        subject_of(test=TABLE, spec=FILES | change, data=TARGET)


def test_texts_need_an_encoder(module):
    with pytest.raises(InputError, match=r"needs \[model\] encode"):
        subject_of(module, (["no", "yes"], [0, 1]), data={"text": "t"})


@pytest.mark.parametrize(
    "ending", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)], ids=lambda end: type(end).__name__
)
def test_the_head_is_found_under_any_ending(module, ending):
    network = subject_of(nn.Sequential(module, ending), TABLE, data=TARGET).model
    expected = module(torch.tensor(TABLE[["a", "b"]].to_numpy("f4"))).softmax(1)
    np.testing.assert_allclose(network.probabilities(TABLE[["a", "b"]]), expected, atol=1e-6)
    assert network.head.layer == "0.3"


def test_the_users_module_is_left_as_it_was():
    model = small_cnn().train()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    network = subject_of(model, ([noise(), noise(seed=1)], [0, 1])).model
    assert network.outputs([noise()], ["1"]).activations["1"].min() < 0  # before the in-place ReLU
    assert model.training
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_a_missing_device_is_named(module, device):
    with pytest.raises(InputError, match=rf"\[run\] device: this machine has no usable '{device}'"):
        subject_of(module, TABLE, data=TARGET, run={"device": device})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_answers():
    test = ([noise(), noise(seed=1)], [0, 1])
    cpu, gpu = (subject_of(small_cnn(), test, run={"device": d}).model for d in ("cpu", "cuda"))
    assert gpu.encode_view(gpu.view(test[0])).is_cuda
    np.testing.assert_allclose(gpu.probabilities(test[0]), cpu.probabilities(test[0]), atol=1e-3)


def test_each_case_passes_once_however_many_methods_ask():
    rng = np.random.default_rng(0)
    train, test = ((rng.integers(0, 256, (n, 6, 6, 3), "u1"), np.arange(n) % 2) for n in (80, 50))

    def passes(*methods):
        """How often each of the 130 cases went through the network."""
        seen, model = Counter(), small_cnn()
        model.register_forward_pre_hook(
            lambda _, inputs: seen.update(case.detach().numpy().tobytes() for case in inputs[0])
        )
        config = {"system": {"name": "Test"}, "run": {"only": methods, "batch_size": 7}}
        config["methods"] = {"influence": {"layers": "head"}}  # gradients take passes of their own
        audit = auditkit.evaluate(config, model=model, train=train, test=test)
        assert all(audit.evidence[name].status in ("ok", "unreliable") for name in methods)
        cases = torch.from_numpy(np.concatenate([train[0], test[0]])).permute(0, 3, 1, 2) / 255
        return [seen[case.numpy().tobytes()] for case in cases]

    together = passes("performance", "prototypes", "influence", "cases")
    # On loading, the first five test cases are tried twice: for the layers, and for the classes.
    extra = np.subtract(together, [1] * 80 + [3] * 5 + [1] * 45)
    # The check of `performance` predicts six test cases again.
    assert (extra[:80].any(), sorted(extra[80:])) == (False, [0] * 44 + [1] * 6)


def test_the_demo_reads_digits(tmp_path):
    state = torch.get_rng_state()
    config = prepare(tmp_path)
    assert torch.equal(torch.get_rng_state(), state)
    config.write_text(config.read_text() + '\n[run]\nonly = ["performance", "tcav"]\n')
    evidence = auditkit.evaluate(config).evidence
    assert evidence["performance"].metrics["accuracy"].low > 0.95
    assert evidence["tcav"].status == "ok"
