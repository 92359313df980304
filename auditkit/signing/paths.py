"""Certification paths (RFC 5280), from a signer or an authority up to a named certificate."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from asn1crypto.x509 import Certificate
from pyhanko_certvalidator import CertificateValidator, ValidationContext
from pyhanko_certvalidator.authority import CertTrustAnchor, TrustQualifiers, derive_quals_from_cert
from pyhanko_certvalidator.errors import (
    InvalidCertificateError,
    PathBuildingError,
    PathError,
    ValidationError,
)

from auditkit.errors import first_line
from auditkit.signing.certificates import (
    Untrusted,
    fingerprint,
    name_of,
    out_of_date,
    unfit_to_sign,
)
from auditkit.signing.tasks import finish


def check_path(
    certificate: Certificate,
    chain: Sequence[Certificate],
    trusted: Sequence[Certificate],
    issuers: Sequence[Certificate],
    moment: datetime,
    option: str = "--trust",
) -> datetime:
    """The certificate must be trusted itself, or rest on one of `issuers`. Return when it ends."""
    path = [certificate]
    if fingerprint(certificate) not in map(fingerprint, trusted):
        path = _path(certificate, chain, issuers, moment, option)
        if fault := out_of_date(path[0], moment):
            raise Untrusted(f"rests on {name_of(path[0])!r}, which {fault}")
    if fault := out_of_date(certificate, moment) or unfit_to_sign(certificate):
        raise Untrusted(fault)
    end: datetime = min(link.not_valid_after for link in path)
    return end


def _path(
    certificate: Certificate,
    chain: Sequence[Certificate],
    issuers: Sequence[Certificate],
    moment: datetime,
    option: str,
) -> list[Certificate]:
    roots = list(map(_anchor, issuers))
    context = ValidationContext(trust_roots=roots, moment=moment, allow_fetching=False)
    validator = CertificateValidator(certificate, chain, validation_context=context)
    try:
        return list(finish(validator.async_validate_path()).iter_certs(include_root=True))
    except (PathError, ValidationError) as error:
        if isinstance(error, PathBuildingError | InvalidCertificateError):
            raise Untrusted(
                f"is not trusted: name it or its CA with {option}, once its owner confirms that "
                f"its SHA-256 is {fingerprint(certificate)}"
            ) from error
        fault = out_of_date(certificate, moment) or f"is not trusted: {first_line(error)}"
        raise Untrusted(fault) from error


def _anchor(root: Certificate) -> CertTrustAnchor:
    """Path validation would otherwise pass over the root's own limits on depth and on names."""
    limits = derive_quals_from_cert(root).standard_parameters
    any_policy = limits and replace(
        limits, user_initial_policy_set=frozenset(["any_policy"]), initial_explicit_policy=False
    )
    depth = root.max_path_length  # pyHanko fails on a limit without that for attribute authorities
    return CertTrustAnchor(root, TrustQualifiers(any_policy, depth, max_aa_path_length=depth))
