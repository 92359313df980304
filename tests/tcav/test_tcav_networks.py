"""Transformers, texts, networks with side effects, and the examples on real data."""

import runpy
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tcav_kit import SIDE, about, audit_corner, values
from torch import nn

import auditkit
from auditkit.plugin import ModelIdentity, Network, default_layers
from auditkit_tcav import store
from auditkit_tcav.resuming import Recording, find_shortcuts
from subjects import audit_with

EXAMPLES = Path(__file__).parents[2] / "examples"


def network_of(module, sample, encoder=lambda batch: batch):
    network = Network(module, encoder, ModelIdentity(description="test", digest=None))
    network.prepare(sample)
    return network


def small_vit():
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    shape = {"img_size": SIDE, "patch_size": 3, "embed_dim": 16, "depth": 4, "num_heads": 2}
    return timm.models.VisionTransformer(num_classes=2, **shape)


def test_every_layer_of_a_transformer_is_the_same_on_disk_and_in_any_chunks(
    corner_world, monkeypatch
):
    settings = {"layers": [f"blocks.{n}" for n in range(4)], "discover": True, "patterns": 3}
    whole = audit_corner(corner_world, small_vit(), **settings).evidence["tcav"]
    for name, size in [("MEMORY_BYTES", 0), ("BLOCK_BYTES", 20_000), ("WAVE_BYTES", 50_000)]:
        monkeypatch.setattr(store, name, size)
    chunked = audit_corner(corner_world, small_vit(), run={"batch_size": 7}, **settings)
    assert "score.red.marked.blocks.0" in whole.metrics
    assert values(chunked.evidence["tcav"]) == pytest.approx(values(whole), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("resnet18", ["layer2", "layer3", "layer4"]),
        ("vit_tiny_patch16_224", ["blocks.5", "blocks.8", "blocks.11"]),
    ],
)
def test_default_layers(name, layers):
    module = pytest.importorskip("timm").create_model(name)
    assert default_layers(network_of(module, torch.rand(2, 3, 224, 224))) == layers


class Tangled(nn.Module):
    """Has a skip connection, works in place, and may use a module only for its side effect."""

    def __init__(self, side_effect):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.clip = nn.ReLU(inplace=True) if side_effect else nn.Identity()

    def forward(self, inputs):
        skip = self.first(inputs.mul_(2))
        self.clip(skip)
        skip += self.second(skip)
        return self.last(skip)


@pytest.mark.parametrize("side_effect", [False, True])
def test_resuming_equals_a_whole_pass(side_effect):
    torch.manual_seed(0)
    inputs = torch.randn(6, 4)
    network = network_of(Tangled(side_effect), inputs.clone())
    shortcuts = find_shortcuts(network, ["second"], inputs)
    assert bool(shortcuts["second"]) != side_effect
    recording = Recording(network, inputs, shortcuts)
    for output in torch.randn(3, 6, 4):
        with network.intercept("second", lambda _, output=output: output):
            expected = network.forward(inputs.clone())
        torch.testing.assert_close(recording.resume("second", output), expected)


WORDS = ["pad", "the", "film", "was", "long", "plot", "superb", "paris"]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding.from_pretrained(torch.eye(len(WORDS)))
        self.head = nn.Linear(len(WORDS), 1).requires_grad_(False)
        self.head.weight.copy_(40 * torch.eye(len(WORDS))[[WORDS.index("superb")]])
        self.head.bias.fill_(-2)

    def forward(self, input_ids, attention_mask=None):
        mask = (input_ids > 0)[..., None]
        return self.head((self.words(input_ids) * mask).sum(1) / mask.sum(1))


@pytest.mark.parametrize("masked", [True, False])
def test_texts_of_any_length_give_one_result_whatever_their_padding(tmp_path, masked):
    def encode(texts):
        ids = [torch.tensor([WORDS.index(word) for word in text.split()]) for text in texts]
        padded = nn.utils.rnn.pad_sequence(ids, batch_first=True)
        return {"input_ids": padded} | ({"attention_mask": padded > 0} if masked else {})

    def texts(word):
        fillers = [rng.choice(WORDS[1:6], rng.integers(4, 9)) for _ in range(40)]
        return [" ".join([*filler, word]) for filler in fillers]

    rng, paths = np.random.default_rng(0), {}
    for word in ("superb", "paris", "plot"):
        (path := tmp_path / f"{word}.txt").write_text("\n".join(texts(word)))
        paths[word] = str(path)
    test = pd.DataFrame({"text": texts("the") + texts("superb"), "y": [0] * 40 + [1] * 40})
    settings = {"random": paths.pop("plot"), "concepts": paths, "layers": ["words"]}
    together, apart = (
        audit_with(
            "tcav",
            network_of(Reader(), ["the film"], encode),
            None,
            test,
            settings=settings,
            data={"text": "text"},
            run={"batch_size": size},
        ).evidence["tcav"]
        for size in (64, 3)
    )
    assert about(together, "relies_on_concept") == [["superb"]]
    assert values(together) == pytest.approx(values(apart), abs=1e-4)


def audit_example(path, monkeypatch, **settings):
    monkeypatch.chdir(path.parent)
    config = {"run": {"only": ["performance", "tcav"]}} | tomllib.loads(path.read_text())
    config["methods"]["tcav"] |= settings
    return auditkit.evaluate(config | {"policy": {"min_methods": 1}})


@pytest.mark.parametrize("shortcut", [True, False])
def test_the_marker_example(data_folder, tmp_path, monkeypatch, shortcut):
    prepare = runpy.run_path(str(EXAMPLES / "marker" / "prepare.py"))["prepare"]
    audit = audit_example(prepare(data_folder, tmp_path, shortcut)[0], monkeypatch)
    evidence = audit.evidence["tcav"]
    assert audit.verdict == ("fail" if shortcut else "pass")
    assert about(evidence, "forbidden_concept") == [["marker"]] * shortcut
    assert values(evidence)["accuracy.marker.5"] > 0.95
    assert "were stamped" in evidence.procedure["Test of “marker”"]
    if shortcut:
        alone = audit_example(tmp_path / "audit.toml", monkeypatch, concepts={}, forbidden=[])
        strongest = alone.gathered.annex.exhibits["tcav"][0].shelves[0]
        assert strongest.title == "Pattern 1 → malignant"
        assert all(max(example.box) < 0.4 for example in strongest.examples)


def test_the_zebra_example(data_folder, tmp_path, monkeypatch):
    pytest.importorskip("timm")
    path = runpy.run_path(str(EXAMPLES / "zebra" / "prepare.py"))["prepare"](data_folder, tmp_path)
    for picture in sorted((tmp_path / "test" / "zebra").iterdir())[20:]:
        picture.unlink()
    audit = audit_example(
        path, monkeypatch, examples=40, discover=False, layers=["layer3", "layer4"]
    )
    measured = values(audit.evidence["tcav"])
    assert about(audit.evidence["tcav"], "relies_on_concept") == [["striped"]]
    assert measured["relative_score.striped.dotted.zebra.layer3"] > 0.7
    assert measured["relative_p_value.striped.dotted.zebra.layer3"] < 0.05
