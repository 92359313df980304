"""What delimited text and worksheets share: a header, perhaps below a title, and empty rows."""

from collections.abc import Sequence

import pandas as pd

from auditkit.plugin import InputError, listing

HEADER_WITHIN_ROWS = 30


def header_fit(cells: Sequence[str], target: str | None) -> tuple[bool, int]:
    """The header is the row that names the target; failing that, the one with most words."""
    names = [cell.strip().casefold() for cell in cells]
    if target is None or target.strip().casefold() not in names:
        return False, sum(name[:1].isalpha() for name in names)
    # The widest, counted up to the last name, because a column of row numbers has none.
    return True, max(at + 1 for at, name in enumerate(names) if name)


def under_header(body: pd.DataFrame, header: Sequence[str], name: str) -> pd.DataFrame:
    """Name the columns, and drop the rows and unnamed columns that hold nothing."""
    names = pd.Index([cell.strip() for cell in header])
    is_blank = body.iloc[:, 0].str.strip().eq("")
    if is_blank.any():
        maybe = body[is_blank].apply(lambda column: column.str.strip().eq("")).all(axis=1)
        body = body.drop(index=maybe.index[maybe])
    # An unnamed first column is the row numbering that pandas and R write.
    kept = [
        at for at, n in enumerate(names) if n or (at and body.iloc[:, at].str.strip().ne("").any())
    ]
    names = names[kept]
    if names.has_duplicates or "" in names:
        repeated = listing(names[names.duplicated() | (names == "")].unique())
        raise InputError(f"the header of {name} must name each column once, unlike {repeated}")
    return body.iloc[:, kept].set_axis(names, axis=1).reset_index(drop=True)
