"""What verification finds."""

from dataclasses import dataclass, field
from datetime import datetime

from auditkit.evidence.manifest import Manifest
from auditkit.signing.statement import Signature


@dataclass(frozen=True)
class Renewal:
    """An archive timestamp by a trusted authority."""

    time: datetime
    authority: str


@dataclass
class Verification:
    problems: list[str] = field(default_factory=list)
    """Each names a file and its fault."""
    notes: list[str] = field(default_factory=list)
    """What was not checked, or is worth knowing though it is no fault."""
    manifest: Manifest | None = None
    """None unless the PDF is intact and all its signers are trusted."""
    signatures: list[Signature] = field(default_factory=list)
    """In the order of signing. Empty whenever `manifest` is None."""
    renewals: list[Renewal] = field(default_factory=list)
    """The oldest first."""
    renew_by: datetime | None = None
    """When a signature will stop verifying, unless the dossier is renewed before."""

    @property
    def ok(self) -> bool:
        return self.manifest is not None and not self.problems
