"""The visible face of a signature. WeasyPrint sets it, so any script is shaped and embedded."""

from html import escape
from io import BytesIO

from pyhanko.pdf_utils.content import PdfContent
from pyhanko.pdf_utils.layout import AxisAlignment, BoxConstraints, SimpleBoxLayoutRule
from pyhanko.pdf_utils.reader import PdfFileReader
from pyhanko.stamp import StaticStampStyle

from auditkit.errors import InputError
from auditkit.signing.certificates import common_name
from auditkit.signing.statement import Signature
from auditkit.typesetting import PDF_VARIANT, missing_glyphs, require_weasyprint

FONT_SIZES = (9, 8, 7, 6)

PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Signature</title><style>
@page {{ size: {width}pt {height}pt; margin: 6pt 9pt }}
body {{ margin: 0; font: {size}pt/1.3 sans-serif; color: #111; overflow-wrap: anywhere }}
p {{ margin: 0 0 0.25em; orphans: 1; widows: 1 }}
h1 {{ margin: 0 0 0.2em; font-size: 1.15em }}
small {{ font-size: 0.78em; color: #444 }}
</style>{body}"""


def stamp_style(signature: Signature, width: float, height: float) -> StaticStampStyle:
    page = _ImportedPage(_render(_body(signature), width, height), width, height)
    no_margin = SimpleBoxLayoutRule(AxisAlignment.ALIGN_MIN, AxisAlignment.ALIGN_MIN)
    return StaticStampStyle(border_width=0, background=page, background_layout=no_margin)


def _body(signature: Signature) -> str:
    statement = signature.statement
    # Each user's text ends its own paragraph, so right-to-left text cannot reorder ours.
    lines = [
        f"<h1>{statement.summary.capitalize()}</h1>",
        f"<p>Signed as {statement.role} on {signature.time:%Y-%m-%d at %H:%M} UTC by "
        f"<b>{escape(signature.name)}</b></p>",
    ]
    if statement.comment:
        lines.append(f"<p>Comment: {escape(statement.comment)}</p>")
    if signature.self_signed:
        origin = "The certificate is self-signed: nobody else vouches for this name."
    else:
        origin = f"Certificate issued by {escape(common_name(signature.certificate.issuer))}"
    lines.append(
        f"<p>{origin}</p><p><small>Certificate SHA-256 {signature.fingerprint}</small></p>"
    )
    return "".join(lines)


def _render(body: str, width: float, height: float) -> bytes:
    weasyprint = require_weasyprint()
    for size in FONT_SIZES:
        source = PAGE.format(width=width, height=height, size=size, body=body)
        document = weasyprint.HTML(string=source).render(pdf_variant=PDF_VARIANT)
        if len(document.pages) > 1:
            continue
        pdf: bytes = document.write_pdf(pdf_variant=PDF_VARIANT)
        spelt = body.translate(missing_glyphs(document))
        return pdf if spelt == body else _render(spelt, width, height)
    raise InputError("the name and comment do not fit in the signature's box: shorten the comment")


class _ImportedPage(PdfContent):
    def __init__(self, pdf: bytes, width: float, height: float) -> None:
        super().__init__(box=BoxConstraints(width=width, height=height))
        self.pdf = pdf

    def render(self) -> bytes:
        assert self.writer is not None
        page = self.writer.import_page_as_xobject(PdfFileReader(BytesIO(self.pdf)))
        self.resources.xobject["/Stamp"] = page
        return b"/Stamp Do"
