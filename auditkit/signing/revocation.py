"""Revocation lists that the caller names.

A revoked certificate fails whenever it signed, timestamp or not, because revoking a certificate
is how a company ends its approvals.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asn1crypto.crl import CertificateList
from asn1crypto.x509 import Certificate
from cryptography import x509

from auditkit.errors import InputError
from auditkit.signing.certificates import (
    Untrusted,
    der_blocks,
    is_self_signed,
    issued,
    name_of,
    read_file,
)
from auditkit.signing.statement import now


@dataclass(frozen=True)
class RevocationList:
    path: Path
    crl: x509.CertificateRevocationList
    fields: CertificateList

    def signed_by(self, issuer: Certificate) -> bool:
        key = x509.load_der_x509_certificate(issuer.dump()).public_key()
        return self.fields.issuer == issuer.subject and self.crl.is_signature_valid(key)  # type: ignore[arg-type]

    def covers(self, certificate: Certificate) -> bool:
        """Whether absence from this list means "not revoked". A CA may split its list in parts."""
        if self.fields.delta_crl_indicator_value is not None:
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
            return [
                RevocationList(path, x509.load_der_x509_crl(block), CertificateList.load(block))
                for block in blocks
            ]
    raise InputError(f"{path} holds no revocation list, in PEM or DER")


def check_revocation(
    certificate: Certificate, known: Sequence[Certificate], lists: Sequence[RevocationList]
) -> list[Certificate]:
    """Check a certificate and the CAs above it. Return those that no list covers.

    The walk goes past a certificate that the caller trusts directly: its CA can still revoke it.
    """
    unchecked = []
    links = [certificate]
    known = list({other.sha256: other for other in known}.values())
    for link in links:
        if is_self_signed(link):
            continue
        # Follow every issuer, or a look-alike in the signature could hide a revoked CA.
        issuers = [other for other in known if issued(other, link)]
        links += [issuer for issuer in issuers if issuer not in links]
        own = [found for found in lists if any(map(found.signed_by, issuers))]
        for found in own:
            entry = found.crl.get_revoked_certificate_by_serial_number(link.serial_number)
            if entry is not None:
                who = "" if link is certificate else f"rests on {name_of(link)!r}, which "
                raise Untrusted(f"{who}was revoked on {entry.revocation_date_utc:%Y-%m-%d}")
        covering = [found for found in own if found.covers(link)]
        if not covering:
            unchecked.append(link)
        elif all(map(_stale, covering)):
            raise Untrusted(f"cannot be checked: the list {covering[0].path} is out of date")
    return unchecked


def _stale(found: RevocationList) -> bool:
    return found.crl.next_update_utc is not None and found.crl.next_update_utc < now()
