"""Pictures and texts, for both methods that compare cases in a network's embedding."""

import numpy as np
import pandas as pd
import pytest
from case_projects import Project
from PIL import Image

from auditkit_cases.explanation import explain_case

NETWORKS = """
import zlib
import torch
from torch import nn

def seeded(module):
    generator = torch.Generator().manual_seed(0)
    for parameter in module.parameters():
        parameter.data = torch.randn(parameter.shape, generator=generator) / 4
    return module

def pictures():
    return seeded(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2)))

def by_colour():
    network = pictures()
    network[2].weight.data, network[2].bias.data = torch.eye(3)[[2, 0]], torch.zeros(2)
    return network

def texts():
    return seeded(nn.Sequential(nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 2)))

def count_words(batch):
    counts = torch.zeros(len(batch), 64)
    for row, text in enumerate(batch):
        for word in text.split():
            counts[row, zlib.crc32(word.encode()) % 64] += 1
    return counts
"""


def paint(folder, name, colour):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    picture = Image.new("RGB", (8, 8), tuple(map(int, colour)))
    picture.putpixel((0, 0), (0, 0, 0))
    picture.save(folder / name)


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "net.py").write_text(NETWORKS)
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        for label, base in [("blue", [0, 0, 150]), ("red", [150, 0, 0])]:
            for n in range(15):
                paint(tmp_path, f"{split}/{label}/{n:02}.png", base + rng.integers(100, size=3))
    return Project(tmp_path, {"factory": "net.py:pictures"}, {"train": "train", "test": "test"})


def test_a_copy_of_a_picture_is_no_precedent_but_a_lookalike_is(pictures):
    picture = Image.open(pictures.folder / "test/blue/00.png")
    picture.save(pictures.folder / "train/blue/03.png")
    picture.rotate(90).save(pictures.folder / "train/blue/04.png")  # the same embedding
    rows = [row for _, row, _ in pictures.precedents("test:0")]
    assert rows[0] == 4
    assert 3 not in rows


def test_a_reviewed_picture_is_found_after_a_rename_and_retained_after_removal(pictures):
    pictures.revise("train:2", "red")
    renamed = (pictures.folder / "train/blue/02.png").rename(pictures.folder / "train/blue/99.png")
    assert pictures.ruled() == {"train:14": "red"}
    Image.open(renamed).rotate(90).save(pictures.folder / "test/blue/00.png")
    renamed.unlink()
    assert pictures.precedents("test:0")[0] == ("library", 0, "red")
    audit = pictures.audit("test:0")
    nearest = audit.gathered.annex.decisions[0].grounds["cases"].exhibits[0].shelves[0].examples[1]
    assert nearest.picture in audit.gathered.annex_files
    assert audit.evidence["cases"].status == "ok"


def test_prototypes_of_pictures_come_with_galleries_and_explain_a_case(pictures):
    pictures.config["run"]["only"], pictures.config["methods"] = ["prototypes"], {}
    pictures.config["model"]["factory"] = "net.py:by_colour"
    audit = pictures.audit("test:20")
    annex = audit.gathered.annex
    assert audit.evidence["prototypes"].metrics["accuracy"].value > 0.9
    for shelf in annex.exhibits["prototypes"][0].shelves:
        shown = [annex.cases[example.case] for example in shelf.examples]
        assert {case.decision for case in shown} == {shelf.title}
        assert all(case.picture in audit.gathered.annex_files for case in shown)
    decided = annex.cases["test:20"].decision
    assert f"more like a typical “{decided}”" in annex.decisions[0].grounds["prototypes"].summary


def test_texts(tmp_path):
    (tmp_path / "net.py").write_text(NETWORKS)
    model = {"factory": "net.py:texts", "encode": "net.py:count_words"}
    project = Project(
        tmp_path, model, {"train": "train.csv", "test": "test.csv", "target": "y", "text": "text"}
    )
    train = pd.DataFrame(
        {
            "text": [
                "win a big cash prize now",
                "win a big cash prize today",
                "lunch at noon",
                "see you at lunch",
            ],
            "y": ["spam", "spam", "ham", "ham"],
        }
    )
    project.save(train=train, test=train)
    assert project.precedents("test:0", 1) == [("train", 1, "spam")]
    project.revise("train:1", "ham")
    project.save(train=train.drop(1), test=train.drop(1))
    assert project.precedents("test:0", 1) == [("library", 0, "ham")]
    differences = explain_case(project.context(), "test:0", 0).exhibits[1]
    assert differences.rows == [["now", "today"]]
