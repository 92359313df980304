import sys

import pytest

from auditkit.signing import generate_key
from projects import write_project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("AUDITKIT_CACHE_MB", raising=False)
    return write_project(tmp_path / "project")


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder for installed plugins, seen here and by subprocesses."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return folder


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for role in ("author", "reviewer", "approver"):
        generate_key(f"Model {role}", folder / f"{role}.p12")
    return folder
