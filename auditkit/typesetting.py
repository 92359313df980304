"""What the dossier's pages and the signatures' stamps share: WeasyPrint, writing PDF/A."""

import logging
from typing import Any

from auditkit.errors import InputError, first_line

PDF_VARIANT = "pdf/a-3b"


def require_weasyprint() -> Any:
    """Import it, or say how to install the system library that it needs."""
    try:
        import weasyprint
    except OSError as error:
        raise InputError(
            "writing a PDF needs Pango: run `apt-get install libpango-1.0-0 libpangoft2-1.0-0 "
            f"libharfbuzz-subset0 fonts-noto-core` or `brew install pango` ({first_line(error)})"
        ) from error
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    return weasyprint


def missing_glyphs(written: Any) -> dict[int, str]:
    """A `str.translate` table that spells out the characters which no installed font has.

    They would print as empty boxes, which PDF/A forbids. They are known once the PDF is written.
    """
    codes = {code for font in written.fonts.values() for code in font.missing}
    return {code: f"[U+{code:04X}]" for code in codes if code > 127}
