"""An audit on disk, and the command line, for tests of the host."""

import contextlib
import io
import signal
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import skops.io
import tomli_w

from auditkit.cli import main
from auditkit.plugin import Method, Result, hookimpl
from auditkit.testing import specimens


def write_project(folder, **sections):
    """A logistic model with its tables. Only `performance` runs, unless `run` says otherwise."""
    folder.mkdir(parents=True, exist_ok=True)
    specimen = specimens()["logistic"]
    skops.io.dump(specimen.model, folder / "model.skops")
    specimen.train.to_csv(folder / "train.csv", index=False)
    specimen.test.to_csv(folder / "test.csv", index=False)
    return write_audit_file(folder, **sections)


def write_audit_file(folder, model=(), data=(), **sections):
    content = {
        "system": {"name": "Screening"},
        "model": {"path": "model.skops", "positive": "low", **dict(model)},
        "data": {"train": "train.csv", "test": "test.csv", "target": "outcome", "id": "id"}
        | dict(data),
        "rules": [{"metric": "performance.auc", "min": 0.6}],
        "run": {"only": ["performance"]},
        "policy": {"min_methods": 0},
        "dossier": {"clauses": []},
    }
    (folder / "audit.toml").write_text(tomli_w.dumps(content | sections), encoding="utf-8")
    return folder / "audit.toml"


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def error(self):
        """The one line of an input error."""
        assert self.code == 2, self
        assert "Traceback" not in self.err
        (line,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        return line


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["auditkit", *map(str, arguments)]),
        mock.patch.object(signal, "signal"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Ran(stop.code, out.getvalue(), err.getvalue())


def command(*arguments):
    return [sys.executable, "-m", "auditkit", *map(str, arguments)]


def pdf_text(path, *options):
    arguments = ["pdftotext", *map(str, options), path, "-"]
    return " ".join(subprocess.check_output(arguments, text=True).split())


def make_method(name, run=None, **attributes):
    run = run or (lambda context: Result(answer="Fine."))
    own = {"name": name, "title": name.title(), "question": "Well?", "run": staticmethod(run)}
    return type("Made", (Method,), own | attributes)()


def plugin_of(*methods):
    return SimpleNamespace(auditkit_methods=hookimpl(lambda: list(methods)))


def install_plugin(site, name, source, version="1.0"):
    """Lay a package out in the folder `site` as pip would."""
    metadata = site / f"plugin_{name}-1.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text(f"Name: plugin_{name}\nVersion: {version}\n")
    (metadata / "entry_points.txt").write_text(f"[auditkit]\n{name} = plugin_{name}\n")
    (site / f"plugin_{name}.py").write_text(source)
    sys.modules.pop(f"plugin_{name}", None)


def method_source(name, body='return Result(answer="Fine.")'):
    return f"""
import os, signal, sys, time
from pathlib import Path
from auditkit.plugin import *

class Own(Settings):
    file: str = ""

class Made(Method):
    name, title, question, settings = {name!r}, "Made", "Well?", Own

    def run(self, context):
        {body}

@hookimpl
def auditkit_methods():
    return [Made()]
"""
