"""Reads tables from CSV and Parquet files."""

import csv
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from auditkit.plugin import (
    DataLoader,
    DataSpec,
    InputError,
    Source,
    file_digest,
    first_line,
    hookimpl,
    listing,
)

_SEPARATORS = ",;\t|"


class TableLoader(DataLoader):
    name = "tables"
    reads = "tables in .csv, .tsv (plain, .gz or .bz2) and .parquet files"

    def load(self, path: Path, spec: DataSpec, split: str) -> Source | None:
        suffix = Path(path.name.lower().removesuffix(".gz").removesuffix(".bz2")).suffix
        if not path.is_file() or suffix not in (".csv", ".tsv", ".parquet", ".pq"):
            return None
        typed = suffix in (".parquet", ".pq")
        try:
            frame = _read_parquet(path) if typed else _read_csv(path, spec)
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{path.name} is not text in {spec.encoding}; save it as UTF-8, or name its "
                'encoding, as in [data] encoding = "cp1252"'
            ) from error
        except (pa.ArrowException, csv.Error) as error:
            raise InputError(f"cannot read {path.name}: {first_line(error)}") from error
        return Source(path.name, file_digest(path), frame, typed)


def _read_parquet(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path)
    return frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)


def _read_csv(path: Path, spec: DataSpec) -> pd.DataFrame:
    """Every cell as text: only the model can say what is a number, a category or missing."""
    with pa.input_stream(path) as stream:
        text = stream.read().decode(spec.encoding).removeprefix("\ufeff").lstrip("\r\n")
    if not text:
        raise InputError(f"{path.name} is empty")
    header = io.StringIO(text[: 1 << 20], newline=None)
    separator = spec.separator or max(_SEPARATORS, key=header.readline().count)
    header.seek(0)
    names = next(csv.reader(header, delimiter=separator))
    table = arrow_csv.read_csv(
        pa.BufferReader(text.encode()),
        arrow_csv.ReadOptions(use_threads=False),  # so that an error can name its row
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            # Tab-separated text has no quoting unless its header shows some.
            quote_char='"' if separator != "\t" or text.startswith('"') else False,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    frame = table.to_pandas()
    filled = frame.ne("")
    frame = frame.loc[filled.any(axis=1), filled.any() | (frame.columns != "")]
    if frame.columns.has_duplicates:
        repeated = listing(frame.columns[frame.columns.duplicated()].unique())
        raise InputError(f"the first line of {path.name} must name each column once: {repeated}")
    return frame.reset_index(drop=True)


@hookimpl
def auditkit_data_loaders() -> list[DataLoader]:
    return [TableLoader()]
