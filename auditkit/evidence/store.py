"""Reading and writing the records in a dossier's folder."""

import io
import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from auditkit.errors import InputError, first_line
from auditkit.evidence.annex import Annex
from auditkit.evidence.base import FORMAT_VERSION, Record
from auditkit.evidence.clauses import Compliance
from auditkit.evidence.judgement import Judgement
from auditkit.evidence.manifest import ANNEX_FOLDER, EVIDENCE_FOLDER, MANIFEST_FILE, Manifest
from auditkit.evidence.records import Evidence
from auditkit.evidence.scope import Scope

VERDICT_FILE = "verdict.json"
SCOPE_FILE = "scope.json"
CLAUSES_FILE = "clauses.json"
ANNEX_FILE = f"{ANNEX_FOLDER}/annex.json"
PEOPLE_FILE = f"{ANNEX_FOLDER}/people.npy"
CASE_KEYS_FILE = f"{ANNEX_FOLDER}/case_keys.npy"

Stored = TypeVar("Stored", bound=Record)


@dataclass(frozen=True, eq=False)
class Dossier:
    """The records in a dossier. Reading one verifies nothing."""

    folder: Path
    manifest: Manifest
    scope: Scope
    judgement: Judgement
    compliance: Compliance
    evidence: dict[str, Evidence]
    annex: Annex | None
    """None if it was withheld or erased."""

    @property
    def verdict(self) -> str:
        return self.judgement.verdict

    def read(self, name: str) -> bytes | None:
        """A file that the manifest lists, unless it was withheld."""
        path = self.folder / name
        return path.read_bytes() if name in self.manifest.files and path.exists() else None


def evidence_file(method: str) -> str:
    return f"{EVIDENCE_FOLDER}/{method}.json"


def array_file(method: str, name: str) -> str:
    return f"{EVIDENCE_FOLDER}/{method}/{name}.npy"


def annex_array_file(method: str, name: str) -> str:
    return f"{ANNEX_FOLDER}/{method}/{name}.npy"


def contributions_file(method: str, metric: str) -> str:
    return f"{ANNEX_FOLDER}/{method}/contributions/{metric}.npy"


def affected_file(method: str, finding: int) -> str:
    """Which test cases a finding spoils, by the finding's position in its record."""
    return f"{ANNEX_FOLDER}/{method}/affected/{finding}.npy"


def to_npy(array: Any) -> bytes:
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    return content.getvalue()


def read_array(content: bytes | None) -> Any:
    return None if content is None else np.load(io.BytesIO(content), allow_pickle=False)


def to_json(record: Record) -> bytes:
    return f"{record.model_dump_json(indent=1)}\n".encode()


def write_file(folder: Path, name: str, content: bytes) -> None:
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def read_record(path: Path, kind: type[Stored]) -> Stored:
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {content.get('format_version')}, "
                f"and this release reads version {FORMAT_VERSION}"
            )
        return kind.model_validate(content)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValidationError, ValueError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error


def read_dossier(path: str | PathLike[str]) -> Dossier:
    """Open the folder that `run` or `check` wrote. It needs no model, plugin or torch."""
    folder = Path(path)
    manifest = read_record(folder / MANIFEST_FILE, Manifest)
    scope = read_record(folder / SCOPE_FILE, Scope)
    has_annex = (folder / ANNEX_FILE).exists()
    return Dossier(
        folder,
        manifest,
        scope,
        read_record(folder / VERDICT_FILE, Judgement),
        read_record(folder / CLAUSES_FILE, Compliance),
        {name: read_record(folder / evidence_file(name), Evidence) for name in scope.methods},
        read_record(folder / ANNEX_FILE, Annex) if has_annex else None,
    )
