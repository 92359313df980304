"""Whether a PDF revision adds one signature and nothing else.

pyHanko's general analysis lets a later signer lay a new field over any page, and walks every path
through the document, which takes minutes on a tagged one. This reads only what a revision wrote.
"""

from collections.abc import Set
from io import BytesIO

from pyhanko.pdf_utils.generic import DictionaryObject, PdfObject, StreamObject
from pyhanko.sign.validation import EmbeddedPdfSignature


def only_signs(signature: EmbeddedPdfSignature) -> bool:
    reader, revision = signature.reader, signature.signed_revision
    old, new = map(reader.get_historical_resolver, (revision - 1, revision))
    if reader.xrefs.hybrid_xrefs_present or new.refs_freed_in_revision():
        return False
    if not _same(old.trailer_view, new.trailer_view, but={"/Size", "/Prev", "/ID"}):
        return False
    old_size, new_size = old.trailer_view["/Size"], new.trailer_view["/Size"]
    # Signing updates the modification date in these two. No page shows them.
    metadata = {
        old.trailer_view.get_value_as_reference("/Info", optional=True),
        old.root.get_value_as_reference("/Metadata", optional=True),
    }
    field = signature.sig_field.container_ref
    for reference in new.explicit_refs_in_revision():
        if reference in metadata or old_size <= reference.idnum < new_size:
            continue
        before = old.get_object(reference)
        is_empty_field = reference == field and "/V" not in before
        if not _same(before, new.get_object(reference), {"/V", "/AP"} if is_empty_field else set()):
            return False
    return bool(old_size <= new_size)


def _same(before: PdfObject, after: PdfObject, but: Set[str]) -> bool:
    return _entries(before, but) == _entries(after, but)


def _entries(value: PdfObject, but: Set[str]) -> bytes | dict[str, bytes]:
    if isinstance(value, DictionaryObject) and not isinstance(value, StreamObject):
        return {key: _written(value.raw_get(key)) for key in value if key not in but}
    return _written(value)


def _written(value: PdfObject) -> bytes:
    output = BytesIO()
    value.write_to_stream(output)
    return output.getvalue()
