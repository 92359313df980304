"""A dossier's folder appears whole or not at all, and never over a signed one."""

import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from auditkit.errors import InputError
from auditkit.evidence.listing import list_files
from auditkit.evidence.manifest import HTML_FILE, MANIFEST_FILE, PDF_FILE, Manifest
from auditkit.evidence.store import (
    VERDICT_FILE,
    Dossier,
    read_dossier,
    read_record,
    to_json,
    write_file,
)
from auditkit.scratch import NEW, OLD, scratch_beside

_MARK_WITHIN_BYTES = 4096
_LITTER = (
    ".ds_store",
    "._*",
    ".localized",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    ".directory",
)
"""What file managers leave in a folder that somebody has merely looked at."""


def check_destination(out: Path) -> None:
    """Refuse a folder that cannot be written, or that holds anything but an earlier `check`."""
    try:
        _check_replaceable(out)
        with scratch_beside(_first_to_create(out)):
            pass
    except OSError as error:
        raise InputError(f"cannot create {out}: {error.strerror}") from error


@contextmanager
def staged(files: Mapping[str, bytes], out: Path) -> Iterator[Dossier]:
    """Yield the files as a draft to add to, and move it to `out` only if the block finishes."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with scratch_beside(out) as scratch:
        folder = scratch / NEW
        for name, content in files.items():
            write_file(folder, name, content)
        yield read_dossier(folder)
        _check_replaceable(out)
        if out.exists():
            folder.chmod(out.stat().st_mode)
            for litter in filter(_is_litter, list(out.iterdir())):
                litter.unlink(missing_ok=True)
        if _is_earlier_check(out):
            out.rename(scratch / OLD)
        # Fails rather than replace a folder that another run has filled meanwhile.
        folder.rename(out)


def seal(draft: Dossier, out: Path) -> Dossier:
    """List the draft's files in its manifest. Returns the dossier as it will be at `out`."""
    manifest = draft.manifest.model_copy(update={"files": list_files(draft.folder)})
    write_file(draft.folder, MANIFEST_FILE, to_json(manifest))
    return replace(draft, folder=out, manifest=manifest)


def write_dossier(files: Mapping[str, bytes], out: Path) -> Dossier:
    """Without documents or a signature."""
    with staged(files, out) as draft:
        return seal(draft, out)


def check_report_file(path: Path, mark: bytes, out: Path) -> None:
    """A report may replace an earlier one, known by its `mark`, and nothing else."""
    try:
        for folder in path.resolve().parents:
            if folder == out.resolve() or all(
                (folder / f).is_file() for f in (MANIFEST_FILE, VERDICT_FILE)
            ):
                raise InputError(f"{path} lies inside a dossier's folder; write it elsewhere")
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file")
        if not path.exists():
            tempfile.TemporaryFile(dir=_first_to_create(path).parent).close()
        elif _is_read_only(path):
            raise InputError(f"{path} is read-only")
        elif path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if mark not in file.read(_MARK_WITHIN_BYTES):
                    raise InputError(f"{path} is not an earlier report, and is not overwritten")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _check_replaceable(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"{out} is a file; --out names a new folder")
    if (out / PDF_FILE).exists():
        raise InputError(f"{out} holds a signed dossier, which is never overwritten")
    if not all(map(_is_litter, out.iterdir())) and not _is_earlier_check(out):
        raise InputError(f"{out} is not empty; --out names a new or empty folder")
    if out.is_mount() or out.resolve() == Path.cwd():
        raise InputError(f"{out} cannot be replaced as a whole; name a folder inside it")
    for folder in filter(_is_read_only, out.glob("**/")):
        raise InputError(f"{folder} is read-only; --out names a folder that can be replaced")
    parent = out.resolve().parent.stat()
    if parent.st_mode & stat.S_ISVTX and os.geteuid() not in (0, parent.st_uid, out.stat().st_uid):
        raise InputError(f"{out} belongs to another user; name a folder inside it")


def _first_to_create(path: Path) -> Path:
    path = path.resolve()
    return next(step for step in (path, *path.parents) if step.parent.exists())


def _is_read_only(path: Path) -> bool:
    """Root could write it regardless, but whoever marked it meant it to stay."""
    return not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK)


def _is_litter(path: Path) -> bool:
    return any(fnmatch(path.name.lower(), pattern) for pattern in _LITTER) and path.is_file()


def _is_earlier_check(out: Path) -> bool:
    """Untouched since, so that nothing of the user's goes with it."""
    try:
        listed = read_record(out / MANIFEST_FILE, Manifest).files
        return HTML_FILE not in listed and all(
            listed.get(name) == digest or _is_litter(out / name)
            for name, digest in list_files(out).items()
        )
    except InputError:
        return False
