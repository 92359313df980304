"""A dossier's folder appears whole or not at all, and never over a signed one."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from auditkit.errors import InputError
from auditkit.evidence.listing import list_files
from auditkit.evidence.manifest import MANIFEST_FILE, PDF_FILE, Manifest
from auditkit.evidence.store import Dossier, read_dossier, read_record, to_json, write_file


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


def _is_earlier_check(out: Path) -> bool:
    try:
        listed = {MANIFEST_FILE, *read_record(out / MANIFEST_FILE, Manifest).files}
    except InputError:
        return False
    return all(p.is_dir() or p.relative_to(out).as_posix() in listed for p in out.rglob("*"))
