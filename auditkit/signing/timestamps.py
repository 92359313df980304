"""RFC 3161 timestamps: asking for one, and reading one back."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

from asn1crypto import cms
from asn1crypto.x509 import Certificate
from pyhanko.sign.timestamps import HTTPTimeStamper
from pyhanko.sign.validation import generic_cms

from auditkit.errors import InputError, first_line

TIMEOUT_SECONDS = 20
STRONG_DIGESTS = ("sha256", "sha384", "sha512")


@dataclass(frozen=True)
class Timestamp:
    time: datetime
    certificate: Certificate
    chain: list[Certificate]


class Authority(HTTPTimeStamper):
    """Sends only a digest, and refuses an answer that verification would refuse."""

    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise InputError(f"the timestamp URL {url!r} must start with http:// or https://")
        super().__init__(url, timeout=TIMEOUT_SECONDS)

    async def async_timestamp(self, message_digest: bytes, md_algorithm: str) -> cms.ContentInfo:
        try:
            token = await super().async_timestamp(message_digest, md_algorithm)
            read_token(token["content"], message_digest)
        except Exception as error:  # the network, or any of the ways to misparse an answer
            cause = first_line(error.__cause__ or error)
            raise InputError(f"no usable timestamp from {self.url}: {cause}") from error
        return token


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
    if algorithm not in STRONG_DIGESTS:
        raise ValueError(f"the timestamp uses the weak digest {algorithm}")
    found = generic_cms.extract_certs_for_validation(token)
    digest = hashlib.new(algorithm, bytes(content)).digest()
    if not all(
        generic_cms.validate_sig_integrity(signer_info, found.signer_cert, "tst_info", digest)
    ):
        raise ValueError("the timestamp's own signature does not hold")
    if content.parsed["message_imprint"]["hashed_message"].native != expected_digest:
        raise ValueError("the timestamp is for another signature")
    return Timestamp(content.parsed["gen_time"].native, found.signer_cert, list(found.other_certs))
