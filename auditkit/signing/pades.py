"""Adding PAdES signatures to a PDF, each in a revision of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO

from pyhanko.pdf_utils.generic import TextStringObject
from pyhanko.pdf_utils.incremental_writer import IncrementalPdfFileWriter
from pyhanko.sign import fields as form
from pyhanko.sign.signers import cms_embedder, constants
from pyhanko.sign.signers.pdf_byterange import PreparedByteRangeDigest, SignatureObject
from pyhanko.sign.timestamps import TimeStamper

from auditkit.errors import InputError
from auditkit.signing.envelope import envelope_digest
from auditkit.signing.keys import Key
from auditkit.signing.stamp import stamp_style
from auditkit.signing.statement import ROLES, STATEMENT_KEY, Signature, Statement, now
from auditkit.signing.tasks import finish
from auditkit.signing.timestamps import Authority

DIGEST = "sha256"
SPARE_BYTES = 256
"""Signatures and timestamps vary a little in length."""

ATTEMPTS = 8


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
    envelope = _envelope(bytes(32), key, authority, dry_run=True)
    # An authority with several signing units may answer from another one, in another envelope.
    for _ in range(ATTEMPTS):
        envelopes = (*statement.envelopes, envelope_digest(envelope))
        statement = statement.model_copy(update={"envelopes": envelopes})
        room = len(envelope) + SPARE_BYTES
        hole, output = _prepare(IncrementalPdfFileWriter(BytesIO(pdf)), statement, key, room)
        envelope = _envelope(hole.document_digest, key, authority)
        if envelope_digest(envelope) in envelopes and len(envelope) <= room:
            hole.fill_with_cms(output, envelope)
            return output.getvalue()
    raise InputError("the timestamp authority answers with other certificates every time")


def _envelope(
    digest: bytes, key: Key, authority: TimeStamper | None, dry_run: bool = False
) -> bytes:
    signing = key.signer.async_sign(digest, DIGEST, dry_run, use_pades=True, timestamper=authority)
    return bytes(finish(signing).dump())


def _prepare(
    writer: IncrementalPdfFileWriter, statement: Statement, key: Key, room: int
) -> tuple[PreparedByteRangeDigest, BytesIO]:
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
