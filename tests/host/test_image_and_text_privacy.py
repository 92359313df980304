"""No picture, file name or text of a case is outside the annex."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import auditkit
from pictures import noise, save, small_cnn

SECRET = "zqx"
METHODS = {"performance", "robustness", "data", "shap", "lime", "tcav", "cases", "prototypes"}


def audit(folder, data, concepts, random, **given):
    tcav = {"concepts": concepts, "random": random, "permutations": 99, "patterns": 2}
    config = {"system": {"name": "Test"}, "data": data, "methods": {"tcav": tcav}}
    dossier = auditkit.run(config, folder / "out", **given)
    assert {dossier.evidence[name].status for name in METHODS} <= {"ok", "unreliable"}
    return dossier.folder


def tool(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout


def files(folder):
    """The contents of those outside the annex, with the PDF's text; and of those inside."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    inside = [path for path in paths if folder / "annex" in path.parents]
    public = {path.name: path.read_bytes() for path in paths if path not in inside}
    public["dossier.pdf"] = tool("pdftotext", folder / "dossier.pdf", "-")
    return public, [path.read_bytes() for path in inside]


def assert_kept_in_the_annex(folder):
    public, annex = files(folder)
    # The stem alone could turn up by chance in an embedded font or an array.
    secret = re.compile(f"{SECRET}(name|word)".encode(), re.IGNORECASE)
    assert any(map(secret.search, annex))
    assert [name for name, content in public.items() if secret.search(content)] == []


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    sets = ["train/dark", "train/light", "test/dark", "test/light", "concept", "random"]
    for at, name in enumerate(sets):
        shift = 60 * (name.endswith("light") or name == "concept")
        for n in range(16):
            # The first picture is in every set, which makes copies and conflicts.
            picture = noise(12, 12, at * 16 + n if n else 0)
            picture = picture.point(lambda value, shift=shift * bool(n): value // 2 + shift)
            save(picture, folder / name / f"{SECRET}name{at}-{n}.png")
    splits = {split: str(folder / split) for split in ("train", "test")}
    concepts = {"light": str(folder / "concept")}
    return audit(folder, splits, concepts, str(folder / "random"), model=small_cnn())


def test_no_file_name_is_outside_the_annex(scans):
    assert_kept_in_the_annex(scans)


def test_no_picture_is_outside_the_annex(scans):
    public, annex = files(scans)
    picture = re.compile(rb"\x89PNG|data:image/(?!svg)|<img\b|<image\b")
    assert any(map(picture.search, annex))
    assert [name for name, content in public.items() if picture.search(content)] == []
    assert tool("pdfimages", "-list", scans / "dossier.pdf").splitlines()[2:] == []


def test_no_word_of_one_person_s_text_is_outside_the_annex(tmp_path):
    rng = np.random.default_rng(0)
    moods = {"glad": ["fine", "good", "kind", "warm"], "cross": ["poor", "rude", "late", "cold"]}

    def text(mood, n):
        words = [*rng.choice(moods.get(mood, ["table", "door"]), 2), f"{SECRET}word{n}"]
        return f"the service was {' and '.join(words)}"

    labels = rng.choice(list(moods), 160)
    table = pd.DataFrame({"text": [text(mood, n) for n, mood in enumerate(labels)], "y": labels})
    table.loc[159, "text"] = table.loc[0, "text"]
    for name in ("glad", "random"):
        lines = [text(name, f"{name}{n}") for n in range(20)]
        (tmp_path / f"{name}.txt").write_text("\n".join(lines))
    train, test = table[:100], table[100:]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(train.text, train.y)
    folder = audit(
        tmp_path,
        {"text": "text", "target": "y"},
        {"glad": str(tmp_path / "glad.txt")},
        str(tmp_path / "random.txt"),
        model=model,
        train=train,
        test=test,
    )
    assert_kept_in_the_annex(folder)
