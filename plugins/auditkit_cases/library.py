"""The case library: reviewers' rulings, in an SQLite file that every later release must open.

Format 1 is the table below, with `Review` as JSON in `record`. A change to either takes a new
`_FORMAT`, and a reader for each older one.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from auditkit.plugin import InputError, first_line, keep_out_of_git

Cell = bool | int | float | str | None

_APPLICATION = int.from_bytes(b"akcl")
_FORMAT = 1
_TABLE = """CREATE TABLE reviews (
    number INTEGER PRIMARY KEY AUTOINCREMENT, record TEXT NOT NULL, picture BLOB
)"""
_SECONDS_TO_WAIT_FOR_A_WRITER = 60


class Review(BaseModel):
    """A ruling on one case, with enough of the case to find it again or to stand in for it."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    outcome: str
    note: str
    by: str
    at: str
    """UTC, in ISO 8601."""
    target: str | None
    """The column of labels. A ruling on one question says nothing about another."""
    recorded: str
    """The label that the data gave the case."""
    seen_as: str
    """Its name at the time, such as ``train:12``. Never used to find it."""
    id: str | None = None
    person: str | None = None
    values: dict[str, Cell] | None = None
    text: str | None = None
    pixels: str | None = None
    """The digest of its picture."""


@dataclass(frozen=True)
class Entry:
    number: int
    review: Review
    picture: bytes | None
    """As PNG."""


def read(path: Path) -> list[Entry]:
    """Oldest first. A library that does not exist yet is empty."""
    if not path.exists():
        return []
    with _transaction(path, "DEFERRED") as database:
        if _is_blank(database, path):
            return []
        rows = database.execute("SELECT number, record, picture FROM reviews ORDER BY number")
        try:
            return [Entry(n, Review.model_validate_json(text), png) for n, text, png in rows]
        except ValidationError:
            raise InputError(f"the case library {path} holds a damaged entry") from None


def append(path: Path, review: Review, picture: bytes | None) -> int:
    """Add a ruling, and return its number. Earlier rulings on the case stay, as its history."""
    # SQLite would let everyone read a new file. Its journal takes the mode of this one.
    try:
        if not path.exists():
            keep_out_of_git(path.parent, [f"{path.name}*"])
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    except OSError as error:
        raise InputError(f"cannot create the case library {path}: {error.strerror}") from error
    with _transaction(path, "IMMEDIATE") as database:
        if _is_blank(database, path):
            database.execute(_TABLE)
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
            database.execute(f"PRAGMA user_version = {_FORMAT}")
        added = database.execute(
            "INSERT INTO reviews (record, picture) VALUES (?, ?)",
            (review.model_dump_json(), picture),
        )
        assert added.lastrowid is not None
        return added.lastrowid


def erase(path: Path, number: int) -> None:
    """Remove an entry, and overwrite its bytes. Its number is never given out again."""
    if number not in [entry.number for entry in read(path)]:
        raise InputError(f"the case library {path} has no entry {number}")
    with _transaction(path, "IMMEDIATE") as database:
        database.execute("DELETE FROM reviews WHERE number = ?", (number,))


@contextmanager
def _transaction(path: Path, kind: str) -> Iterator[sqlite3.Connection]:
    address = f"{path.resolve().as_uri()}?mode=rw"  # a write-protected file still opens
    try:
        connection = sqlite3.connect(
            address, _SECONDS_TO_WAIT_FOR_A_WRITER, isolation_level=None, uri=True
        )
        with closing(connection), connection:
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute(f"BEGIN {kind}")
            yield connection
    except sqlite3.Error as error:
        raise InputError(f"cannot use the case library {path}: {first_line(error)}") from error


def _is_blank(database: sqlite3.Connection, path: Path) -> bool:
    """Also refuses any file that this release could misread, or harm."""
    application, version, tables = (
        database.execute(query).fetchone()[0]
        for query in (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT count(*) FROM sqlite_master",
        )
    )
    if not (application or version or tables):
        return True
    if application != _APPLICATION:
        raise InputError(f"{path} is a database, but not a case library")
    if version > _FORMAT:
        raise InputError(f"the case library {path} has format {version}: upgrade auditkit")
    return False
