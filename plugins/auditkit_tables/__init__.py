"""Reads tables: delimited text, Excel workbooks and Parquet."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from auditkit.plugin import (
    DataLoader,
    DataSpec,
    InputError,
    Source,
    file_digest,
    first_line,
    hookimpl,
)
from auditkit_tables.archives import COMPRESSED, expand
from auditkit_tables.delimited import decimal_mark, read_delimited
from auditkit_tables.workbooks import WORKBOOKS, read_workbook

MOST_CELLS = 2_000_000_000


class TableLoader(DataLoader):
    name = "tables"
    reads = "tables in .csv, .tsv (also as .gz, .bz2, .xz or .zip), Excel and .parquet files"

    def load(self, path: Path, spec: DataSpec, split: str) -> Source | None:
        suffix = path.suffix.lower()
        # Excel saves tab-separated tables as .txt. Without a target, that is a list of texts.
        is_text = suffix in (".csv", ".tsv", *COMPRESSED) or (
            suffix == ".txt" and spec.target is not None
        )
        if not path.is_file():
            return None
        try:
            if suffix in (".parquet", ".pq"):
                return Source(path.name, file_digest(path), _read_parquet(path))
            if suffix in WORKBOOKS:
                frame, decimal = read_workbook(path, spec, split)
                return Source(path.name, file_digest(path), frame, typed=False, decimal=decimal)
            if is_text:
                frame, separator = read_delimited(expand(path), path.name, spec, split)
                decimal = spec.decimal or decimal_mark(frame, separator, path.name)
                return Source(path.name, file_digest(path), frame, typed=False, decimal=decimal)
        except pa.ArrowException as error:
            raise InputError(f"cannot read {path.name}: {first_line(error)}") from error
        return None


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    size = parquet.read_metadata(path)
    if size.num_rows * size.num_columns > MOST_CELLS:
        raise InputError(f"{path.name} has more than the limit of {MOST_CELLS:,} cells")
    frame = pd.read_parquet(path)
    return frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)


@hookimpl
def auditkit_data_loaders() -> list[DataLoader]:
    return [TableLoader()]
