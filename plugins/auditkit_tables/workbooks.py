"""Excel and OpenDocument workbooks."""

import zipfile
from pathlib import Path

import pandas as pd

from auditkit.plugin import DataSpec, InputError, first_line, listing
from auditkit_tables.archives import expansion_limit, too_large
from auditkit_tables.delimited import decimal_mark
from auditkit_tables.headers import HEADER_WITHIN_ROWS, header_fit, under_header

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(path: Path, spec: DataSpec, split: str) -> tuple[pd.DataFrame, str]:
    """The sheet called after the split, or the one that names the target, and its decimal mark."""
    from python_calamine import CalamineError

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > expansion_limit(path):
                raise too_large(path)
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise InputError(f"cannot read {path.name}: {first_line(error)}") from error
    fits = {
        name: [header_fit(row, spec.target) for row in _text(sheet.head(HEADER_WITHIN_ROWS)).values]
        for name, sheet in sheets.items()
        if not sheet.empty
    }
    if not fits:
        raise InputError(f"{path.name} is empty")
    own = [name for name in fits if name.strip().casefold() == split]
    names = own or [name for name, rows in fits.items() if max(rows)[0]] or list(fits)
    if len(names) > 1 or (not own and names[0].strip().casefold() in ("train", "test")):
        raise InputError(
            f"{path.name} has tables in {listing(names)}: call the right sheet {split!r}, "
            "or save it on its own"
        )
    sheet, rows = sheets[names[0]], fits[names[0]]
    at = rows.index(max(rows))
    header, body = list(_text(sheet.iloc[[at]]).iloc[0]), sheet.iloc[at + 1 :]
    # Numbers that were typed or pasted as text follow their author's habit. Real ones take it on.
    typed = _text(body.map(lambda cell: cell if isinstance(cell, str) else ""))
    decimal = spec.decimal or decimal_mark(typed.set_axis(header, axis=1), ";", path.name)
    body = body.map(
        lambda cell: str(cell).replace(".", decimal) if isinstance(cell, float) else cell
    )
    return under_header(_text(body), header, path.name), decimal


def _text(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.map(str).astype("str")
