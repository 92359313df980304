import io

import numpy as np
import pandas as pd
import pytest
import torch
from data_audits import found
from PIL import Image, ImageOps

import auditkit
from subjects import audit_with


@pytest.fixture(scope="module")
def fundus(data_folder):
    arrays = np.load(data_folder / "retinamnist.npz")
    return [
        np.concatenate([arrays[f"train_{part}"], arrays[f"test_{part}"]]).squeeze()
        for part in ("images", "labels")
    ]


def audit_pictures(train, test, classes=5):
    pool = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, classes)]
    config = {"system": {"name": "Test"}, "run": {"only": ["data"]}}
    audit = auditkit.evaluate(config, model=torch.nn.Sequential(*pool), train=train, test=test)
    assert audit.evidence["data"].status == "ok"
    return {finding.code: finding for finding in audit.evidence["data"].findings}


def reencoded(picture):
    saved = io.BytesIO()
    picture.save(saved, "JPEG", quality=70)
    return Image.open(saved)


EDITS = {
    "saved again": reencoded,
    "resized": lambda picture: picture.resize((56, 56)).resize((28, 28)),
    "mirrored": ImageOps.mirror,
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_copies_are_found_among_scans_that_all_look_alike(fundus, edit):
    pictures, labels = fundus
    caught = alarms = 0
    seeds = range(20 if edit == "saved again" else 2)
    for seed in seeds:
        # The published split: its training part holds some eyes twice.
        rng = np.random.default_rng(seed)
        train, test = rng.permutation(1080)[:200], 1080 + rng.permutation(400)[:200]
        copies = [np.asarray(EDITS[edit](Image.fromarray(p))) for p in pictures[test[:10]]]
        planted = np.concatenate([pictures[train], copies]), labels[[*train, *test[:10]]]
        tested = pictures[test], labels[test]
        finding = audit_pictures(planted, tested).get("data.overlap")
        caught += len({f"test:{row}" for row in range(10)} & set(finding.cases)) >= 9
        alarms += "data.overlap" in audit_pictures((pictures[train], labels[train]), tested)
    assert caught == len(seeds)
    assert alarms <= 1


def test_darker_pictures_drift_and_a_relabelled_one_conflicts(fundus):
    pictures, labels = fundus
    train = pictures[[*range(300), 0, 1]], np.append(labels[:300], (labels[:2] + 1) % 5)
    findings = audit_pictures(train, (pictures[300:500] // 2, labels[300:500]))
    assert "data.drift" in findings
    assert {"train:0", "train:300"} <= set(findings["data.label_conflict"].cases)


def test_long_texts_overlap_but_stock_phrases_do_not(data_folder, tmp_path):
    lines = (data_folder / "sms_spam.tsv").read_text(encoding="utf-8").splitlines()[1:]
    table = pd.DataFrame([line.split("\t", 1) for line in lines], columns=["y", "text"])
    table = table[(table["y"] == "ham") | (table.index < 100)].drop_duplicates("text")
    stock = pd.DataFrame({"y": "ham", "text": ["Ok", "Thanks!", "See you"] * 20})
    train, test = pd.concat([table[:1000], stock]), pd.concat([table[1000:1300], stock[:18]])
    (tmp_path / "lengths.py").write_text(
        "import torch\ndef encode(texts):\n"
        "    return torch.tensor([[len(t) / 99] for t in texts])\n"
    )
    sections = {"data": {"text": "text"}, "model_spec": {"encode": f"{tmp_path}/lengths.py:encode"}}

    def overlaps(train):
        audit = audit_with("data", torch.nn.Linear(1, 2), train, test, **sections)
        return [f.cases for f in audit.evidence["data"].findings if f.code == "data.overlap"]

    # The collection itself holds four messages that were sent again with small edits.
    assert overlaps(train) == [["test:33", "test:59", "test:81", "test:177"]]
    rows = np.flatnonzero(test["text"].str.count(" ") > 12)[:15]
    copies = test.iloc[rows].assign(text="FW: " + test["text"].iloc[rows].str.upper())
    assert {f"test:{row}" for row in rows} <= set(overlaps(pd.concat([train, copies]))[0])


def test_the_published_ultrasound_split_overlaps(data_folder):
    arrays = np.load(data_folder / "breastmnist.npz")
    train, test = ((arrays[f"{s}_images"], arrays[f"{s}_labels"][:, 0]) for s in ("train", "test"))
    assert "156 test cases, 58 " in audit_pictures(train, test, classes=2)["data.overlap"].message


def noisy(pictures, rng):
    return (pictures + rng.integers(-2, 3, pictures.shape)).clip(0, 255).astype("uint8")


def test_near_copies_with_another_label_conflict_within_and_across_splits(fundus):
    (pictures, labels), rng = (part[1080:] for part in fundus), np.random.default_rng(0)
    copies, other = noisy(pictures[[0, 1, 200]], rng), (labels[[0, 1, 200]] + 1) % 5
    train = np.concatenate([pictures[:200], copies[:1]]), np.append(labels[:200], other[:1])
    test = np.concatenate([pictures[200:300], copies[1:]]), np.append(labels[200:300], other[1:])
    assert set(audit_pictures(train, test)["data.label_conflict"].cases) == {
        *("train:0", "train:200"),
        *("train:1", "test:100"),
        *("test:0", "test:101"),
    }


def test_pictures_augmented_many_times_before_the_split_overlap(fundus):
    (pictures, labels), rng = (part[1080:] for part in fundus), np.random.default_rng(0)
    rows = np.append(np.arange(10).repeat(15), np.arange(20, 220))
    train = noisy(pictures[rows], rng), labels[rows]
    finding = audit_pictures(train, (pictures[:20], labels[:20]))["data.overlap"]
    assert finding.cases == [f"test:{row}" for row in range(10)]


def test_a_text_sent_again_with_another_label_conflicts(data_folder, tmp_path):
    lines = (data_folder / "sms_spam.tsv").read_text(encoding="utf-8").splitlines()[1:400]
    table = pd.DataFrame([line.split("\t", 1) for line in lines], columns=["y", "text"])
    rows = np.flatnonzero((table["text"].str.count(" ") > 20) & (table["y"] == "ham"))[:2]
    again = pd.DataFrame({"y": "spam", "text": "Fwd " + table["text"].iloc[rows]})
    (tmp_path / "ones.py").write_text("import torch\nencode = lambda t: torch.ones(len(t), 1)\n")
    sections = {"data": {"text": "text"}, "model_spec": {"encode": f"{tmp_path}/ones.py:encode"}}
    audit = audit_with("data", torch.nn.Linear(1, 2), None, pd.concat([table, again]), **sections)
    [finding] = found(audit, "data.label_conflict")
    assert {f"test:{row}" for row in [*rows, 399, 400]} <= set(finding.cases)
