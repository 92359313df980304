"""Verification steps 1 to 3: all that the PDF proves about itself, before anyone is trusted."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC
from io import BytesIO
from itertools import pairwise

from asn1crypto import parser
from asn1crypto.x509 import Certificate
from pyhanko.pdf_utils.reader import PdfFileReader
from pyhanko.sign.validation import EmbeddedPdfSignature, SignatureCoverageLevel
from pyhanko.sign.validation.generic_cms import validate_sig_integrity

from auditkit.errors import first_line
from auditkit.evidence.base import FORMAT_VERSION
from auditkit.evidence.manifest import MANIFEST_FILE, Manifest
from auditkit.signing.envelope import envelope_digest
from auditkit.signing.revisions import only_signs
from auditkit.signing.statement import ROLES, STATEMENT_KEY, Signature, Statement
from auditkit.signing.timestamps import STRONG_DIGESTS, Timestamp, read_timestamp


class NotIntact(Exception):
    """The PDF is not as its signers left it."""


@dataclass(frozen=True)
class IntactSignature:
    signature: Signature
    chain: list[Certificate]
    """Carried by the signature: these may link it to a trusted certificate, but are never one."""
    timestamp: Timestamp | None


@dataclass(frozen=True)
class SignedPdf:
    manifest: Manifest
    manifest_bytes: bytes
    signatures: list[IntactSignature]


def read_signed_pdf(pdf: bytes) -> SignedPdf:
    # Step 1: the PDF can be read, and embeds a manifest in a format that this version knows.
    with _damage_to("the file"):
        reader = PdfFileReader(BytesIO(pdf))
    with _damage_to("the embedded manifest"):
        manifest_bytes = _embedded_manifest(reader)
        manifest = _parse_manifest(manifest_bytes)

    # Step 2: every signature matches the bytes that it covers, and its own envelope.
    with _damage_to("a signature"):
        embedded = reader.embedded_signatures
    if not embedded:
        raise NotIntact("not signed")
    signatures = []
    for signature in embedded:
        if signature.field_name not in ROLES:
            raise NotIntact(f"holds a signature in the unknown field {signature.field_name!r}")
        with _damage_to(f"the {signature.field_name}'s signature"):
            signatures.append(_check_signature(pdf, signature))

    # Step 3: whatever follows a signature is the next signature, and nothing else.
    with _damage_to("a later revision"):
        for earlier, later in pairwise(embedded):
            if later.signed_revision != earlier.signed_revision + 1 or not only_signs(later):
                raise NotIntact(
                    f"changed between the {earlier.field_name}'s signature "
                    f"and the {later.field_name}'s"
                )
        if embedded[-1].evaluate_signature_coverage() != SignatureCoverageLevel.ENTIRE_FILE:
            raise NotIntact(f"changed or added to after the {embedded[-1].field_name} signed")
    return SignedPdf(manifest, manifest_bytes, signatures)


@contextmanager
def _damage_to(part: str) -> Iterator[None]:
    try:
        yield
    except NotIntact:
        raise
    except Exception as error:  # on damaged input, the PDF and ASN.1 parsers raise every kind
        raise NotIntact(f"{part} is damaged ({first_line(error)})") from error


def _embedded_manifest(reader: PdfFileReader) -> bytes:
    try:
        names = reader.root["/Names"]["/EmbeddedFiles"]["/Names"]
    except KeyError:
        names = []
    attachments = [names[position] for position in range(1, len(names), 2)]
    found = [attachment for attachment in attachments if attachment["/UF"] == MANIFEST_FILE]
    if len(found) != 1:
        raise NotIntact(f"not a dossier: it must embed one {MANIFEST_FILE}, and has {len(found)}")
    return bytes(found[0]["/EF"]["/F"].data)


def _parse_manifest(data: bytes) -> Manifest:
    version = json.loads(data)["format_version"]
    if version > FORMAT_VERSION:
        raise NotIntact(
            f"written in format {version}, and this auditkit reads up to format {FORMAT_VERSION}: "
            "upgrade auditkit to verify it"
        )
    return Manifest.model_validate_json(data)


def _check_signature(pdf: bytes, embedded: EmbeddedPdfSignature) -> IntactSignature:
    role, certificate = embedded.field_name, embedded.signer_cert
    if embedded.md_algorithm not in STRONG_DIGESTS:
        raise NotIntact(f"the {role}'s signature uses the weak digest {embedded.md_algorithm}")
    if embedded.evaluate_signature_coverage() < SignatureCoverageLevel.ENTIRE_REVISION:
        raise NotIntact(f"the {role}'s signature does not cover its whole revision")
    digest = embedded.compute_digest()
    intact, valid = validate_sig_integrity(embedded.signer_info, certificate, "data", digest)
    if not valid:
        raise NotIntact(f"the {role}'s signature does not match its certificate")
    if not intact:
        raise NotIntact(f"changed after the {role} signed")
    if STATEMENT_KEY not in embedded.sig_object:
        raise NotIntact(
            f"the {role}'s signature was not made with auditkit, and states no decision"
        )
    statement = Statement.model_validate_json(str(embedded.sig_object[STATEMENT_KEY]))
    if statement.role != role:
        raise NotIntact(f"the {role}'s field holds a signature for another role")

    # No signature covers the hole that holds it, so allow just one spelling of that hole.
    _, start, end, _ = embedded.byte_range
    envelope = embedded.pkcs7_content[: parser.peek(embedded.pkcs7_content)]
    spelling = b"<%s>" % envelope.hex().upper().encode().ljust(end - start - 2, b"0")
    if pdf[start:end] != spelling or envelope_digest(envelope) not in statement.envelopes:
        raise NotIntact(f"the {role}'s signature was changed after signing")

    time = embedded.self_reported_timestamp
    if time is None:
        raise NotIntact(f"the {role}'s signature has no date")
    signature = Signature(statement, certificate, time.astimezone(UTC))
    timestamp = read_timestamp(embedded.signer_info)
    return IntactSignature(signature, embedded.other_embedded_certs, timestamp)
