"""The manual's examples run, and its reference is complete."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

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


def test_the_readme_quick_start(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    project.unlink()
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("auditkit ")
    ]
    assert len(commands) > 5
    for arguments in commands:
        assert cli(*arguments).code == 0, arguments


def test_the_scheduled_job_recipes(project):
    gate = ROOT / "examples" / "gate"
    github, gitlab = (
        yaml.safe_load((gate / n).read_text()) for n in ("github.yml", "gitlab-ci.yml")
    )
    assert "./nightly.sh" in [step.get("run") for step in github["jobs"]["audit"]["steps"]]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        gate / "nightly.sh", cwd=project.parent, env=os.environ | {"PATH": path}, check=True
    )
    assert (project.parent / gitlab["model-audit"]["artifacts"]["reports"]["junit"]).exists()
