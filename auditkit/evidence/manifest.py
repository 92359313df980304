"""The manifest: what was audited, the verdict, and the digest of every file in the dossier."""

from typing import Literal

from pydantic import AwareDatetime

from auditkit.evidence.base import FORMAT_VERSION, Record

MANIFEST_FILE = "manifest.json"
PDF_FILE = "dossier.pdf"
HTML_FILE = "dossier.html"
EVIDENCE_FOLDER = "evidence"
ANNEX_FOLDER = "annex"

Verdict = Literal["pass", "fail", "inconclusive"]


class ModelIdentity(Record):
    description: str
    digest: str | None
    """Covers the files, preprocessing, classes and threshold. None if it could not be taken."""
    files: dict[str, str] = {}
    """The SHA-256 of each file that the model was loaded from, by name."""
    weights: list[str] = []
    """The names in `files` that hold learned parameters, as opposed to code or settings."""
    facts: dict[str, str] = {}
    """What else identifies it, such as the library version that saved it."""


class DataIdentity(Record):
    source: str
    digest: str
    """The SHA-256 of the file. For a folder, or data in memory, a digest of the contents."""
    cases: int
    people: int | None = None
    class_counts: dict[str, int] = {}


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    verdict: Verdict
    warnings: int = 0
    """How many warnings no waiver answers."""
    system: str
    created: AwareDatetime
    model: ModelIdentity
    data: dict[str, DataIdentity]
    """By split."""
    environment: dict[str, str] = {}
    """Package versions, platform and kernel back end."""
    seconds: dict[str, float] = {}
    """How long each method ran."""
    cached: list[str] = []
    """The methods and shared passes that came from the cache."""
    files: dict[str, str] = {}
    """The SHA-256 of every file in the dossier but the PDF and this one, by POSIX path."""
