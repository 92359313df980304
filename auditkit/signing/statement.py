"""What a signer states, and the rules on who may sign after whom."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal

from asn1crypto.x509 import Certificate

from auditkit.evidence.base import Record
from auditkit.evidence.manifest import Verdict
from auditkit.signing.certificates import fingerprint, is_self_signed, name_of, public_key

ROLES = ("author", "reviewer", "approver")

STATEMENT_KEY = "/Prop_AuditKit"
"""Where the signature dictionary holds the statement. PDF keeps `Prop_` for private entries."""

Decision = Literal["approve", "reject"]


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Seal(Record):
    """What an archive timestamp's dictionary holds in place of a statement."""

    envelopes: tuple[str, ...]
    """The timestamp's envelope must have one of these digests."""


class Statement(Record):
    """Stored as JSON among the bytes that the signature covers."""

    role: str
    decision: Decision | None = None
    """None for the author, who produces and does not approve."""
    comment: str = ""
    valid_until: date | None = None
    """The last day on which an approval holds, in UTC."""
    envelopes: tuple[str, ...] = ()
    """The signature's envelope must have one of these digests."""

    @property
    def summary(self) -> str:
        if self.decision is None:
            return "produced, not approved"
        if self.decision == "reject":
            return "rejected"
        return f"approved until {self.valid_until}" if self.valid_until else "approved, no expiry"

    @property
    def expired(self) -> bool:
        return self.valid_until is not None and self.valid_until < now().date()


@dataclass(frozen=True)
class Signature:
    """One signer's statement on a dossier."""

    statement: Statement
    certificate: Certificate
    time: datetime
    """By the signer's own clock, unless `timestamped`."""
    timestamped: bool = False
    """Whether a trusted timestamp authority vouches for `time`."""

    @property
    def role(self) -> str:
        return self.statement.role

    @property
    def name(self) -> str:
        return name_of(self.certificate)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.certificate)

    @property
    def self_signed(self) -> bool:
        return is_self_signed(self.certificate)


def broken_rule(earlier: Sequence[Signature], new: Signature, verdict: Verdict) -> str | None:
    """Say why `new` may not follow `earlier`. Signing and verification both ask."""
    statement = new.statement
    for signature in earlier:
        if signature.statement.decision == "reject":
            return f"the {signature.role} rejected this dossier, and nothing follows a rejection"
    if len(earlier) >= len(ROLES):
        return "the approver has signed, and nothing follows the approver"
    if new.role != (due := ROLES[len(earlier)]):
        return f"the {due} signs next, not the {new.role}"
    for signature in earlier:
        if public_key(signature.certificate) == public_key(new.certificate):
            return f"the {new.role}'s key is also the {signature.role}'s: each role needs its own"
    if (statement.decision is None) != (new.role == "author"):
        return "the reviewer and the approver each give a decision, and the author gives none"
    if statement.valid_until and statement.decision != "approve":
        return "only an approval can have an expiry date"
    if (
        statement.decision == "approve"
        and verdict != "pass"
        and not any(map(str.isalnum, statement.comment))
    ):
        return f"the verdict is {verdict!r}, so an approval needs a comment that gives the reason"
    return None
