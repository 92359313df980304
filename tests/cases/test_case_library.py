import json
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from case_projects import loan_project, loans
from typer.testing import CliRunner

from auditkit.cli.app import app
from auditkit.errors import InputError
from auditkit_cases import library


@pytest.fixture
def project(tmp_path):
    return loan_project(tmp_path, id="applicant", person="customer")


def other(outcome):
    return {"good": "bad", "bad": "good"}[outcome]


def command(project, name, *options):
    result = CliRunner().invoke(app, ["cases", name, str(project.path), *options])
    assert result.exit_code == 0, result.exception
    return result.output


def test_a_revision_changes_later_audits_and_their_inputs(project):
    before = project.audit("test:3")
    precedents = project.precedents("test:3")
    for _, row, outcome in precedents:
        project.revise(f"train:{row}", other(outcome))
    after = project.audit("test:3")
    assert project.precedents("test:3") == [(s, row, other(o)) for s, row, o in precedents]
    assert not before.evidence["cases"].inputs
    assert after.evidence["cases"].inputs["case library"]
    assert after.evidence["cases"].metrics["revised_outcomes"].value == 5
    assert "test:3" in after.evidence["cases"].findings[0].cases
    for personal in ("Repaid in full", "Credit Review Desk"):
        assert personal in after.gathered.annex.model_dump_json()
        assert personal not in after.evidence["cases"].model_dump_json()


@pytest.mark.parametrize("data", [{}, {"id": "applicant"}])
def test_a_ruling_follows_its_case_to_another_row_and_file_format(tmp_path, data):
    project = loan_project(tmp_path, **data)
    project.revise("train:12", "good")
    project.revise("train:13", "bad")
    loans(120)[::-1].astype({"debts": float}).to_parquet(tmp_path / "train.parquet")
    project.config["data"]["train"] = "train.parquet"
    project.save()
    assert project.ruled() == {"train:107": "good", "train:106": "bad"}


def test_a_ruling_stays_off_a_twin_with_another_id_and_off_a_changed_case(project):
    project.revise("train:5", "good")
    twin = loans(1, 5).assign(applicant="B1")
    project.save(train=pd.concat([twin, loans(120)]))
    assert project.ruled() == {"train:6": "good"}
    project.save(train=loans(120).assign(debts=9))
    assert project.ruled() == {"library:0": "good"}


@pytest.mark.parametrize("row", [1, 19])  # the second has a missing income
def test_a_retained_case_is_a_precedent_after_it_left_the_data(project, row):
    case = loans(1, 120 + row)
    ruling = other(case["credit"].item())
    project.revise(f"test:{row}", ruling)
    assert ("test", row, ruling) not in project.precedents(f"test:{row}")
    stranger = case.assign(applicant="B1", customer=1, debts=case["debts"] + 0.01)
    project.save(test=pd.concat([stranger, stranger.assign(customer=1120 + row), loans(40, 200)]))
    assert project.precedents("test:0")[0] == ("library", 0, ruling)
    assert ("library", 0, ruling) not in project.precedents("test:1")
    grounds = project.audit("test:0").gathered.annex.decisions[0].grounds["cases"]
    assert grounds.exhibits[-1].rows[0][0] == "library entry 1"


def test_rulings_on_another_question_are_left_out_and_counted(project):
    project.revise("train:12", "good")
    project.config["data"]["target"] = "fraud"
    project.save(
        train=loans(120).rename(columns={"credit": "fraud"}),
        test=loans(60, 120).rename(columns={"credit": "fraud"}),
    )
    assert not project.ruled()
    assert (
        "1 entry of the case library could not be used" in project.audit().evidence["cases"].answer
    )


def test_revise_list_and_erase_from_the_command_line(project):
    by = ["--by", "Credit Review Desk", "--case", "train:12"]
    assert "revised from 'bad' to 'good'" in command(
        project, "revise", *by, "--outcome", "good", "--note", "[red]first"
    )
    assert "confirmed" in command(
        project, "revise", *by, "--outcome", "bad", "--note", "second thoughts"
    )
    assert "[red]first" in command(project, "list")
    listed = json.loads(command(project, "list", "--json"))
    assert [(e["status"], e["cases"]) for e in listed] == [
        ("superseded", []),
        ("in the data", ["train:12"]),
    ]
    command(project, "erase", "--entry", "2")
    assert project.ruled() == {"train:12": "good"}
    assert b"second thoughts" not in project.library.read_bytes()
    assert stat.S_IMODE(project.library.stat().st_mode) == 0o600
    assert f"{project.library.name}*" in project.library.with_name(".gitignore").read_text()
    with pytest.raises(InputError, match="has no entry 2"):
        library.erase(project.library, 2)


@pytest.mark.parametrize(
    ("case", "outcome", "note", "message"),
    [
        ("train:120", "good", "x", "the last one is train:119"),
        ("12", "good", "x", "written like train:12"),
        ("train:1", "goood", "x", "did you mean 'good'"),
        ("train:1", "good", " ", "needs a note"),
    ],
)
def test_a_bad_revision_writes_nothing(project, case, outcome, note, message):
    with pytest.raises(InputError, match=message):
        project.revise(case, outcome, note)
    assert not project.library.exists()


def test_a_misspelt_library_is_no_empty_library(tmp_path):
    project = loan_project(tmp_path, settings={"library": "reviews.sqlite"})
    with pytest.raises(InputError, match=r"methods\.cases\.library"):
        project.audit()
    project.revise("train:1", "good")
    assert project.audit().evidence["cases"].metrics["reviewed_cases"].value == 1


def test_writers_at_once_lose_nothing(project, tmp_path):
    review, path = project.revise("train:1", "good").review, tmp_path / "shared.sqlite"
    reviews = [review.model_copy(update={"note": str(n)}) for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(lambda review: library.append(path, review, None), reviews))
    stored = {entry.number: entry.review for entry in library.read(path)}
    assert [stored[number] for number in numbers] == reviews


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("PRAGMA user_version = 2", "upgrade auditkit"),
        ("PRAGMA application_id = 0", "not a case library"),
        (None, "cannot use the case library"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_and_left_alone(project, damage, message):
    project.revise("train:1", "good")
    if damage is None:
        project.library.write_text("notes that are no database\n" * 10)
    else:
        with closing(sqlite3.connect(project.library)) as database:
            database.execute(damage)
    content = project.library.read_bytes()
    for use in (project.audit, lambda: project.revise("train:2", "good")):
        with pytest.raises(InputError, match=message):
            use()
    assert project.library.read_bytes() == content


def test_a_library_of_format_1_still_opens(project):
    """The stored file is never regenerated."""
    shutil.copy(Path(__file__).parent / "stored" / "format-1.sqlite", project.library)
    assert project.ruled() == {"train:12": "good", "test:3": "bad", "library:0": "good"}
