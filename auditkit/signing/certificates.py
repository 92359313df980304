"""Reading and describing X.509 certificates."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from asn1crypto import pem
from asn1crypto.x509 import Certificate, Name
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_der_public_key

from auditkit.errors import InputError

CURVES = ("secp256r1", "secp384r1", "secp521r1")


class Untrusted(Exception):
    """The message ends a sentence that starts with a certificate."""


def read_file(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from error


def der_blocks(data: bytes, label: str) -> list[bytes]:
    """The PEM blocks with this label, or else the whole file as DER."""
    if not pem.detect(data):
        return [data]
    return [der for kind, _, der in pem.unarmor(data, multiple=True) if kind == label]


def read_certificates(path: Path) -> list[Certificate]:
    data = read_file(path, "certificate")
    try:
        blocks = der_blocks(data, "CERTIFICATE")
        for block in blocks:
            x509.load_der_x509_certificate(block)  # asn1crypto would find damage only on use
    except (ValueError, x509.InvalidVersion):
        blocks = []
    if not blocks:
        raise InputError(f"{path} holds no certificate: name a PEM or DER certificate, as in K.pem")
    return parse_certificates(blocks, path)


def parse_certificates(blocks: Iterable[bytes], source: object) -> list[Certificate]:
    found = [Certificate.load(block) for block in blocks]
    for certificate in found:
        if fault := unusable_name(certificate.subject) or unusable_name(certificate.issuer):
            raise InputError(f"{source}: {fault}")
    return found


def common_name(name: Name) -> str:
    common = name.native.get("common_name")
    return common if isinstance(common, str) else str(name.human_friendly)


def name_of(certificate: Certificate) -> str:
    return common_name(certificate.subject)


def unusable_name(name: Name) -> str | None:
    """Signatures match names by the rules of RFC 4518, which not every text survives."""
    try:
        _ = name.hashable
    except ValueError:
        return (
            f"the name {common_name(name)!r} mixes writing directions, or has a character that "
            "certificates cannot compare"
        )
    return None


def fingerprint(certificate: Certificate) -> str:
    """The SHA-256 of the certificate, in lower-case hex."""
    return str(certificate.sha256.hex())


def is_self_signed(certificate: Certificate) -> bool:
    return issued(certificate, certificate)


def issued(issuer: Certificate, certificate: Certificate) -> bool:
    """Whether `issuer` signed `certificate`, leaving aside whether it was allowed to."""
    try:
        child = x509.load_der_x509_certificate(certificate.dump())
        child.verify_directly_issued_by(x509.load_der_x509_certificate(issuer.dump()))
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
        return False
    return True


def public_key(certificate: Certificate) -> object:
    """Parsed, because one key has several encodings."""
    return load_der_public_key(certificate.public_key.dump())


def allows(certificate: Certificate, *usages: str) -> bool:
    """Whether its key usage has one of these. A certificate that states none allows all."""
    usage = certificate.key_usage_value
    return usage is None or not usage.native.isdisjoint(usages)


def may_issue(certificate: Certificate) -> bool:
    """RFC 5280, 6.1.4 (k) and (n), which path validation does not ask of the root."""
    return bool(certificate.ca) and allows(certificate, "key_cert_sign")


def out_of_date(certificate: Certificate, moment: datetime) -> str | None:
    if moment > certificate.not_valid_after:
        return f"expired on {certificate.not_valid_after:%Y-%m-%d}"
    if moment < certificate.not_valid_before:
        return f"is not valid before {certificate.not_valid_before:%Y-%m-%d %H:%M} UTC"
    return None


def unfit_to_sign(certificate: Certificate) -> str | None:
    key = certificate.public_key
    strong_rsa = key.algorithm == "rsa" and key.bit_size >= 2048
    if not (strong_rsa or (key.algorithm == "ec" and key.curve[1] in CURVES)):
        return "needs an RSA key of 2048 bits or more, or an ECDSA key on P-256, P-384 or P-521"
    if not allows(certificate, "digital_signature", "non_repudiation"):
        return "was not issued for making signatures"
    return None
