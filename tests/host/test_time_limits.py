"""Whatever hangs, the audit ends, and does not pass."""

import json
import os
import time
from contextlib import contextmanager

import pytest

import auditkit
from auditkit.engine.progress import Progress
from auditkit.reproduction import evidence_differences
from auditkit.testing import specimens
from projects import cli, install_plugin, method_source, pdf_text, write_audit_file

HANGING_MODEL = """
import os, re, time
from pathlib import Path

def hang(step):
    if step == os.getenv("HANG_IN"):
        Path(__file__).with_name("pid").write_text(str(os.getpid()))
        re.match("(a+)+$", "a" * 99 + "!")  # holds the GIL, as a stuck library may

def score(rows):
    hang("probe" if len(rows) <= 5 else "predictions")
    time.sleep(float(os.getenv("DAWDLE", 0)) * (len(rows) == 20))
    return 0.5 + rows.income.clip(-1, 1).to_numpy() / 3

def build():
    hang("loading")
    return score
"""
RULES = [{"metric": "performance.auc", "min": 0.5}]


def with_hanging_model(project, **run):
    (project.parent / "net.py").write_text(HANGING_MODEL)
    run = {"only": ["performance"], **run}
    write_audit_file(project.parent, rules=RULES, model={"columns": ["income"]}, run=run)
    project.write_text(
        project.read_text().replace('path = "model.skops"', 'factory = "net.py:build"')
    )


@pytest.fixture
def skip_ahead(project, monkeypatch):
    """Put the clock forward by some seconds once the model hangs, however slow this machine is."""

    def by(seconds):
        class Clock:
            @staticmethod
            def monotonic():
                pid = project.parent / "pid"
                has_hung = pid.exists() and time.time() - pid.stat().st_mtime > 0.3
                return time.monotonic() + seconds * has_hung

        monkeypatch.setattr("auditkit.engine.limits.time", Clock)

    return by


@pytest.mark.parametrize(
    ("step", "limit"),
    [
        ("loading", {"time_limit": 300}),
        ("probe", {"time_limits": {"performance": 300}}),
        ("predictions", {"time_limits": {"performance": 300}}),
    ],
)
def test_a_model_that_hangs_ends_inconclusive(project, monkeypatch, skip_ahead, step, limit):
    with_hanging_model(project, **limit)
    monkeypatch.setenv("HANG_IN", step)
    skip_ahead(315)
    out = project.parent / "out"
    ran = cli("run" if step == "loading" else "check", project, "--out", out)
    assert (ran.code, "The audit was stopped" in ran.out) == (3, True)
    dossier = auditkit.read_dossier(out)
    assert (dossier.verdict, dossier.evidence["performance"].status) == ("inconclusive", "error")
    assert bool(dossier.manifest.data) == (step == "predictions")
    assert step != "loading" or "were not loaded" in pdf_text(out / "dossier.pdf")
    with pytest.raises(ProcessLookupError):
        os.kill(int((project.parent / "pid").read_text()), 0)


@pytest.mark.parametrize("verb", ["explain", "reproduce"])
def test_the_other_commands_keep_the_limit(project, monkeypatch, verb):
    with_hanging_model(project)
    out = auditkit.check(project, project.parent / "out").folder
    with_hanging_model(project, time_limit=0.5)
    monkeypatch.setenv("HANG_IN", "loading")
    arguments = [project, "--case", "test:0"] if verb == "explain" else [out, project]
    assert cli(verb, *arguments).code == 3


def test_what_was_finished_in_time_still_fails_the_model(project, site, skip_ahead):
    body = f"Path({str(project.parent / 'pid')!r}).touch(); time.sleep(600)"
    install_plugin(site, "hangs", method_source("hangs", body))
    run = {"only": ["performance", "hangs"], "time_limit": 300}
    write_audit_file(project.parent, run=run, rules=[{"metric": "performance.auc", "min": 0.9999}])
    skip_ahead(300)
    audit = auditkit.evaluate(project)
    assert (audit.verdict, audit.evidence["hangs"].status) == ("fail", "error")
    assert "time limit of 300 seconds" in audit.judgement.doubts[0]


def test_slow_predictions_are_no_hang(project, monkeypatch):
    """Its six batches take longer than the limit, but none does alone."""
    with_hanging_model(project, batch_size=20, time_limits={"performance": 300})
    monkeypatch.setenv("DAWDLE", "0.3")

    class Stages(Progress):
        started = stopped = None

        @contextmanager
        def stage(self, label):
            if label == "Predictions":
                self.started = time.monotonic()
            yield
            if label == "Predictions":
                self.stopped = time.monotonic()

        def monotonic(self):
            now = time.monotonic()
            return now + 200 * ((self.stopped or now) - self.started if self.started else 0)

    monkeypatch.setattr("auditkit.engine.limits.time", stages := Stages())
    assert auditkit.evaluate(project, progress=stages).verdict == "pass"


def test_a_limit_changes_nothing_for_a_model_in_memory():
    specimen = specimens()["logistic"]
    given = {"model": specimen.model, "train": specimen.train, "test": specimen.test}
    run = {"only": ["performance", "data", "shap"]}
    plain, timed = (
        auditkit.evaluate({"system": {"name": "T"}, **specimen.sections, "run": each}, **given)
        for each in (run, run | {"time_limit": 300})
    )
    assert timed.judgement == plain.judgement
    readers = (plain.gathered.files.get, timed.gathered.files.get)
    for name, record in plain.evidence.items():
        assert evidence_differences(record, timed.evidence[name], readers, 0) == []
    assert (timed.gathered.annex, timed.gathered.files) == (
        plain.gathered.annex,
        plain.gathered.files,
    )
    assert timed.subject.identity == plain.subject.identity


def test_explain_stops_one_method_and_gives_the_others_for_every_case(project, site):
    body = 'return Result(answer="")\n\n    def explain(self, *_):\n        time.sleep(600)'
    install_plugin(site, "hangs", method_source("hangs", body))
    run = {"only": ["shap", "hangs"], "time_limits": {"hangs": 0.2, "shap": 300}}
    write_audit_file(project.parent, run=run)
    ran = cli("explain", project, "--case", "test:3", "--case", "test:1", "--json")
    annex = json.loads(ran.out)
    assert (ran.code, "time limit" in annex["errors"]["hangs"]) == (3, True)
    assert [(d["case"], *d["grounds"]) for d in annex["decisions"]] == [
        ("test:3", "shap"),
        ("test:1", "shap"),
    ]
