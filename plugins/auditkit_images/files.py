"""Pictures in files: class folders, flat folders, and paths in a table."""

import hashlib
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from auditkit.plugin import (
    DataLoader,
    DataSpec,
    Images,
    Indices,
    InputError,
    Source,
    combined_digest,
    listing,
    on_all_cores,
)
from auditkit_images import decoding
from auditkit_images.decoding import Unreadable

_DEEPEST_NESTING = 16
_PIXELS_KEPT = 64_000_000  # 256 MB, as Pillow stores them
_FILE_BYTES_WORTH_A_THREAD = 6_000

# Only what is known to be no picture is passed over; any other file must be readable.
_STRAY_FOLDERS = {"__macosx", "@eadir"}
_STRAY_FILES = {"thumbs.db", "desktop.ini", "dicomdir", "readme", "license", "icon\r"}
_NOTES = (".txt", ".md", ".csv", ".tsv", ".xlsx", ".json", ".xml", ".yaml", ".yml", ".toml", ".log")
_STRAY_SUFFIXES = (*_NOTES, ".xmp", ".aae", ".lnk", ":zone.identifier")


class ImageFiles(Images):
    """Every file is hashed and tried at once. The first ones stay decoded, up to a budget."""

    def __init__(self, folder: Path, names: Sequence[str], where: str) -> None:
        self._folder, self._names, self._where = str(folder.resolve()), list(names), where
        self._kept: dict[int, Image.Image] = {}
        self._room = _PIXELS_KEPT
        self._hashes = [b""] * len(names)
        self._areas = [0] * len(names)
        some = [Path(self._folder, name) for name in self._names[:: len(names) // 16 + 1]]
        sizes = [path.stat().st_size for path in some if path.is_file()] or [0]
        self._threaded = np.mean(sizes) >= _FILE_BYTES_WORTH_A_THREAD
        reasons = self._map(self._try, range(len(names)))
        if faults := [(name, why) for name, why in zip(names, reasons, strict=True) if why]:
            (name, why), others = faults[0], [name for name, _ in faults[1:]]
            rest = f"; nor {listing(others, 5)}" if others else ""
            raise InputError(f"cannot read {name!r} in {where}: {why}{rest}")
        self.most_pixels = max(self._areas, default=0)

    def __len__(self) -> int:
        return len(self._names)

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads the files for itself."""
        return self.__dict__ | {"_kept": {}}

    def take(self, rows: Indices) -> list[Image.Image]:
        wanted = np.arange(len(self))[rows].tolist()
        absent = [row for row in wanted if row not in self._kept]
        fresh = iter(self._map(self._decode_again, absent))
        return [self._kept[row].copy() if row in self._kept else next(fresh) for row in wanted]

    def name(self, row: int) -> str:
        return _readable(self._names[row])

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self._hashes)).hexdigest()

    def _map(self, function: Callable[[int], Any], rows: Sequence[int]) -> list[Any]:
        return on_all_cores(function, rows) if self._threaded else list(map(function, rows))

    def _content(self, row: int) -> bytes:
        path = Path(self._folder, self._names[row])
        try:
            if not path.is_file():
                raise Unreadable("there is no such file")
            if path.stat().st_size > decoding.MOST_FILE_BYTES:
                raise Unreadable("it is larger than the limit of 1 GiB")
            return path.read_bytes()
        except OSError as error:
            raise Unreadable(str(error.strerror).lower()) from error

    def _try(self, row: int) -> str | None:
        try:
            content = self._content(row)
            self._hashes[row] = hashlib.sha256(content).digest()
            if self._room > 0:
                image = self._kept[row] = decoding.decode(content)
                self._areas[row] = image.width * image.height
                self._room -= self._areas[row]
            else:
                self._areas[row] = decoding.check(content)
        except Unreadable as error:
            return str(error)
        return None

    def _decode_again(self, row: int) -> Image.Image:
        try:
            content = self._content(row)
            if hashlib.sha256(content).digest() != self._hashes[row]:
                raise Unreadable("it changed during the audit")
            return decoding.decode(content)
        except Unreadable as error:
            raise InputError(
                f"cannot read {self._names[row]!r} in {self._where}: {error}"
            ) from error


class FolderLoader(DataLoader):
    name = "images"
    reads = "folders of images"

    def load(self, path: Path, spec: DataSpec, split: str) -> Source | None:
        if not path.is_dir():
            return None
        where = path.name if path.name not in ("", "..") else path.resolve().name
        names = sorted(_walk(str(path), where))
        if not names:
            raise InputError(f"the folder {where} holds no images")
        loose = [name for name in names if "/" not in name]
        if 0 < len(loose) < len(names):
            raise InputError(
                f"{where} has class folders, but also files outside them: {listing(loose, 3)}"
            )
        images = ImageFiles(path, names, where)
        if loose:
            return Source(where, images.digest, pd.DataFrame({"file": names}), images=images)
        labels = [_readable(name.partition("/")[0]) for name in names]
        target = spec.target or "label"
        digest = combined_digest(images.digest, labels)
        frame = pd.DataFrame({target: labels})
        return Source(where, digest, frame, images=images, target=target, class_folders=True)

    def pictures(self, source: Source, column: str, folder: Path) -> Source:
        paths = source.frame[column].astype("string").fillna("").str.strip()
        if (blank := (paths == "").to_numpy(bool)).any():
            raise InputError(
                f"{source.name}, data row {blank.argmax() + 1}: there is no path in {column!r}"
            )
        images = ImageFiles(folder, [path.replace("\\", "/") for path in paths], source.name)
        return replace(source, images=images, digest=combined_digest(source.digest, images.digest))


def _readable(name: str) -> str:
    """As it would be typed: macOS stores accents apart, and a name need not be valid text."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _walk(folder: str, where: str, prefix: str = "") -> Iterator[str]:
    """Relative paths, through links too."""
    if prefix.count("/") > _DEEPEST_NESTING:
        raise InputError(
            f"{where} has folders more than {_DEEPEST_NESTING} deep, or a link that leads back "
            f"into it, under {prefix.partition('/')[0]!r}"
        )
    with os.scandir(folder) as found:
        entries = list(found)
    for entry in entries:
        name = entry.name.lower()
        if name.startswith(".") or name in _STRAY_FOLDERS:
            continue
        if entry.is_dir():
            yield from _walk(entry.path, where, f"{prefix}{entry.name}/")
        elif name not in _STRAY_FILES and not name.endswith(_STRAY_SUFFIXES):
            yield prefix + entry.name
