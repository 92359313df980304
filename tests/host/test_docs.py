"""The manual's examples run, and its reference is complete."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

import auditkit
from auditkit.config import Config, parse
from auditkit.engine.plan import make_plan
from auditkit.engine.registry import discover
from auditkit.testing import check_method
from projects import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def names(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=names)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_piece_of_an_audit_file_is_valid():
    pieces = [(page, text) for page in PAGES for text in blocks(page, "toml")]
    pieces += [(path, path.read_text()) for path in ROOT.glob("examples/*/*.toml")]
    registry = discover()
    for source, text in pieces:
        if source.name != "pyproject.toml":
            config = parse(Config, {"system": {"name": "T"}} | tomllib.loads(text), names(source))
            assert make_plan(config, registry).steps


def test_every_key_metric_and_finding_is_documented():
    reference = (ROOT / "docs" / "audit-file.md").read_text()
    for field in Config.model_fields.values():
        for section in (field.annotation, *getattr(field.annotation, "__args__", ())):
            is_table = isinstance(section, type) and issubclass(section, BaseModel)
            for key in section.model_fields if is_table else []:
                assert re.search(rf"\b{key}\b", reference), key
    manual = "".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    for method in discover().methods.values():
        for word in [*method.settings.model_fields, *method.findings, *method.metrics]:
            assert word.partition(".")[0] in manual, f"{method.name}: {word}"


def test_the_python_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,), scope = blocks("docs/python.md", "python"), {}
    exec(example, scope)
    assert scope["dossier"].verdict == "pass"


def test_the_plugin_tutorial():
    (example,), scope = blocks("docs/plugins.md", "python"), {}
    exec(example, scope)
    check_method(scope["Doubt"]())


def run_commands(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    text = re.sub(r"\d{4}-\d\d-\d\d", "2999-01-01", text)
    lines = [line for line in text.splitlines() if line.startswith("auditkit ")]
    # Those that need a timestamp authority are tested against a local one, in tests/signing.
    lines = [line for line in lines if "--timestamp-url" not in line]
    assert lines
    for line in lines:
        assert cli(*shlex.split(line, comments=True)[1:]).code == 0, line
        if line.startswith("auditkit init"):
            confirm_the_rules(Path("audit.toml"))


def confirm_the_rules(path):
    assert auditkit.evaluate(path).verdict == "inconclusive"
    path.write_text(path.read_text().replace("\nproposed = true", ""))


def test_the_readme_quick_start(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    project.unlink()
    run_commands("README.md")


def test_from_sign_off_to_the_gate(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    run_commands("docs/signatures.md")
    Path("dossier").rename("approved")
    run_commands("docs/gate.md")
    auditkit.run(project, "dossier", key="author.p12")
    exec(*blocks("docs/signatures.md", "python"), {})


def test_the_scheduled_job_recipes(project):
    gate = ROOT / "examples" / "gate"
    github, gitlab = (
        yaml.safe_load((gate / n).read_text()) for n in ("github.yml", "gitlab-ci.yml")
    )
    assert "./nightly.sh" in [step.get("run") for step in github["jobs"]["audit"]["steps"]]
    entry = (gate / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[-1]
    shutil.copy(gate / "nightly.sh", project.parent)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def mail(**variables):
        job = ["sh", "-c", entry.replace("/srv/model", str(project.parent))]
        return subprocess.check_output(job, env=os.environ | {"PATH": path, **variables}, text=True)

    assert "did not pass" in mail(BASELINE="absent")
    assert mail() == ""
    assert (project.parent / gitlab["model-audit"]["artifacts"]["reports"]["junit"]).exists()
