"""Adding PAdES signatures to a PDF, each in a revision of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO

from asn1crypto.crl import CertificateList
from asn1crypto.x509 import Certificate
from pyhanko.pdf_utils.generic import TextStringObject
from pyhanko.pdf_utils.incremental_writer import IncrementalPdfFileWriter
from pyhanko.sign import fields as form
from pyhanko.sign.signers import cms_embedder, constants
from pyhanko.sign.signers.pdf_byterange import (
    DocumentTimestamp,
    PreparedByteRangeDigest,
    SignatureObject,
)
from pyhanko.sign.timestamps import TimeStamper
from pyhanko.sign.validation import DocumentSecurityStore

from auditkit.errors import InputError
from auditkit.signing.envelope import envelope_digest
from auditkit.signing.keys import Key
from auditkit.signing.stamp import stamp_style
from auditkit.signing.statement import ROLES, STATEMENT_KEY, Seal, Signature, Statement, now
from auditkit.signing.tasks import finish
from auditkit.signing.timestamps import DIGEST, Authority

SPARE_BYTES = 256
"""Signatures and timestamps vary a little in length."""

ATTEMPTS = 8

_Draft = tuple[PreparedByteRangeDigest, BytesIO]
"""A revision, with a hole for its envelope."""


@dataclass(frozen=True)
class FieldBox:
    """Where a signature shows."""

    page: int
    """From 0."""
    box: tuple[float, float, float, float]
    """Left, bottom, right and top, in points from the page's bottom left corner."""


def sign_as_author(
    pdf: bytes, fields: Mapping[str, FieldBox], key: Key, timestamp_url: str | None = None
) -> bytes:
    """Reserve a field for every role, and sign the author's as "produced, not approved"."""
    if missing := [role for role in ROLES if role not in fields]:
        raise InputError(f"the sign-off page has no box for the {missing[0]}")
    writer = IncrementalPdfFileWriter(BytesIO(pdf))
    writer.register_extension(constants.ESIC_EXTENSION_1)
    for role in ROLES:
        left, bottom, right, top = map(round, fields[role].box)
        spec = form.SigFieldSpec(
            role,
            on_page=fields[role].page,
            box=(left, bottom, right, top),
            readable_field_name=f"Signature of the {role}",
        )
        form.append_signature_field(writer, spec)
    reserved = BytesIO()
    writer.write(reserved)
    return add_signature(reserved.getvalue(), Statement(role="author"), key, timestamp_url)


def add_signature(
    pdf: bytes, statement: Statement, key: Key, timestamp_url: str | None = None
) -> bytes:
    """Sign the role's field. The caller checks the sign-off rules."""
    authority = Authority(timestamp_url) if timestamp_url else None

    def prepare(envelopes: tuple[str, ...], room: int) -> _Draft:
        stated = statement.model_copy(update={"envelopes": envelopes})
        return _prepare(IncrementalPdfFileWriter(BytesIO(pdf)), stated, key, room)

    sample = _envelope(bytes(32), key, authority, dry_run=True)
    return _fill(prepare, lambda digest: _envelope(digest, key, authority), sample)


def add_archive_timestamp(
    pdf: bytes,
    authority: Authority,
    certificates: Sequence[Certificate],
    lists: Sequence[CertificateList],
) -> bytes:
    """Add validation data and a document timestamp in one revision, so that it covers the data."""

    def prepare(envelopes: tuple[str, ...], room: int) -> _Draft:
        writer = IncrementalPdfFileWriter(BytesIO(pdf))
        DocumentSecurityStore.supply_dss_in_writer(writer, None, certs=certificates, crls=lists)
        dictionary = DocumentTimestamp(bytes_reserved=2 * room)
        dictionary[STATEMENT_KEY] = TextStringObject(Seal(envelopes=envelopes).model_dump_json())
        name = f"archive-{len(writer.prev.embedded_timestamp_signatures) + 1}"
        field = form.SigFieldSpec(name, readable_field_name="Archive timestamp")
        steps = cms_embedder.PdfCMSEmbedder(field).write_cms(name, writer)
        next(steps)
        steps.send(cms_embedder.SigObjSetup(dictionary))
        output = BytesIO()
        hole, _ = steps.send(cms_embedder.SigIOSetup(DIGEST, output=output))
        return hole, output

    def stamp(digest: bytes) -> bytes:
        return bytes(finish(authority.async_timestamp(digest, DIGEST)).dump())

    return _fill(prepare, stamp, authority.sample_token().dump(), is_timestamp=True)


def _fill(
    prepare: Callable[[tuple[str, ...], int], _Draft],
    sign: Callable[[bytes], bytes],
    envelope: bytes,
    is_timestamp: bool = False,
) -> bytes:
    """Sign a revision that states the digest of its own envelope, starting from a sample one."""
    envelopes: tuple[str, ...] = ()
    # An authority with several signing units may answer from another one, in another envelope.
    for _ in range(ATTEMPTS):
        envelopes += (envelope_digest(envelope, is_timestamp),)
        room = len(envelope) + SPARE_BYTES
        hole, output = prepare(envelopes, room)
        envelope = sign(hole.document_digest)
        if envelope_digest(envelope, is_timestamp) in envelopes and len(envelope) <= room:
            hole.fill_with_cms(output, envelope)
            return output.getvalue()
    raise InputError("the timestamp authority answers with other certificates every time")


def _envelope(
    digest: bytes, key: Key, authority: TimeStamper | None, dry_run: bool = False
) -> bytes:
    signing = key.signer.async_sign(digest, DIGEST, dry_run, use_pades=True, timestamper=authority)
    return bytes(finish(signing).dump())


def _prepare(writer: IncrementalPdfFileWriter, statement: Statement, key: Key, room: int) -> _Draft:
    """Write the revision, with a hole of `room` bytes for the envelope."""
    signature = Signature(statement, key.certificate, now())
    dictionary = SignatureObject(
        timestamp=signature.time,
        subfilter=form.SigSeedSubFilter.PADES,
        name=key.name,
        reason=": ".join(filter(None, [statement.summary.capitalize(), statement.comment])),
        bytes_reserved=2 * room,
    )
    dictionary[STATEMENT_KEY] = TextStringObject(statement.model_dump_json())
    steps = cms_embedder.PdfCMSEmbedder().write_cms(
        statement.role, writer, existing_fields_only=True
    )
    left, bottom, right, top = map(float, next(steps).get_object()["/Rect"])
    style = stamp_style(signature, abs(right - left), abs(top - bottom))
    appearance = cms_embedder.SigAppearanceSetup(style, signature.time, key.name)
    steps.send(cms_embedder.SigObjSetup(dictionary, appearance_setup=appearance))
    output = BytesIO()
    hole, _ = steps.send(cms_embedder.SigIOSetup(DIGEST, output=output))
    return hole, output
