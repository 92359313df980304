"""RFC 3161 timestamps: asking for one, and reading one back."""

import hashlib
import ssl
from dataclasses import dataclass
from datetime import datetime

import aiohttp
import certifi
from asn1crypto import cms
from asn1crypto.x509 import Certificate
from pyhanko.sign.timestamps import HTTPTimeStamper, TimeStamper
from pyhanko.sign.timestamps.common_utils import dummy_digest
from pyhanko.sign.validation import generic_cms

from auditkit.errors import InputError, first_line
from auditkit.signing.certificates import name_of, out_of_date, unfit_to_sign
from auditkit.signing.statement import now
from auditkit.signing.tasks import finish

DIGEST = "sha256"
TIMEOUT_SECONDS = 20
STRONG_DIGESTS = ("sha256", "sha384", "sha512")


@dataclass(frozen=True)
class Timestamp:
    time: datetime
    certificate: Certificate
    chain: list[Certificate]


class Authority(TimeStamper):
    """Sends only a digest, and refuses an answer that verification would refuse."""

    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise InputError(f"the timestamp URL {url!r} must start with http:// or https://")
        TimeStamper.__init__(self)
        self.url = url

    def sample_token(self) -> cms.ContentInfo:
        """A timestamp of nothing, asked for once."""
        return finish(self.async_dummy_response(DIGEST))

    def sample(self) -> Timestamp:
        return read_token(self.sample_token()["content"], dummy_digest(DIGEST))

    async def async_timestamp(self, message_digest: bytes, md_algorithm: str) -> cms.ContentInfo:
        try:
            async with _session() as session:
                client = HTTPTimeStamper(self.url, timeout=TIMEOUT_SECONDS, session=session)
                token = await client.async_timestamp(message_digest, md_algorithm)
            timestamp = read_token(token["content"], message_digest)
        except Exception as error:  # the network, or any of the ways to misparse an answer
            cause = first_line(error.__cause__ or error)
            raise InputError(f"no usable timestamp from {self.url}: {cause}") from error
        certificate, moment = timestamp.certificate, max(now(), timestamp.time)
        if fault := unfit_for_timestamps(timestamp) or out_of_date(certificate, moment):
            raise InputError(
                f"no usable timestamp from {self.url}: the certificate of "
                f"{name_of(certificate)!r} {fault}"
            )
        return token


def _session() -> aiohttp.ClientSession:
    """pyHanko's own ignores the proxy variables, and the system's CAs that a proxy may need."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=context), trust_env=True)


def unfit_for_timestamps(timestamp: Timestamp) -> str | None:
    certificate = timestamp.certificate
    purposes = certificate.extended_key_usage_value
    if purposes is None or "time_stamping" not in purposes.native:
        return "was not issued for timestamps"
    if len(purposes) > 1 or "extended_key_usage" not in certificate.critical_extensions:
        return "does not have timestamps as its sole and critical purpose (RFC 3161, 2.3)"
    return out_of_date(certificate, timestamp.time) or unfit_to_sign(certificate)


def read_timestamp(signer_info: cms.SignerInfo) -> Timestamp | None:
    """The signature's timestamp, if it has one. Raises ValueError if that is not intact."""
    token = next(generic_cms.extract_tst_data_iter(signer_info, signed=False), None)
    if token is None:
        return None
    return read_token(token, hashlib.sha256(signer_info["signature"].native).digest())


def read_token(token: cms.SignedData, expected_digest: bytes) -> Timestamp:
    content = token["encap_content_info"]["content"]
    signer_info = token["signer_infos"][0]
    algorithm = signer_info["digest_algorithm"]["algorithm"].native
    imprint = content.parsed["message_imprint"]
    for used in (algorithm, imprint["hash_algorithm"]["algorithm"].native):
        if used not in STRONG_DIGESTS:
            raise ValueError(f"the timestamp uses the weak digest {used}")
    found = generic_cms.extract_certs_for_validation(token)
    digest = hashlib.new(algorithm, bytes(content)).digest()
    if not all(
        generic_cms.validate_sig_integrity(signer_info, found.signer_cert, "tst_info", digest)
    ):
        raise ValueError("the timestamp's own signature does not hold")
    if imprint["hashed_message"].native != expected_digest:
        raise ValueError("the timestamp is for another signature")
    return Timestamp(content.parsed["gen_time"].native, found.signer_cert, list(found.other_certs))
