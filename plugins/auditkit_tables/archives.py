"""A file's bytes, expanded within a limit if it is compressed."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from auditkit.plugin import InputError, first_line

MOST_BYTES = 8 << 30
MOST_EXPANSION = 250
_ALWAYS_ALLOWED = 64 << 20
_CHUNK = 16 << 20


def expansion_limit(path: Path) -> int:
    return min(max(MOST_EXPANSION * path.stat().st_size, _ALWAYS_ALLOWED), MOST_BYTES)


def too_large(path: Path) -> InputError:
    return InputError(
        f"{path.name} is past the limit for a table: {MOST_BYTES >> 30} GiB, and "
        f"{MOST_EXPANSION} times its compressed size"
    )


def _open_zipped(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        files = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(files) != 1:
            raise InputError(f"{path.name} holds {len(files)} files, and must hold one table")
        return archive.open(files[0])


COMPRESSED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zipped,
}


def expand(path: Path) -> bytes:
    limit, chunks = expansion_limit(path), []
    if path.stat().st_size > limit:
        raise too_large(path)
    if path.suffix.lower() not in COMPRESSED:
        return path.read_bytes()
    try:
        with COMPRESSED[path.suffix.lower()](path) as file:
            while chunk := file.read(_CHUNK):
                chunks.append(chunk)
                if sum(map(len, chunks)) > limit:
                    raise too_large(path)
    except (EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot expand {path.name}: {first_line(error)}") from error
    return b"".join(chunks)
