"""Making self-signed keys, and the personal key that signs when no other is named."""

import getpass
import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from asn1crypto import pem
from asn1crypto.x509 import Name
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from platformdirs import user_config_path

from auditkit.errors import InputError
from auditkit.signing.certificates import unusable_name
from auditkit.signing.keys import Key, load_key
from auditkit.signing.passwords import PASSWORD_VARIABLE
from auditkit.signing.statement import now

LIFETIME = timedelta(days=7305)
"""Twenty years: without a timestamp, a dossier verifies only while its certificate lasts."""

CLOCK_SKEW = timedelta(hours=1)
LONGEST_NAME = 64  # X.509's bound on a common name, which cryptography counts in bytes
PBKDF2_ROUNDS = 600_000


@dataclass(frozen=True)
class PersonalKey:
    key: Key
    path: Path
    certificate: Path
    created: bool
    """Whether this call made the key."""


def generate_key(name: str, path: Path, password: str | None = None) -> Path:
    """Write a P-256 key as PKCS#12 and its certificate as PEM. Return the certificate's path."""
    name, path = name.strip(), Path(path)
    if not name.isprintable() or not 0 < len(name.encode()) <= LONGEST_NAME:
        raise InputError(f"a key's name must be one line of 1 to {LONGEST_NAME} bytes in UTF-8")
    if fault := unusable_name(Name.build({"common_name": name})):
        raise InputError(fault)
    if path.suffix.lower() == ".pem" or path.is_dir():
        raise InputError(f"{path} cannot hold the key: choose a file name that ends in .p12")
    private = ec.generate_private_key(ec.SECP256R1())
    certificate = _self_signed(name, private)
    bundle = pkcs12.serialize_key_and_certificates(
        name.encode(), private, certificate, None, _encryption(password)
    )
    certificate_path = path.with_suffix(".pem")
    _create(path, bundle, 0o600)
    try:
        _create(certificate_path, certificate.public_bytes(serialization.Encoding.PEM), 0o644)
    except InputError:
        path.unlink()
        raise
    return certificate_path


def personal_key(password: str | None = None) -> PersonalKey:
    """Load this user's own key, making it on first use."""
    password = password or os.environ.get(PASSWORD_VARIABLE)
    home = Path(os.environ.get("AUDITKIT_HOME") or user_config_path("auditkit")).expanduser()
    path = home / "key" / "personal.p12"
    try:
        created = not path.exists() and _publish_key(path, password)
    except OSError as error:
        raise InputError(
            f"cannot make a personal key in {path.parent}: {error.strerror}; "
            "name a key, or set AUDITKIT_HOME"
        ) from error
    key = load_key(path, password)
    certificate = path.with_suffix(".pem")
    if not certificate.exists():
        _create(certificate, pem.armor("CERTIFICATE", key.certificate.dump()), 0o644)
    return PersonalKey(key, path, certificate, created)


def _publish_key(path: Path, password: str | None) -> bool:
    """Renaming a folder publishes both files at once, and fails if another run got there first."""
    home = path.parent.parent
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home) as scratch:
        draft = Path(scratch, "key")
        draft.mkdir(mode=0o700)
        generate_key(_personal_name(), draft / path.name, password)
        try:
            draft.rename(path.parent)
        except OSError:
            if path.exists():
                return False
            raise
    return True


def _personal_name() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # containers often run under a user id that has no name
        return "Personal key"
    return f"{user[:40]} (personal key)" if user.isascii() else "Personal key"


def _self_signed(name: str, private: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signing_only = x509.KeyUsage(
        digital_signature=True,
        content_commitment=True,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(subject, subject, private.public_key(), x509.random_serial_number())
        .not_valid_before(now() - CLOCK_SKEW)
        .not_valid_after(now() + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(signing_only, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(private.public_key()), False)
        .sign(private, hashes.SHA256())
    )


def _encryption(password: str | None) -> serialization.KeySerializationEncryption:
    if not password:
        return serialization.NoEncryption()
    return (
        serialization.PrivateFormat.PKCS12.encryption_builder()
        .kdf_rounds(PBKDF2_ROUNDS)
        .key_cert_algorithm(pkcs12.PBES.PBESv2SHA256AndAES256CBC)
        .build(password.encode())
    )


def _create(path: Path, data: bytes, mode: int) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
    except OSError as error:
        if os.path.lexists(path) and isinstance(error, FileExistsError):
            raise InputError(f"{path} already exists, and keys are never overwritten") from error
        raise InputError(f"cannot write {path}: {error.strerror}") from error
