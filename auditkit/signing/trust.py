"""Verification step 4: whether a certificate that the caller named vouches for a signer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from asn1crypto.x509 import Certificate
from pyhanko_certvalidator import CertificateValidator, ValidationContext
from pyhanko_certvalidator.errors import (
    InvalidCertificateError,
    PathBuildingError,
    PathError,
    ValidationError,
)

from auditkit.errors import first_line
from auditkit.signing.certificates import fingerprint, name_of, out_of_date, unfit_to_sign
from auditkit.signing.report import Verification
from auditkit.signing.signed_pdf import IntactSignature
from auditkit.signing.statement import Signature, now
from auditkit.signing.tasks import finish
from auditkit.signing.timestamps import Timestamp


class Untrusted(Exception):
    """The message ends a sentence that starts with a certificate."""


@dataclass(frozen=True)
class Trust:
    signers: Sequence[Certificate]
    authorities: Sequence[Certificate] = ()
    """Trusted for timestamps alone."""

    def check(self, intact: IntactSignature, file: str, report: Verification) -> Signature:
        """Return the signature, dated by its timestamp if that is trusted."""
        signature = intact.signature
        if timestamp := intact.timestamp:
            try:
                self._check_authority(timestamp)
                signature = replace(signature, time=timestamp.time, timestamped=True)
            except Untrusted as fault:
                report.notes.append(
                    f"{file}: the {signature.role}'s timestamp does not count, because the "
                    f"certificate of {name_of(timestamp.certificate)!r} {fault}"
                )
        owner = f"{file}: the {signature.role}'s certificate ({signature.name!r})"
        # A signer's own clock proves nothing: a stolen, expired key could claim any date.
        moment = signature.time if signature.timestamped else now()
        try:
            _path(signature.certificate, intact.chain, self.signers, moment)
        except Untrusted as fault:
            report.problems.append(f"{owner} {fault}")
        return signature

    def _check_authority(self, timestamp: Timestamp) -> None:
        purposes = timestamp.certificate.extended_key_usage_value
        if purposes is None or "time_stamping" not in purposes.native:
            raise Untrusted("was not issued for timestamps")
        _path(timestamp.certificate, timestamp.chain, [*self.signers, *self.authorities], now())


def _path(
    certificate: Certificate,
    chain: Sequence[Certificate],
    trusted: Sequence[Certificate],
    moment: datetime,
) -> list[Certificate]:
    """The certificates from a trusted one down to this one."""
    if fingerprint(certificate) in map(fingerprint, trusted):
        path = [certificate]
    else:
        path = _path_from_ca(certificate, chain, trusted, moment)
    if fault := out_of_date(certificate, moment) or unfit_to_sign(certificate):
        raise Untrusted(fault)
    if fault := out_of_date(path[0], moment):
        raise Untrusted(f"rests on {name_of(path[0])!r}, which {fault}")
    return path


def _path_from_ca(
    certificate: Certificate,
    chain: Sequence[Certificate],
    trusted: Sequence[Certificate],
    moment: datetime,
) -> list[Certificate]:
    # Path validation lets any root issue certificates. Trusting a person must not go that far.
    roots = [root for root in trusted if root.ca]
    context = ValidationContext(trust_roots=roots, moment=moment, allow_fetching=False)
    validator = CertificateValidator(certificate, chain, validation_context=context)
    try:
        return list(finish(validator.async_validate_path()).iter_certs(include_root=True))
    except (PathError, ValidationError) as error:
        if isinstance(error, PathBuildingError | InvalidCertificateError):
            raise Untrusted(f"is not trusted; its SHA-256 is {fingerprint(certificate)}") from error
        fault = out_of_date(certificate, moment) or f"is not trusted: {first_line(error)}"
        raise Untrusted(fault) from error
