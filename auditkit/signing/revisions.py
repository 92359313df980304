"""Whether a PDF revision adds one signature, or renews the signatures, and does nothing else.

pyHanko's general analysis lets a later signer lay a new field over any page, and walks every path
through the document, which takes minutes on a tagged one. This reads only what a revision wrote.
"""

import re
from collections.abc import Set
from io import BytesIO

from pyhanko.pdf_utils.generic import (
    ArrayObject,
    DictionaryObject,
    IndirectObject,
    PdfObject,
    Reference,
    StreamObject,
)
from pyhanko.pdf_utils.metadata import model as xmp
from pyhanko.pdf_utils.metadata.xmp_xml import parse_xmp
from pyhanko.pdf_utils.reader import HistoricalResolver, PdfFileReader
from pyhanko.sign.validation import EmbeddedPdfSignature

from auditkit.signing.statement import STATEMENT_KEY

_FIELD_KEYS = {"/Type", "/Subtype", "/FT", "/T", "/TU", "/F", "/P", "/Rect", "/V"}
_TIMESTAMP_KEYS = {"/Type", "/Filter", "/SubFilter", "/ByteRange", "/Contents", STATEMENT_KEY}
_STORE_KEYS = {"/Type", "/Certs", "/CRLs", "/OCSPs", "/VRI"}
_STREAM_KEYS = {"/Length", "/Filter", "/DecodeParms"}
_OBJECT_NUMBER = re.compile(rb"(?<!\d)(\d{1,10}) \d{1,5} obj(?![a-zA-Z])")
_OBJECT_START = re.compile(rb"[\d\s\0]obj(?![a-zA-Z])")


def only_signs(signature: EmbeddedPdfSignature) -> bool:
    old, new = _sides(signature.reader, signature.signed_revision)
    if not _only_appends(old, new):
        return False
    # Signing updates the modification date in these two. No page shows them.
    metadata = {_reference(old.trailer_view, "/Info"), _reference(old.root, "/Metadata")}
    field = signature.sig_field.container_ref
    for reference in _rewritten(old, new) - metadata:
        before = old.get_object(reference)
        is_empty_field = reference == field and "/V" not in before
        if not _same(before, new.get_object(reference), {"/V", "/AP"} if is_empty_field else set()):
            return False
    return True


def only_renews(
    reader: PdfFileReader, revision: int, timestamp: EmbeddedPdfSignature | None
) -> bool:
    """A renewal adds validation data, an invisible timestamp, or both.

    Anyone can make one, so unlike a signer it may not retitle the document or bring other objects.
    """
    old, new = _sides(reader, revision)
    if not _only_appends(old, new) or _xmp(old) != _xmp(new):
        return False
    store_before, store = _store(old), _store(new)
    if not store_before.keys() <= store.keys():
        return False
    expected: set[object] = {*store.keys() - store_before.keys()}
    free = {part for part, is_data in store_before.items() if not is_data}
    free.add(_reference(old.root, "/Metadata"))
    changing = {old.root_ref: {"/DSS"}}
    if info := _reference(old.trailer_view, "/Info"):
        changing[info] = {"/ModDate", "/Producer"}
    if timestamp:
        field = timestamp.sig_field
        page, widget = field.get_value_as_reference("/P"), field.container_ref
        assert isinstance(widget, Reference)
        if not _is_invisible(timestamp) or old.get_object(page)["/Type"] != "/Page":
            return False
        expected |= {widget, field.get_value_as_reference("/V")}
        for owner, key in (
            (old.root.get_value_as_reference("/AcroForm"), "/Fields"),
            (page, "/Annots"),
        ):
            before, after = (side.get_object(owner) for side in (old, new))
            added = [IndirectObject(widget.idnum, widget.generation, reader)]
            if _written(after[key]) != _written(ArrayObject([*_items(before, key), *added])):
                return False
            changing[owner] = {key}
            free.add(_reference(before, key))
    rewritten = _rewritten(old, new)
    cross_references = reader.xrefs.get_xref_container_info(revision).stream_ref
    return new.explicit_refs_in_revision() - rewritten - {cross_references} == expected and all(
        _same(old.get_object(part), new.get_object(part), changing.get(part, set()))
        for part in rewritten - free
    )


def declares_its_objects(reader: PdfFileReader, revisions: range, written: bytes) -> bool:
    """A viewer that repairs a file also reads the objects that no cross-reference names."""
    declared = []
    for revision in revisions:
        stream = reader.xrefs.get_xref_container_info(revision).stream_ref
        parts = {*reader.xrefs.explicit_refs_in_revision(revision), stream}
        declared += [part.idnum for part in parts if part]
    numbers = sorted(map(int, _OBJECT_NUMBER.findall(written)))
    return numbers == sorted(declared) and len(_OBJECT_START.findall(written)) == len(numbers)


def _sides(reader: PdfFileReader, revision: int) -> tuple[HistoricalResolver, HistoricalResolver]:
    return reader.get_historical_resolver(revision - 1), reader.get_historical_resolver(revision)


def _only_appends(old: HistoricalResolver, new: HistoricalResolver) -> bool:
    return (
        not (new.reader.xrefs.hybrid_xrefs_present or new.refs_freed_in_revision())
        and _same(old.trailer_view, new.trailer_view, but={"/Size", "/Prev", "/ID"})
        and bool(old.trailer_view["/Size"] <= new.trailer_view["/Size"])
    )


def _rewritten(old: HistoricalResolver, new: HistoricalResolver) -> set[Reference]:
    fresh = range(old.trailer_view["/Size"], new.trailer_view["/Size"])
    return {part for part in new.explicit_refs_in_revision() if part.idnum not in fresh}


def _is_invisible(timestamp: EmbeddedPdfSignature) -> bool:
    field = timestamp.sig_field
    return (
        field.keys() <= _FIELD_KEYS
        and timestamp.sig_object.keys() <= _TIMESTAMP_KEYS
        and field["/Subtype"] == "/Widget"
        and len(set(field["/Rect"])) == 1
    )


def _store(side: HistoricalResolver) -> dict[Reference | None, bool]:
    """The objects of the document security store (DSS), and whether each is a piece of data."""
    found: dict[Reference | None, bool] = {}
    if "/DSS" not in side.root:
        return found
    if not side.root["/DSS"].keys() <= _STORE_KEYS:
        raise ValueError("its validation data holds an unknown entry")
    pending = [side.root.raw_get("/DSS")]
    while pending:
        value = pending.pop()
        if isinstance(value, IndirectObject) and value.reference not in found:
            pending.append(side.get_object(value.reference))
            found[value.reference] = isinstance(pending[-1], StreamObject)
        elif isinstance(value, StreamObject) and not value.keys() <= _STREAM_KEYS:
            raise ValueError("its validation data holds an unknown stream")
        elif isinstance(value, DictionaryObject):
            pending += map(value.raw_get, value)
        elif isinstance(value, ArrayObject):
            pending += map(value.raw_get, range(len(value)))
    return found


def _xmp(side: HistoricalResolver) -> dict[xmp.ExpandedName, xmp.XmpValue]:
    """The document's metadata, less the date and program that each revision updates."""
    stream = _reference(side.root, "/Metadata")
    parts = parse_xmp(BytesIO(side.get_object(stream).data)) if stream else []
    updated = (xmp.XMP_MODDATE, xmp.PDF_PRODUCER)
    return {name: value for part in parts for name, value in part if name not in updated}


def _reference(owner: DictionaryObject, key: str) -> Reference | None:
    value = owner.raw_get(key) if key in owner else None
    return value.reference if isinstance(value, IndirectObject) else None


def _items(owner: DictionaryObject, key: str) -> list[PdfObject]:
    return [owner[key].raw_get(at) for at in range(len(owner[key]))] if key in owner else []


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
