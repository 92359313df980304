"""Verification steps 1 to 3: all that the PDF proves about itself, before anyone is trusted."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC
from io import BytesIO
from itertools import pairwise

from asn1crypto import parser
from asn1crypto.x509 import Certificate
from cryptography.x509 import load_der_x509_certificate
from pyhanko.pdf_utils.generic import DictionaryObject
from pyhanko.pdf_utils.reader import PdfFileReader
from pyhanko.sign.validation import EmbeddedPdfSignature, SignatureCoverageLevel
from pyhanko.sign.validation.generic_cms import validate_sig_integrity

from auditkit.errors import first_line
from auditkit.evidence.base import FORMAT_VERSION
from auditkit.evidence.manifest import MANIFEST_FILE, Manifest
from auditkit.signing.certificates import parse_certificates
from auditkit.signing.envelope import envelope_digest
from auditkit.signing.revisions import declares_its_objects, only_renews, only_signs
from auditkit.signing.revocation import RevocationList
from auditkit.signing.statement import ROLES, STATEMENT_KEY, Seal, Signature, Statement
from auditkit.signing.timestamps import STRONG_DIGESTS, Timestamp, read_timestamp, read_token


class NotIntact(Exception):
    """The PDF is not as its signers left it."""


@dataclass(frozen=True)
class IntactSignature:
    signature: Signature
    chain: list[Certificate]
    """Carried by the signature: these may link it to a trusted certificate, but are never one."""
    timestamp: Timestamp | None


@dataclass(frozen=True)
class ArchiveTimestamp:
    """A timestamp of the whole PDF up to here, and the validation data that it covers."""

    timestamp: Timestamp
    certificates: list[Certificate]
    lists: list[RevocationList]


@dataclass(frozen=True)
class SignedPdf:
    manifest: Manifest
    manifest_bytes: bytes
    entries: list[IntactSignature | ArchiveTimestamp]
    """In the order in which they were added."""
    ends_unsigned: bool
    """Whether validation data follows the last of them."""

    @property
    def signatures(self) -> list[IntactSignature]:
        return [entry for entry in self.entries if isinstance(entry, IntactSignature)]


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
    entries: list[IntactSignature | ArchiveTimestamp] = []
    for signature in embedded:
        is_archive = _is_archive(signature) and bool(entries)
        if signature.field_name not in ROLES and not is_archive:
            raise NotIntact(f"holds a signature in the unknown field {signature.field_name!r}")
        with _damage_to(_title(signature)):
            entries.append((_check_archive if is_archive else _check_signature)(pdf, signature))

    # Step 3: whatever follows a signature is the next signature or a renewal, and nothing else.
    with _damage_to("a later revision"):
        for earlier, later in pairwise(embedded):
            if not _only_renewals_between(pdf, earlier, later):
                second = _title(later).removesuffix(" signature")
                raise NotIntact(f"changed between {_title(earlier)} and {second}")
        last = embedded[-1]
        ends_unsigned = last.evaluate_signature_coverage() != SignatureCoverageLevel.ENTIRE_FILE
        if ends_unsigned and not _only_renewals_between(pdf, last, None):
            event = _title(last) if _is_archive(last) else f"the {last.field_name} signed"
            raise NotIntact(f"changed or added to after {event}")
    return SignedPdf(manifest, manifest_bytes, entries, ends_unsigned)


def _is_archive(embedded: EmbeddedPdfSignature) -> bool:
    return embedded.field_name not in ROLES and embedded.sig_object_type == "/DocTimeStamp"


def _title(embedded: EmbeddedPdfSignature) -> str:
    if _is_archive(embedded):
        return f"the archive timestamp {embedded.field_name!r}"
    return f"the {embedded.field_name}'s signature"


def _end(embedded: EmbeddedPdfSignature) -> int:
    _, _, start, length = embedded.byte_range
    return int(start + length)


def _only_renewals_between(
    pdf: bytes, earlier: EmbeddedPdfSignature, later: EmbeddedPdfSignature | None
) -> bool:
    """Up to and including the later one's revision, or else up to the end of the file."""
    reader = earlier.reader
    last = later.signed_revision if later else reader.xrefs.total_revisions - 1
    revisions = range(earlier.signed_revision + 1, last + 1)
    written = pdf[_end(earlier) : _end(later) if later else None]
    if not revisions:
        return False
    if later is None:
        ending = rb"startxref\s+%d\s+%%%%EOF\r?\n?\Z" % reader.xrefs.get_startxref_for_revision(
            last
        )
        if not re.search(ending, written) or written.count(b"startxref") != len(revisions):
            return False
    if not all(only_renews(reader, revision, None) for revision in revisions[:-1]):
        return False
    if later and not _is_archive(later):
        return only_signs(later) and (
            len(revisions) == 1 or declares_its_objects(reader, revisions, written)
        )
    return only_renews(reader, last, later) and declares_its_objects(reader, revisions, written)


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

    _check_hole(pdf, embedded, statement.envelopes)
    time = embedded.self_reported_timestamp
    if time is None:
        raise NotIntact(f"the {role}'s signature has no date")
    signature = Signature(statement, certificate, time.astimezone(UTC))
    timestamp = read_timestamp(embedded.signer_info)
    return IntactSignature(signature, embedded.other_embedded_certs, timestamp)


def _check_archive(pdf: bytes, embedded: EmbeddedPdfSignature) -> ArchiveTimestamp:
    if embedded.evaluate_signature_coverage() < SignatureCoverageLevel.ENTIRE_REVISION:
        raise NotIntact(f"{_title(embedded)} does not cover its whole revision")
    timestamp = read_token(embedded.signed_data, embedded.compute_digest())
    seal = embedded.sig_object.get(STATEMENT_KEY)  # another program's timestamp has none
    _check_hole(pdf, embedded, seal and Seal.model_validate_json(str(seal)).envelopes)
    root = embedded.reader.get_historical_resolver(embedded.signed_revision).root
    certificates, lists = _stored(root, "/Certs"), _stored(root, "/CRLs")
    for certificate in certificates:
        load_der_x509_certificate(certificate)  # asn1crypto would find damage only on use
    return ArchiveTimestamp(
        timestamp,
        parse_certificates(certificates, "its validation data"),
        [RevocationList.parse(der, "in the PDF") for der in lists],
    )


def _stored(root: DictionaryObject, kind: str) -> list[bytes]:
    try:
        return [bytes(part.get_object().data) for part in root["/DSS"][kind]]
    except KeyError:
        return []


def _check_hole(
    pdf: bytes, embedded: EmbeddedPdfSignature, envelopes: Sequence[str] | None
) -> None:
    """No signature covers the hole that holds it, so allow just one spelling of that hole."""
    _, start, end, _ = embedded.byte_range
    envelope = embedded.pkcs7_content[: parser.peek(embedded.pkcs7_content)]
    spelling = b"<%s>" % envelope.hex().upper().encode().ljust(end - start - 2, b"0")
    if envelopes is None:
        is_intact = pdf[start:end].upper() == spelling
    else:
        digest = envelope_digest(envelope, _is_archive(embedded))
        is_intact = pdf[start:end] == spelling and digest in envelopes
    if not is_intact:
        raise NotIntact(f"{_title(embedded)} was changed after signing")
