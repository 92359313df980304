"""Dossiers signed by earlier releases. Add one for each new format, and never regenerate one."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from auditkit.evidence.base import FORMAT_VERSION
from auditkit.evidence.store import read_dossier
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


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_still_opens_whole(version):
    dossier = read_dossier(Path(__file__).parent / "stored" / f"format-{version}" / "dossier")
    assert (dossier.verdict, len(dossier.evidence)) == ("pass", 11)
    assert (
        dossier.judgement.rules[0].measured.value
        == dossier.evidence["performance"].metrics["auc"].value
    )
    assert len(dossier.annex.decisions) == 3
    assert dossier.compliance.maps[0].name == "gmlp"
