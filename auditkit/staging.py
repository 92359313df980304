"""A dossier's folder appears whole or not at all, and never over a signed one."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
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

_MARK_WITHIN_BYTES = 4096


def check_destination(out: Path) -> None:
    """Refuse a folder that cannot be written, or that holds anything but an earlier `check`."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a new folder")
    if (out / PDF_FILE).exists():
        raise InputError(f"{out} holds a signed dossier, which is never overwritten")
    if out.is_dir() and any(out.iterdir()) and not _is_earlier_check(out):
        raise InputError(f"{out} is not empty; --out names a new or empty folder")
    if out.is_mount() or out.resolve() == Path.cwd():
        raise InputError(f"{out} cannot be replaced as a whole; name a folder inside it")
    parent = next(folder for folder in out.resolve().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot create {out}: {parent} is not a folder that you can write to")


@contextmanager
def staged(files: Mapping[str, bytes], out: Path) -> Iterator[Dossier]:
    """Yield the files as a draft to add to, and move it to `out` only if the block finishes."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.partial-", dir=out.parent) as scratch:
        folder = Path(scratch, "new")
        for name, content in files.items():
            write_file(folder, name, content)
        yield read_dossier(folder)
        check_destination(out)
        if out.exists():
            folder.chmod(out.stat().st_mode)
        if _is_earlier_check(out):
            out.rename(Path(scratch, "old"))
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
    for folder in path.resolve().parents:
        if folder == out.resolve() or all(
            (folder / f).is_file() for f in (MANIFEST_FILE, VERDICT_FILE)
        ):
            raise InputError(f"{path} lies inside a dossier's folder; write it elsewhere")
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if mark not in file.read(_MARK_WITHIN_BYTES):
                raise InputError(f"{path} is not an earlier report, and is not overwritten")


def _is_earlier_check(out: Path) -> bool:
    """Untouched since, so that nothing of the user's goes with it."""
    try:
        listed = read_record(out / MANIFEST_FILE, Manifest).files
        return HTML_FILE not in listed and list_files(out).items() <= listed.items()
    except InputError:
        return False
