"""The files in a dossier's folder. No link is followed, and there is a limit to the search."""

from collections.abc import Iterator
from pathlib import Path

from auditkit.digests import file_digest
from auditkit.errors import InputError, listing
from auditkit.evidence.manifest import MANIFEST_FILE, PDF_FILE

MOST_ENTRIES = 100_000
MOST_DEPTH = 16


def is_plain_file(path: Path) -> bool:
    """A link could lead out of the dossier, and reading a pipe would never end."""
    return not path.is_symlink() and path.is_file()


def list_files(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file but the PDF and the manifest, by POSIX path."""
    entries = entries_in(Path(folder))
    if odd := [name for name, path in entries.items() if not is_plain_file(path)]:
        raise InputError(f"a dossier holds only plain files, unlike {listing(odd)}")
    return {name: file_digest(path) for name, path in entries.items()}


def entries_in(folder: Path) -> dict[str, Path]:
    found = sorted(walk(folder))
    return {name: path for name, path in found if name not in (PDF_FILE, MANIFEST_FILE)}


def walk(root: Path) -> Iterator[tuple[str, Path]]:
    """Everything but folders. Unlike rglob, this fails on a folder that it cannot list."""
    folders, seen = [root], 0
    while folders:
        for path in folders.pop().iterdir():
            seen += 1
            if seen > MOST_ENTRIES or len(path.parts) - len(root.parts) > MOST_DEPTH:
                raise InputError(
                    f"{root} is past the limit of {MOST_ENTRIES:,} files, {MOST_DEPTH} folders deep"
                )
            if not path.is_symlink() and path.is_dir():
                folders.append(path)
            else:
                yield path.relative_to(root).as_posix(), path
