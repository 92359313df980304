"""Changes to a signed PDF, which no later revision may make."""

from pyhanko.pdf_utils import generic
from pyhanko.sign import fields


def rewrite_page(writer):
    page = writer.root["/Pages"]["/Kids"][0]
    contents = page.raw_get("/Contents")
    writer.objects[(0, contents.idnum)] = generic.StreamObject(stream_data=b"0 0 600 800 re f")


def paint_over_page(writer):
    writer.add_stream_to_page(0, writer.add_object(generic.StreamObject(stream_data=b"q Q")))


def add_field_over_page(writer):
    fields.append_signature_field(writer, fields.SigFieldSpec("cover", box=(0, 0, 600, 800)))


def edit_field(position, key, value):
    def edit(writer):
        field = writer.root["/AcroForm"]["/Fields"][position]
        field[key] = value
        writer.update_container(field)

    return edit


def swap_manifest(writer):
    stream = writer.root["/Names"]["/EmbeddedFiles"]["/Names"][1]["/EF"].raw_get("/F")
    data = stream.get_object().data.replace(b"Loan screening", b"Something else")
    writer.objects[(0, stream.idnum)] = generic.StreamObject(stream_data=data)


def swap_catalog(writer):
    catalog = generic.DictionaryObject(writer.root)
    catalog["/PageMode"] = generic.NameObject("/FullScreen")
    writer.trailer["/Root"] = writer._root = writer.add_object(catalog)


def repaint_stamp(writer):
    stamp = writer.root["/AcroForm"]["/Fields"][0]["/AP"].raw_get("/N")
    writer.objects[(0, stamp.idnum)] = generic.StreamObject(stamp.get_object(), stream_data=b"q Q")


EDITS = {
    "swapped catalog": swap_catalog,
    "repainted author's stamp": repaint_stamp,
    "removed author's stamp": edit_field(0, "/AP", generic.DictionaryObject()),
    "painted approver's box": edit_field(2, "/AP", generic.DictionaryObject()),
    "rewritten page": rewrite_page,
    "painted page": paint_over_page,
    "field over a page": add_field_over_page,
    "hidden author's stamp": edit_field(0, "/F", generic.NumberObject(2)),
    "moved reviewer's box": edit_field(
        1, "/Rect", generic.ArrayObject(map(generic.NumberObject, (0, 0, 600, 800)))
    ),
    "swapped manifest": swap_manifest,
}
