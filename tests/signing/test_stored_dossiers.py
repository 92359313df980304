"""Dossiers signed by earlier releases. Add one for each new format, and never regenerate one."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from auditkit.evidence.base import FORMAT_VERSION
from auditkit.signing import ROLES, statement, trust, verify


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_still_verifies(version, monkeypatch):
    for module in (statement, trust):
        monkeypatch.setattr(module, "now", lambda: datetime(2027, 6, 1, tzinfo=UTC))
    folder = Path(__file__).parent / "stored" / f"format-{version}"
    required = {role: folder / f"{role}.pem" for role in ROLES}
    result = verify(folder / "dossier", [], require=required)
    assert (result.problems, result.notes) == ([], [])
    assert result.manifest.format_version == version
