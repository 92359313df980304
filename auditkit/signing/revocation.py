"""Revocation lists that the caller names, or that a renewal has stored in the PDF.

A signer's revoked certificate fails whenever it signed, timestamp or not, because revoking a
certificate is how a company ends its approvals.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from asn1crypto.crl import CertificateList
from asn1crypto.x509 import Certificate
from cryptography import x509

from auditkit.errors import InputError
from auditkit.signing.certificates import (
    Untrusted,
    allows,
    der_blocks,
    is_self_signed,
    issued,
    name_of,
    read_file,
)
from auditkit.signing.statement import now

_UNDERSTOOD = {"issuing_distribution_point", "authority_key_identifier", "crl_number"}


@dataclass(frozen=True)
class RevocationList:
    source: str
    crl: x509.CertificateRevocationList
    fields: CertificateList

    @classmethod
    def parse(cls, der: bytes, source: str) -> "RevocationList":
        return cls(source, x509.load_der_x509_crl(der), CertificateList.load(der))

    def ended_before(self, moment: datetime) -> bool:
        return self.crl.next_update_utc is not None and self.crl.next_update_utc < moment

    def signed_by(self, issuer: Certificate) -> bool:
        key = x509.load_der_x509_certificate(issuer.dump()).public_key()
        return self.fields.issuer == issuer.subject and self.crl.is_signature_valid(key)  # type: ignore[arg-type]

    def covers(self, certificate: Certificate) -> bool:
        """Whether absence from this list means "not revoked". A CA may split its list in parts."""
        is_delta = self.fields.delta_crl_indicator_value is not None
        if is_delta or self.fields.critical_extensions - _UNDERSTOOD:
            return False
        if self.fields.issuing_distribution_point_value is None:
            return True
        scope = self.fields.issuing_distribution_point_value.native
        other_kind = "only_contains_user_certs" if certificate.ca else "only_contains_ca_certs"
        if (
            scope[other_kind]
            or scope["only_contains_attribute_certs"]
            or scope["only_some_reasons"]
        ):
            return False
        part = scope["distribution_point"]
        points = certificate.crl_distribution_points
        return not part or any(
            name in part for point in points for name in point["distribution_point"].native
        )


def read_revocation_lists(path: Path) -> list[RevocationList]:
    data = read_file(path, "revocation list")
    with suppress(ValueError, x509.InvalidVersion):
        if blocks := der_blocks(data, "X509 CRL"):
            return [RevocationList.parse(block, str(path)) for block in blocks]
    raise InputError(f"{path} holds no revocation list, in PEM or DER")


def check_revocation(
    certificate: Certificate,
    known: Sequence[Certificate],
    named: Sequence[RevocationList],
    stored: Sequence[RevocationList],
    signed: datetime,
    before: datetime | None = None,
) -> list[tuple[Certificate, datetime | None]]:
    """Check a certificate that signed at `signed`, and the CAs above it.

    Return those that no named list covers, each with the date of the last stored list that does.
    With `before`, later revocations do not count.
    The walk goes past a certificate that the caller trusts directly: its CA can still revoke it.
    """
    unchecked = []
    links = [certificate]
    known = list({other.sha256: other for other in known}.values())
    for link in links:
        if is_self_signed(link):
            continue
        who = "" if link is certificate else f"rests on {name_of(link)!r}, which "
        # Follow every issuer, or a look-alike in the signature could hide a revoked CA.
        issuers = [other for other in known if issued(other, link)]
        links += [issuer for issuer in issuers if issuer not in links]
        own, kept = (
            [found for found in lists if any(map(found.signed_by, issuers))]
            for lists in (named, stored)
        )
        if not all(allows(issuer, "crl_sign") for issuer in issuers):  # RFC 5280, 6.3.3 (f)
            if own:
                raise Untrusted(
                    f"{who}cannot be checked: the certificate of {name_of(issuers[0])!r} does not "
                    f"allow it to sign the list {own[0].source}"
                )
            kept = []
        for found in (*own, *kept):
            entry = found.crl.get_revoked_certificate_by_serial_number(link.serial_number)
            if entry is not None and (before is None or _invalid_from(entry) <= before):
                raise Untrusted(f"{who}was revoked on {entry.revocation_date_utc:%Y-%m-%d}")
        covering = [found for found in own if found.covers(link)]
        if not all(found.ended_before(now()) for found in covering):
            continue
        in_time = [found for found in kept if found.covers(link) and not found.ended_before(signed)]
        # A CA need publish no more about a certificate that has ended.
        if covering and not (in_time and link.not_valid_after < now()):
            raise Untrusted(f"cannot be checked: the list {covering[0].source} is out of date")
        unchecked.append((link, max((one.crl.last_update_utc for one in in_time), default=None)))
    return unchecked


def _invalid_from(entry: x509.RevokedCertificate) -> datetime:
    """A key may have been stolen some time before its CA heard of it."""
    values = [extension.value for extension in entry.extensions]
    dates = [
        value.invalidity_date_utc for value in values if isinstance(value, x509.InvalidityDate)
    ]
    return min([entry.revocation_date_utc, *dates])
