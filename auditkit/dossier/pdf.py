"""Lay the dossier out as PDF/A-3b, with its manifest embedded."""

from collections.abc import Iterable
from typing import Any

from auditkit.dossier.pages import Pages
from auditkit.evidence.manifest import MANIFEST_FILE
from auditkit.typesetting import PDF_VARIANT, missing_glyphs, require_weasyprint

Box = tuple[int, tuple[float, float, float, float]]
"""A page from 0, and a rectangle on it in points from the bottom left."""

_POINTS_PER_PIXEL = 0.75
_SQUEEZES = 5


def write_pdf(
    pages: Pages, manifest: bytes, anchors: Iterable[str]
) -> tuple[bytes, dict[str, Box]]:
    """Return the PDF, and where the elements with these ids lie in it."""
    weasyprint = require_weasyprint()
    fonts = weasyprint.text.fonts.FontConfiguration()
    spelt_out: dict[int, str] = {}

    def lay_out(squeeze: int, page_one_only: bool) -> Any:
        source = pages.main(printed=True, squeeze=squeeze, page_one_only=page_one_only)
        fetcher = weasyprint.URLFetcher(allowed_protocols=["data"])
        html = weasyprint.HTML(string=source.translate(spelt_out), url_fetcher=fetcher)
        return html.render(font_config=fonts, pdf_variant=PDF_VARIANT)

    while True:
        fitting = (step for step in range(_SQUEEZES) if len(lay_out(step, True).pages) == 1)
        document = lay_out(next(fitting, _SQUEEZES), False)
        attachment = weasyprint.Attachment(
            string=manifest,
            name=MANIFEST_FILE,
            description="The digests of the model, the data and every file of the dossier",
            relationship="Data",
        )
        pdf = document.write_pdf(pdf_variant=PDF_VARIANT, attachments=[attachment])
        missing = missing_glyphs(document)
        if missing.keys() <= spelt_out.keys():
            return pdf, _boxes(document.pages, set(anchors))
        spelt_out |= missing


def _boxes(pages: list[Any], anchors: set[str]) -> dict[str, Box]:
    boxes = {}
    for number, page in enumerate(pages):
        for name in anchors & page.anchors.keys():
            left, top, right, bottom = (side * _POINTS_PER_PIXEL for side in page.anchors[name])
            height = page.height * _POINTS_PER_PIXEL
            boxes[name] = (number, (left, height - bottom, right, height - top))
    return boxes
