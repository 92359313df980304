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

from auditkit.errors import first_line, listing
from auditkit.signing.certificates import (
    Untrusted,
    common_name,
    fingerprint,
    name_of,
    out_of_date,
    unfit_to_sign,
)
from auditkit.signing.report import Verification
from auditkit.signing.revocation import RevocationList, check_revocation
from auditkit.signing.signed_pdf import IntactSignature
from auditkit.signing.statement import Signature, now
from auditkit.signing.tasks import finish
from auditkit.signing.timestamps import Timestamp


@dataclass(frozen=True)
class Trust:
    signers: Sequence[Certificate]
    authorities: Sequence[Certificate] = ()
    """Trusted for timestamps alone."""
    revocations: Sequence[RevocationList] = ()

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
            _check_path(signature.certificate, intact.chain, self.signers, moment)
            known = [*self.signers, *intact.chain]
            unchecked = check_revocation(signature.certificate, known, self.revocations)
            # Whoever names revocation lists means every signer to be checked.
            if self.revocations and signature.certificate in unchecked:
                issuer = common_name(signature.certificate.issuer)
                raise Untrusted(
                    f"is covered by none of the revocation lists: name the list and the "
                    f"certificate of {issuer!r}"
                )
            if unchecked:
                names = listing(map(name_of, unchecked))
                report.notes.append(f"{file}: revocation was not checked for {names}")
        except Untrusted as fault:
            report.problems.append(f"{owner} {fault}")
        return signature

    def _check_authority(self, timestamp: Timestamp) -> None:
        purposes = timestamp.certificate.extended_key_usage_value
        if purposes is None or "time_stamping" not in purposes.native:
            raise Untrusted("was not issued for timestamps")
        trusted = [*self.signers, *self.authorities]
        _check_path(timestamp.certificate, timestamp.chain, trusted, now())
        check_revocation(timestamp.certificate, [*trusted, *timestamp.chain], self.revocations)


def _check_path(
    certificate: Certificate,
    chain: Sequence[Certificate],
    trusted: Sequence[Certificate],
    moment: datetime,
) -> None:
    if fingerprint(certificate) not in map(fingerprint, trusted):
        root = _trusted_root(certificate, chain, trusted, moment)
        if fault := out_of_date(root, moment):
            raise Untrusted(f"rests on {name_of(root)!r}, which {fault}")
    if fault := out_of_date(certificate, moment) or unfit_to_sign(certificate):
        raise Untrusted(fault)


def _trusted_root(
    certificate: Certificate,
    chain: Sequence[Certificate],
    trusted: Sequence[Certificate],
    moment: datetime,
) -> Certificate:
    # Path validation lets any root issue certificates. Trusting a person must not go that far.
    roots = [root for root in trusted if root.ca]
    context = ValidationContext(trust_roots=roots, moment=moment, allow_fetching=False)
    validator = CertificateValidator(certificate, chain, validation_context=context)
    try:
        return next(finish(validator.async_validate_path()).iter_certs(include_root=True))
    except (PathError, ValidationError) as error:
        if isinstance(error, PathBuildingError | InvalidCertificateError):
            raise Untrusted(
                "is not trusted: name it or its CA with --trust, once its owner confirms that its "
                f"SHA-256 is {fingerprint(certificate)}"
            ) from error
        fault = out_of_date(certificate, moment) or f"is not trusted: {first_line(error)}"
        raise Untrusted(fault) from error
