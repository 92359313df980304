"""Where a run writes: drafts, last night's folder, reports, and what the public files hold."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import auditkit
from auditkit.staging import check_destination, check_report_file
from projects import cli, write_audit_file

DRAFTER = """
import sys
from pathlib import Path
from auditkit.scratch import NEW, scratch_beside

with scratch_beside(Path(sys.argv[1])) as folder:
    (folder / NEW).write_text("personal")
    print(folder, flush=True)
    sys.stdin.read()
"""
NOBODY = 65534


def drafting(out):
    arguments = [sys.executable, "-c", DRAFTER, out]
    return subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_dead_runs_draft_is_cleared_and_a_live_ones_is_kept(project, tmp_path):
    mine = tmp_path / ".notes.partial-20270104"
    mine.mkdir()
    (mine / "notes.txt").write_text("mine")
    with drafting(tmp_path / "monday") as dead, drafting(tmp_path / "tuesday") as live:
        left, in_use = (Path(run.stdout.readline().strip()) for run in (dead, live))
        dead.kill()
        dead.wait()
        assert (left / "new").exists()
        auditkit.check(project, tmp_path / "tuesday")
        assert set(tmp_path.glob(".*")) == {in_use, mine}
        assert (in_use / "new").read_text() == "personal"
    assert list(tmp_path.glob(".*")) == [mine]


def test_a_file_managers_notes_are_no_obstacle(project, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / ".DS_Store").touch()
    auditkit.check(project, out)
    for name in (".DS_Store", "desktop.ini", "annex/Thumbs.db", "evidence/._performance.json"):
        (out / name).write_bytes(b"\0")
    assert not [name for name in auditkit.check(project, out).manifest.files if "Thumbs" in name]
    (out / ".DS_Store").mkdir()
    (out / ".DS_Store" / "thesis.tex").touch()
    assert "not empty" in cli("check", project, "--out", out).error


@pytest.mark.parametrize("name", ["out", "out/annex", "junit.xml"])
def test_what_is_read_only_is_refused_before_any_work(project, tmp_path, name):
    arguments = ["check", project, "--out", tmp_path / "out", "--junit", tmp_path / "junit.xml"]
    arguments += ["--json", tmp_path / "verdict"]
    cli(*arguments)
    (tmp_path / name).chmod(0o555)
    ran = cli(*arguments)
    assert f"{tmp_path / name} is read-only" in ran.error
    assert "Loading" not in ran.err
    assert (tmp_path / "verdict").read_text() == '{"verdict": null}\n'


def test_a_folder_that_the_user_cannot_write_in_is_refused():
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o555)
        os.seteuid(user or NOBODY)  # nothing stops root
        try:
            with pytest.raises(auditkit.InputError, match="Permission denied"):
                check_destination(folder / "new" / "out")
            with pytest.raises(auditkit.InputError, match="Permission denied"):
                check_report_file(folder / "new" / "junit.xml", b"", Path("out"))
        finally:
            os.seteuid(user)


def test_two_reports_cannot_share_a_file(project, tmp_path):
    reports = ["--junit", tmp_path / "report", "--json", tmp_path / "report"]
    assert "a file each" in cli("check", project, "--out", tmp_path / "out", *reports).error


def test_junit_faults_carry_their_text_in_the_element(project, tmp_path):
    rules = [{"metric": "performance.auc", "min": least} for least in (0.9999, 0.95)]
    write_audit_file(project.parent, rules=rules)
    cli("check", project, "--out", tmp_path / "out", "--junit", tmp_path / "junit.xml")
    report = ElementTree.parse(tmp_path / "junit.xml")
    broken, undecided = auditkit.read_dossier(tmp_path / "out").judgement.rules
    assert report.find(".//failure").text == broken.explanation
    assert report.find(".//error").text == undecided.explanation


def test_a_pass_with_warnings_says_so_in_its_first_line(project, tmp_path):
    path = project.parent / "test.csv"
    pd.read_csv(path).eval("age = age + 3").to_csv(path, index=False)
    rules = [{"metric": "performance.auc", "min": 0.5}]
    write_audit_file(project.parent, rules=rules, run={"only": ["performance", "data"]})
    ran = cli("check", project, "--out", tmp_path / "out", "--markdown", tmp_path / "summary.md")
    assert (ran.code, ran.out.partition(":")[0]) == (0, "PASS WITH WARNINGS")
    assert auditkit.read_dossier(tmp_path / "out").judgement.warnings[0] in ran.out
    summary = (tmp_path / "summary.md").read_text()
    assert "## Screening: pass with warnings\n" in summary
    assert "**Warnings**" in summary


@pytest.mark.parametrize(
    ("rows", "data", "counted"),
    [(1, {}, 0), (9, {}, 0), (10, {}, 10), (99, {"person": "sex"}, 0), (1, {"personal": False}, 1)],
)
def test_the_manifest_counts_no_labels_of_a_few_people(project, tmp_path, rows, data, counted):
    path = project.parent / "test.csv"
    pd.read_csv(path).iloc[:rows].to_csv(path, index=False)
    write_audit_file(project.parent, data=data)
    identity = auditkit.check(project, tmp_path / "out").manifest.data["test"]
    assert (identity.cases, sum(identity.class_counts.values())) == (rows, counted)
