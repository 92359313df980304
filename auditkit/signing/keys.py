"""Loading a signing key."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from asn1crypto import pem
from asn1crypto.keys import PrivateKeyInfo
from asn1crypto.pkcs12 import Pfx
from asn1crypto.x509 import Certificate
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, pkcs12
from pyhanko.sign import Signer, SimpleSigner
from pyhanko_certvalidator.registry import SimpleCertificateStore

from auditkit.errors import InputError
from auditkit.signing import certificates
from auditkit.signing.passwords import PasswordError
from auditkit.signing.statement import now
from auditkit.signing.tokens import TOKEN_SCHEME, token_signer


@dataclass(frozen=True, repr=False)
class Key:
    """A private key and its certificate, ready to sign."""

    signer: Signer

    def __repr__(self) -> str:
        return f"Key({self.name!r})"

    @property
    def certificate(self) -> Certificate:
        return self.signer.signing_cert

    @property
    def name(self) -> str:
        return certificates.name_of(self.certificate)

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the certificate, in lower-case hex."""
        return certificates.fingerprint(self.certificate)


def load_key(path: Path | str, password: str | None = None) -> Key:
    """Load a PKCS#12 or PEM file, or a `pkcs11:` URI. Refuse a key that cannot sign today."""
    if str(path).startswith(TOKEN_SCHEME):
        key = Key(token_signer(str(path), password))
    else:
        key = Key(_file_signer(Path(path), password))
    fault = certificates.out_of_date(key.certificate, now())
    if fault := fault or certificates.unfit_to_sign(key.certificate):
        raise InputError(f"the certificate of the key {path} {fault}")
    return key


def _file_signer(path: Path, password: str | None) -> Signer:
    data = certificates.read_file(path, "key")
    private, chain = (_read_pem if pem.detect(data) else _read_pkcs12)(path, data, password)
    public = private.public_key()
    own = [c for c in chain if serialization.load_der_public_key(c.public_key.dump()) == public]
    if not own:
        raise InputError(f"the key {path} comes with no certificate that matches it")
    der = private.private_bytes(
        Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    store = SimpleCertificateStore.from_certs(chain)  # type: ignore[no-untyped-call]
    return SimpleSigner(own[0], PrivateKeyInfo.load(der), store)


def _read_pkcs12(
    path: Path, data: bytes, password: str | None
) -> tuple[PrivateKeyTypes, Sequence[Certificate]]:
    try:
        Pfx.load(data)["auth_safe"]["content_type"]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a PKCS#12 or PEM key") from error
    # The password in the environment may be meant for another key, and this one may have none.
    for secret in (password.encode(), None) if password else (None,):
        try:
            private, own, others = pkcs12.load_key_and_certificates(data, secret)
        except ValueError:
            continue
        if private is None:
            raise InputError(f"{path} holds no private key")
        blocks = [found.public_bytes(Encoding.DER) for found in (own, *others) if found]
        return private, certificates.parse_certificates(blocks, path)
    raise PasswordError(path, password)


def _read_pem(
    path: Path, data: bytes, password: str | None
) -> tuple[PrivateKeyTypes, Sequence[Certificate]]:
    if b"PRIVATE KEY-----" not in data:
        raise InputError(f"{path} holds no private key: name the key, not its certificate")
    encrypted = b"BEGIN ENCRYPTED PRIVATE KEY" in data or b"Proc-Type: 4,ENCRYPTED" in data
    try:
        secret = password.encode() if encrypted and password else None
        private = serialization.load_pem_private_key(data, secret)
    except (ValueError, TypeError) as error:
        if encrypted:
            raise PasswordError(path, password) from error
        raise InputError(f"the key {path} is damaged") from error
    for source in (path, path.with_suffix(".pem"), path.with_suffix(".crt")):
        if source.is_file() and b"BEGIN CERTIFICATE" in certificates.read_file(source, "key"):
            return private, certificates.read_certificates(source)
    raise InputError(f"the key {path} has no certificate, in it or in {path.with_suffix('.crt')}")
