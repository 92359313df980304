"""Folders for drafts. One that a killed run leaves behind is cleared by the next."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NEW, OLD, _LOCK = "new", "old", "lock"
"""All that a scratch folder may hold. Any other name shows that it is somebody else's."""


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A private folder, which is locked for as long as this process lives and needs it."""
    _clear_abandoned(path.parent)
    while True:
        folder = Path(tempfile.mkdtemp(prefix=f".{path.name}.partial-", dir=path.parent))
        try:
            lock = _open_lock(folder)
        except FileNotFoundError:  # another run cleared it before we could lock it
            continue
        try:
            with suppress(OSError):  # where there are no locks, nobody clears it either
                fcntl.flock(lock, fcntl.LOCK_EX)
            if (folder / _LOCK).exists():
                yield folder
                return
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            os.close(lock)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, and move it to `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_beside(path) as scratch:
        yield scratch / NEW
        with (scratch / NEW).open("rb+") as file:
            os.fsync(file)
        (scratch / NEW).replace(path)


def _clear_abandoned(parent: Path) -> None:
    """Whatever they were drafts of, because a job may name each night's folder by its date."""
    for folder in list(parent.glob(".*.partial-????????")):
        with suppress(OSError):
            if folder.is_symlink() or not {p.name for p in folder.iterdir()} <= {NEW, OLD, _LOCK}:
                continue
            lock = _open_lock(folder)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(lock)


def _open_lock(folder: Path) -> int:
    return os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
