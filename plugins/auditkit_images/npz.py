"""Pictures and labels in NumPy archives."""

import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from auditkit.plugin import (
    DataLoader,
    DataSpec,
    InputError,
    Source,
    file_digest,
    first_line,
    listing,
)
from auditkit_images.arrays import array_source

MOST_ARRAY_BYTES = 8 << 30

PICTURE_KEYS = ("images", "image", "imgs", "img", "x", "data", "inputs", "pixelvalues", "arr0")
LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr1")


class NpzLoader(DataLoader):
    name = "npz"
    reads = "pictures in .npz files"

    def load(self, path: Path, spec: DataSpec, split: str) -> Source | None:
        if not path.is_file() or path.suffix.lower() != ".npz":
            return None
        try:
            with zipfile.ZipFile(path) as archive:
                members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
                pictures, labels = pick_keys(members, split, path.name)
                arrays = {}
                for key in filter(None, (pictures, labels)):
                    if members[key].file_size > MOST_ARRAY_BYTES:
                        raise InputError(f"{key} in {path.name} unpacks to over the limit of 8 GiB")
                    with archive.open(members[key]) as stream:
                        arrays[key] = np.lib.format.read_array(stream, allow_pickle=False)
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
            raise InputError(f"cannot read {path.name}: {first_line(error)}") from error
        where = f"{pictures} in {path.name}"
        source = array_source(path.name, where, arrays[pictures], arrays.get(labels or ""), spec)
        return replace(source, digest=file_digest(path))


def pick_keys(keys: Collection[str], split: str, where: str) -> tuple[str, str | None]:
    """The keys of a split's pictures and labels, such as train_images or X_train, or else x."""
    for part in (split, ""):
        if pictures := _find(keys, PICTURE_KEYS, part, where):
            return pictures, _find(keys, LABEL_KEYS, part, where)
    raise InputError(
        f"{where} has no {split} pictures: its keys are {listing(keys)}; name them "
        f"{split}_images and {split}_labels, or images and labels"
    )


def _find(keys: Collection[str], words: Sequence[str], split: str, where: str) -> str | None:
    spellings = {spelling for word in words for spelling in (split + word, word + split)}
    found = [key for key in keys if re.sub(r"[\W_]", "", key.lower()) in spellings]
    if len(found) > 1:
        raise InputError(f"{where} has {listing(found)}, and it is not clear which one to read")
    return found[0] if found else None
