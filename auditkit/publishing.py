"""Audit a model, and write the result to disk."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from auditkit.config import AuditFile
from auditkit.evaluation import Options
from auditkit.evidence.store import Dossier
from auditkit.recording import record
from auditkit.staging import check_destination, write_dossier

if TYPE_CHECKING:
    from auditkit.signing import Key


def run(
    audit_file: AuditFile,
    out: str | PathLike[str],
    *,
    key: "Key | str | PathLike[str] | None" = None,
    timestamp_url: str | None = None,
    **options: Unpack[Options],
) -> Dossier:
    """Audit a model and write a signed dossier into the new folder `out`.

    Without a `key`, it signs with the personal key, which it makes on first use. The options are
    those of `auditkit.evaluate`.
    """
    from auditkit.press import Press  # `check` needs none of its libraries

    check_destination(Path(out))
    press = Press(audit_file, key, timestamp_url)
    return press.publish(record(audit_file, options), Path(out), options.get("progress"))


def check(audit_file: AuditFile, out: str | PathLike[str], **options: Unpack[Options]) -> Dossier:
    """The same as `run`, without the documents and the signature."""
    check_destination(Path(out))
    return write_dossier(record(audit_file, options), Path(out))
