import pickle
import subprocess
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import torch

import auditkit
from auditkit.plugin import open_loaders
from auditkit.testing import specimens
from pictures import noise, save
from projects import cli

INPUTS = ["--model", "project/model.skops", "--test", "project/test.csv"]
GREY_NETWORK = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 6 * 6, 2))
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_writes_a_file_that_runs_and_says_what_it_guessed(project):
    ran = cli("init", *INPUTS, "--set", "data.id=id", "--set", 'run.only=["data"]')
    assert (ran.code, "Check: The true outcomes are assumed to be in 'outcome'." in ran.out) == (
        0,
        True,
    )
    assert "does not take: 'sex', 'id'\n" in Path("audit.toml").read_text()
    assert "## eu-ai-act Annex IV 1(a)" in Path("statements.md").read_text()
    dossier = auditkit.check("audit.toml", "out")
    assert (dossier.evidence["data"].status, dossier.compliance.statements) == ("ok", {})
    assert "overwrites nothing" in cli("init", *INPUTS).error


@pytest.mark.parametrize("present", [None, "*.log"])
def test_git_ignores_personal_data_and_keys(project, present):
    if present:
        Path(".gitignore").write_text(present)
    assert [cli("init", *INPUTS, "--out", name).code for name in ("a.toml", "b.toml")] == [0, 0]
    assert Path(".gitignore").read_text().count("annex/") == 1
    private = ["dossier/annex/annex.html", "case-library.sqlite", "team.p12"] + ["a.log"] * bool(
        present
    )
    subprocess.run(["git", "init", "-q"], check=True)
    asked = ["git", "check-ignore", *private, "dossier/dossier.pdf", "team.pem"]
    assert subprocess.check_output(asked, text=True).split() == private


def test_a_marker_for_no_value_is_a_stated_guess(project):
    table = pd.read_csv("project/test.csv")
    table.assign(region=table.region.mask(table.index == 99, "?")).to_csv("project/test.csv")
    assert "Check: A cell that holds '?' is assumed" in cli("init", *INPUTS).out


def test_advice_about_a_key_can_be_followed_before_there_is_a_file(project):
    Path("model.pkl").write_bytes(pickle.dumps(specimens()["logistic"].model))
    arguments = ["init", "--model", "model.pkl", "--test", "project/test.csv"]
    assert "--set model.allow_pickle=" in cli(*arguments).error
    assert cli(*arguments, "--set", "model.allow_pickle=true").code == 0


@pytest.mark.parametrize(("side", "code", "channels"), [(8, 0, 1), (12, 2, 3)])
def test_preprocessing_is_written_as_a_guess_even_if_it_does_not_fit(side, code, channels):
    for number in range(4):
        save(noise(side, side, number), Path("scans", "ab"[number % 2], f"{number}.png"))
    Path("net.py").write_text(GREY_NETWORK)
    exec(GREY_NETWORK, scope := {})
    torch.save(scope["build"]().state_dict(), "best.pt")
    arguments = ["init", "--model", "net.py:build", "--weights", "best.pt", "--test", "scans"]
    assert "is a pickle" in cli(*arguments).error
    ran = cli(*arguments, "--set", "model.allow_pickle=true", "--set", "model.preprocess.std=2")
    assert (ran.code, "[model.preprocess] is a guess" in ran.out) == (code, True)
    written = tomllib.loads(Path("audit.toml").read_text())["model"]["preprocess"]
    assert (written["channels"], written["mean"], written["std"]) == (channels, [0], [2])
    assert ('# classes = ["a", "b"]' in Path("audit.toml").read_text()) == (code == 0)
    if code == 0:
        (assumption, *_) = open_loaders("audit.toml").subject().assumptions
        assert assumption.startswith("The preprocessing of pictures is assumed")
