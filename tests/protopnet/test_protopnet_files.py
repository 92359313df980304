import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from protopnet_kit import encoded, squares, write_folders
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import auditkit
import auditkit_protopnet as protopnet
from auditkit.errors import InputError
from auditkit.plugin import open_context
from auditkit_protopnet import backbones, cli, stages

STORED = Path(__file__).parent / "stored"
QUICK = {
    "prototypes": 3,
    "channels": 8,
    "warm_epochs": 2,
    "joint_epochs": 2,
    "zoom": True,
    "mirror": True,
}
FACTORY = """
from torch import nn
def build():
    return nn.Sequential(nn.AvgPool2d(4), nn.Conv2d(3, 32, 1), nn.BatchNorm2d(32), nn.ReLU())
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    (folder / "net.py").write_text(FACTORY)
    write_folders(folder / "train", *squares(60))
    write_folders(folder / "test", *squares(30, seed=1))
    return folder


def command(*words):
    return CliRunner().invoke(cli.app, list(map(str, words)), catch_exceptions=False)


def options(data, backbone, out, test="test"):
    return ["--train", data / "train", "--test", data / test, "--backbone", backbone, "--out", out]


@pytest.fixture(scope="module")
def trained(data):
    tuning = ["--joint-epochs", 25, "--prototypes", 4, "--patch-share", 1, "--no-prune"]
    result = command("train", *options(data, "small", data / "model"), *tuning)
    assert result.exit_code == 0, result.output
    return data / "model"


def test_train_writes_an_audit_file_that_runs(trained):
    assert sorted(path.name for path in trained.iterdir()) == ["audit.toml", "model.safetensors"]
    context = open_context(trained / "audit.toml", "protopnet")
    result = protopnet.auditkit_methods()[0].run(context)
    assert all(check.passed for check in result.checks)
    assert context.subject.task.classes == ("a warm", "b cold")
    model, _ = protopnet.load(trained / "model.safetensors")
    assert model.explain(encoded(squares(60)[0])).distances.amin(0).sqrt().max() < 1e-5


def test_a_model_at_chance_is_flagged_by_train(data, tmp_path):
    pixels, labels = squares(30, seed=1)
    write_folders(tmp_path / "test", pixels, np.random.default_rng(0).permutation(labels))
    words = options(data, f"{data}/net.py:build", tmp_path / "out", tmp_path / "test")
    result = command("train", *words, "--frozen", "--warm-epochs", 2)
    assert (result.exit_code, "not shown to beat guessing" in result.output) == (1, True)
    context = open_context(tmp_path / "out" / "audit.toml", "protopnet")
    said = protopnet.auditkit_methods()[0].explain(context, "test:0", 1)
    assert (said.reliable, said.reasons, said.exhibits) == (False, [], [])
    with pytest.raises(InputError, match=r"give that as \[model\] factory"):
        protopnet.load(tmp_path / "out" / "model.safetensors")


@pytest.mark.parametrize("stop_at", ["Warm-up", "Joint training, epoch 2", "Push"])
def test_a_resumed_run_equals_an_unbroken_one(data, tmp_path, stop_at):
    def train(out, each=stages.quietly, **changes):
        recipe = protopnet.Recipe(**QUICK | changes)
        protopnet.train(data / "train", data / "test", "small", tmp_path / out, recipe, each=each)
        return (tmp_path / out / "model.safetensors").read_bytes()

    def interrupted(function, items, label):
        if label.startswith(stop_at):
            function(items[0])
            raise KeyboardInterrupt
        return stages.quietly(function, items, label)

    def resumed(function, items, label):
        assert label != "Warm-up" or list(items) == [1]
        return stages.quietly(function, items, label)

    with pytest.raises(KeyboardInterrupt):
        train("broken", interrupted)
    with pytest.raises(InputError, match="from a run with other pictures, backbone or settings"):
        train("broken", rate=0.01)
    assert train("broken", resumed) == train("whole")


@pytest.mark.parametrize(("weights", "epochs"), [("random", "0 epochs"), ("fixed", "60 epochs")])
def test_a_factory_is_trained_from_scratch_only_if_its_weights_are_random(
    data, tmp_path, weights, epochs
):
    seeding = "    __import__('torch').manual_seed(0)\n" if weights == "fixed" else ""
    (tmp_path / "net.py").write_text(FACTORY.replace("    return", seeding + "    return"))
    recipe = protopnet.Recipe(joint_epochs=1, channels=8)
    audit_file = protopnet.train(
        data / "train", data / "test", f"{tmp_path}/net.py:build", tmp_path / "out", recipe
    )
    facts = open_context(audit_file, "protopnet").subject.model.identity.facts
    assert facts["Training"].startswith(f"{epochs} with the backbone frozen")


def test_bad_input_is_refused_before_training(data, trained, tmp_path):
    write_folders(tmp_path / "test", *squares(6), names=("a warm", "c new"))
    (write_folders(tmp_path / "train", *squares(6)) / "d empty").mkdir()
    for words, message in [
        (options(data, "small", tmp_path, tmp_path / "test"), "no pictures of the class 'c new'"),
        (options(tmp_path, "small", tmp_path, data / "test"), "no pictures of the class 'd empty'"),
        (options(data, "small", trained), "never overwritten"),
        ([*options(data, "small", tmp_path), "--frozen"], "cannot stay frozen"),
        ([*options(data, "small", tmp_path), "--size", 5], "single patch"),
        ([*options(data, "small", tmp_path), "--batch-size", 0], "--batch-size: "),
        ([*options(data, "small", tmp_path), "--device", "abacus"], "no usable 'abacus'"),
    ]:
        with pytest.raises(InputError, match=message):
            command("train", *words)


def test_removal_writes_the_model_whose_accuracy_it_reports(data, trained, tmp_path):
    audit_file, out = trained / "audit.toml", tmp_path / "less.safetensors"
    removal = protopnet.remove(audit_file, [0, 1, 2, 5], out)
    model, card = protopnet.load(out)
    pixels, labels = squares(30, seed=1)
    assert model.numbers.tolist() == [3, 4, 6, 7]
    assert card.facts["Prototypes removed"] == "0, 1, 2, 5"
    assert removal.after.value == np.mean(model(encoded(pixels)).argmax(1).numpy() == labels)
    np.testing.assert_allclose(model.last_layer.weight.detach(), removal.weights, atol=1e-6)
    for numbers, message in [([9], "no prototype '9'"), (range(4), "'a warm' with no prototype")]:
        with pytest.raises(InputError, match=message):
            protopnet.remove(audit_file, numbers, tmp_path / "other.safetensors")


@pytest.mark.filterwarnings("ignore")
def test_the_exported_program_runs_with_torch_alone(trained, tmp_path):
    assert command("export", trained / "audit.toml", "--out", tmp_path / "m.pt2").exit_code == 0
    pictures = encoded(squares(60)[0])  # these hold the prototypes, where rounding matters most
    torch.save(pictures, tmp_path / "in.pt")
    script = (
        "import sys, torch; sys.modules.update(auditkit=None, auditkit_protopnet=None);"
        "run, x = torch.export.load('m.pt2').module(), torch.load('in.pt');"
        "torch.save([run(x), run(x[:1])], 'out.pt')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    (many, one), (model, _) = (
        torch.load(tmp_path / "out.pt"),
        protopnet.load(trained / "model.safetensors"),
    )
    torch.testing.assert_close(many["logits"], model(pictures), rtol=0, atol=1e-4)
    torch.testing.assert_close(one["logits"], many["logits"][:1], rtol=0, atol=1e-4)
    torch.testing.assert_close(many["contributions"].sum(1), many["logits"].amax(1))
    assert torch.equal(many["rows"], model.explain(pictures).rows)


def test_a_model_file_of_format_1_still_opens():
    """The stored files are never written again."""
    model, card = protopnet.load(STORED / "format-1.safetensors")
    expected = json.loads((STORED / "format-1.json").read_text())
    pictures = (torch.arange(2 * 3 * 24 * 24) % 97 / 97).view(2, 3, 24, 24)
    np.testing.assert_allclose(model(pictures).detach(), expected["logits"], atol=1e-4)
    assert (card.classes, card.preprocess.resize) == (expected["classes"], (24, 24))


def test_a_file_of_another_shape_or_format_is_refused(tmp_path):
    good, path = STORED / "format-1.safetensors", tmp_path / "bad.safetensors"
    with safe_open(good, "pt") as file:
        ((key, note),) = file.metadata().items()
    for tensors, changes, message in [
        ({"last_layer.weight": torch.zeros(3, 4)}, {}, r"last_layer.weight has the shape \[3, 4\]"),
        ({"owners": torch.tensor([0, 0, 1, 2])}, {}, "one of its classes"),
        ({}, {"format": 2}, "a later auditkit"),
        ({}, {"widths": "many"}, "damaged"),
    ]:
        save_file(load_file(good) | tensors, path, {key: json.dumps(json.loads(note) | changes)})
        with pytest.raises(InputError, match=message):
            protopnet.load(path)
    path.write_bytes(good.read_bytes()[:-9])
    with pytest.raises(InputError, match="not a whole model file"):
        protopnet.load(path)


def test_a_hub_backbone_is_rebuilt_from_the_model_file_alone(data, tmp_path):
    library = pytest.importorskip("transformers")
    config = library.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=3)
    classifier = library.ResNetForImageClassification(config).eval()
    classifier.save_pretrained(tmp_path / "hub")
    steps = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 24}}
    (tmp_path / "hub" / "preprocessor_config.json").write_text(json.dumps(steps))
    recipe = protopnet.Recipe(warm_epochs=1, joint_epochs=0)
    protopnet.train(data / "train", data / "test", str(tmp_path / "hub"), tmp_path / "out", recipe)
    (tmp_path / "hub").rename(tmp_path / "gone")
    model, _ = protopnet.load(tmp_path / "out" / "model.safetensors")
    pictures = encoded(squares(2)[0])
    expected = classifier.resnet(pictures).last_hidden_state
    torch.testing.assert_close(model.features(pictures), expected)


def test_a_transformer_is_refused_as_a_backbone_and_has_no_alternative():
    timm = pytest.importorskip("timm")
    transformer = timm.create_model("test_vit", num_classes=2)
    with pytest.raises(InputError, match="must be convolutional"):
        backbones.from_classifier(timm.create_model("test_vit"), torch.zeros(1, 3, 160, 160))
    config = {
        "system": {"name": "Test"},
        "model": {"preprocess": {"resize": [160, 160]}},
        "run": {"only": ["protopnet_alternative"]},
    }
    done = auditkit.evaluate(config, model=transformer, train=squares(6), test=squares(6))
    assert done.evidence["protopnet_alternative"].answer == "It needs a convolutional network."
