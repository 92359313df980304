"""CSV and its relatives. Cells stay text: only the model can say what is a number or missing."""

import csv
import io
from itertools import islice

import pandas as pd
import pyarrow as pa
import webencodings
from pyarrow import compute
from pyarrow import csv as arrow_csv

from auditkit.plugin import DataSpec, InputError
from auditkit_tables.headers import HEADER_WITHIN_ROWS, header_fit, under_header

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 1 << 22
_NUMBER = r"^\s*[-+−]?\d[\d.,]*([eE][-+]?\d+)?\s*$"
_THOUSANDS_OR_DECIMALS = r"\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*"


def read_delimited(
    content: bytes, name: str, spec: DataSpec, split: str
) -> tuple[pd.DataFrame, str]:
    """The table, and its separator."""
    encoding = spec.encoding_of(split)
    try:
        text, _ = webencodings.decode(content, encoding, errors="strict")
    except LookupError as error:
        raise InputError(
            f"[data] encoding: {encoding!r} is not one that web browsers know"
        ) from error
    except UnicodeError as error:
        raise InputError(
            f"{name} is not text in the encoding {encoding!r}; save it as UTF-8, or name its "
            f'encoding, as in [data] encoding = {{ {split} = "windows-1252" }}'
        ) from error
    lines = list(islice(io.StringIO(text[:_HEAD_CHARACTERS], newline=""), HEADER_WITHIN_ROWS))
    if not "".join(lines).strip() or "\0" in lines[0]:
        raise InputError(f"{name} is empty, or is not text in the encoding {encoding!r}")
    try:
        headers = [
            (
                next(csv.reader([line], delimiter=separator, skipinitialspace=True), []),
                at,
                separator,
            )
            for at, line in enumerate(lines)
            for separator in spec.separator or _SEPARATORS
        ]
    except csv.Error as error:
        raise InputError(f"cannot read {name}: {error}") from error
    header, at, separator = max(headers, key=lambda found: header_fit(found[0], spec.target))

    def on_ragged_row(row: arrow_csv.InvalidRow) -> str:
        return "error" if row.text.strip(f" \t\x1a{separator}") else "skip"

    def parse(quote: str | bool) -> pd.DataFrame:
        numbers = [str(number) for number in range(len(header))]
        table = arrow_csv.read_csv(
            pa.BufferReader(text.encode()),
            # One thread, so that an error can name its row.
            arrow_csv.ReadOptions(
                use_threads=False, block_size=1 << 24, skip_rows=at, column_names=numbers
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                quote_char=quote,
                newlines_in_values=True,
                invalid_row_handler=on_ragged_row,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string())),
        )
        return table.slice(1).to_pandas()

    fault = _quoting_fault(text, separator, at, len(header))
    # Spreadsheets quote cells in tab-separated text too, but in plain TSV a quote mark is text.
    if fault and separator != "\t":
        raise InputError(f"{name}, {fault}; close the quote, or double a quote mark inside a cell")
    return under_header(parse(False if fault else '"'), header, name), separator


def _quoting_fault(text: str, separator: str, skipped: int, width: int) -> str | None:
    """A stray quote mark would swallow the rows after it into one cell."""
    if '"' not in text:
        return None
    lines = list(io.StringIO(text, newline=""))
    csv.field_size_limit(_HEAD_CHARACTERS)
    rows, start = csv.reader(lines[skipped:], delimiter=separator, strict=True), skipped
    try:
        for _ in rows:
            spanned, end = lines[start : skipped + rows.line_num], skipped + rows.line_num
            if len(spanned) > 1 and all(line.count(separator) >= width - 1 for line in spanned):
                return f"lines {start + 1} to {end} are whole rows, but quote marks join them"
            start = end
    except csv.Error:
        return f"line {start + 1} has a quote mark that does not enclose a cell"
    return None


def decimal_mark(frame: pd.DataFrame, separator: str, name: str) -> str:
    """One number such as 0,5 or 12.75 settles it for the file. 1,250 alone does not."""
    marks, doubtful, lone_dots = set(), None, None
    for column, cells in frame.items():
        values = pa.array(cells.unique(), pa.large_string())
        if separator == "," and not compute.any(compute.match_substring(values, ",")).as_py():
            is_number = compute.match_substring_regex(values, r"^\s*-?\d*\.\d+\s*$")
            marks |= {"."} if compute.any(is_number).as_py() else set()
            continue
        numbers = values.filter(compute.match_substring_regex(values, _NUMBER)).to_pandas()
        # The last mark is the decimal one, unless it occurs twice.
        last = numbers.str.extract(r"^[^.]*(\.)[^.,]*$|^[^,]*(,)[^.,]*$").bfill(axis=1)[0]
        is_doubtful = numbers.str.fullmatch(_THOUSANDS_OR_DECIMALS)
        marks |= set(last[~is_doubtful].dropna())
        if is_doubtful.any():
            doubtful = doubtful or (column, numbers[is_doubtful].iloc[0])
            if separator == ";" and last[~is_doubtful].isna().all() and "." in set(last):
                lone_dots = (column, numbers[is_doubtful].iloc[0])
    # Semicolons go with decimal commas, so a dot in some other column is not enough there.
    if (doubtful := lone_dots or doubtful) and (len(marks) != 1 or (lone_dots and "." in marks)):
        raise InputError(
            f"{name}: {doubtful[1].strip()!r} in column {doubtful[0]!r} could be in thousands or "
            'have three decimals; set [data] decimal = "." or ","'
        )
    return "," if marks == {","} else "."
