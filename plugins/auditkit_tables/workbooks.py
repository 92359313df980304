"""Excel and OpenDocument workbooks."""

import zipfile
from pathlib import Path

import pandas as pd

from auditkit.plugin import DataSpec, InputError, first_line, listing
from auditkit_tables.archives import expansion_limit, too_large
from auditkit_tables.headers import HEADER_WITHIN_ROWS, header_fit, under_header

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(path: Path, spec: DataSpec, split: str) -> pd.DataFrame:
    """The one sheet that names the target or, of several, the one called "train" or "test"."""
    from python_calamine import CalamineError

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > expansion_limit(path):
                raise too_large(path)
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise InputError(f"cannot read {path.name}: {first_line(error)}") from error
    fits = {
        name: [header_fit(row, spec.target) for row in sheet.head(HEADER_WITHIN_ROWS).to_numpy()]
        for name, sheet in sheets.items()
        if not sheet.empty
    }
    if not fits:
        raise InputError(f"{path.name} is empty")
    names = [name for name, rows in fits.items() if max(rows)[0]] or list(fits)
    chosen = names if len(names) == 1 else [name for name in names if name.casefold() == split]
    if not chosen:
        raise InputError(
            f"{path.name} has the tables {listing(names)}: call the right sheet {split!r}, "
            "or save it on its own"
        )
    sheet, rows = sheets[chosen[0]], fits[chosen[0]]
    at = rows.index(max(rows))
    return under_header(sheet.iloc[at + 1 :], list(sheet.iloc[at]), path.name)
