"""Arrays and torch data sets that are in memory."""

import hashlib
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from auditkit.plugin import (
    DataLoader,
    DataSpec,
    Images,
    Indices,
    InputError,
    Source,
    first_line,
    frame_digest,
)
from auditkit_images import arrays
from auditkit_images.decoding import Unreadable, as_shown
from auditkit_images.npz import pick_keys

_CASES_READ_TWICE = 16


class MemoryLoader(DataLoader):
    name = "arrays"
    reads = "arrays and torch data sets in memory"

    def load(self, path: Path, spec: DataSpec, split: str) -> Source | None:
        return None

    def adopt(self, data: object, spec: DataSpec, split: str) -> Source | None:
        name = f"the {split} data in memory"
        if torch_data := sys.modules.get("torch.utils.data"):  # or `data` cannot be torch's
            if isinstance(data, torch_data.DataLoader):
                data = _dataset_of(data, name)
            if isinstance(data, torch_data.IterableDataset):
                raise InputError(
                    f"{name} is an IterableDataset, whose cases have no fixed positions"
                )
            if isinstance(data, torch_data.TensorDataset):
                data = data.tensors
            if isinstance(data, torch_data.Dataset):
                return _from_items(data, spec, split, name)
        if not isinstance(data, tuple | Mapping):
            return None
        inputs, labels = _inputs_and_labels(data, split, name)
        if isinstance(inputs, list | tuple):
            if len(inputs) != len(labels):
                raise InputError(f"{name} has {len(inputs):,} cases but {len(labels):,} labels")
            return _from_items(list(zip(inputs, labels, strict=True)), spec, split, name)
        if np.ndim(inputs) == 2:
            return _table(inputs, _array(labels), spec, name)
        return arrays.array_source(name, name, _array(inputs), _array(labels), spec)


class ItemImages(Images):
    """The pictures of a data set, fetched when needed and held to what they were at first."""

    def __init__(self, items: Any, split: str, name: str) -> None:
        self._items, self._split, self._name = items, split, name
        self._hashes: list[bytes] = []
        self.labels: list[NDArray[Any]] = []
        self.rounded = False
        with _randomness_kept():
            for row in range(len(items)):
                image, label = self._fetch(row)
                self._hashes.append(_hash(image))
                self.labels.append(_array(label).reshape(-1))
                self.most_pixels = max(self.most_pixels, image.width * image.height)
            self.take(np.arange(_CASES_READ_TWICE) % len(items))

    def __len__(self) -> int:
        return len(self._hashes)

    def take(self, rows: Indices) -> list[Image.Image]:
        with _randomness_kept():
            images = [self._fetch(int(row))[0] for row in rows]
        if any(_hash(image) != self._hashes[row] for row, image in zip(rows, images, strict=True)):
            raise InputError(
                f"{self._name} gives another picture each time a case is read; "
                "remove its random transforms"
            )
        return images

    def name(self, row: int) -> str:
        return f"item {row}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self._hashes)).hexdigest()

    def _fetch(self, row: int) -> tuple[Image.Image, Any]:
        picture, label = _item(self._items, row, self._split, self._name)
        where = f"item {row} of {self._name}"
        if isinstance(picture, Image.Image):
            try:
                return as_shown(picture.copy()), label
            except Unreadable as error:
                raise InputError(f"cannot read {where}: {error}") from error
        pixels, rounded = arrays.eight_bit(
            arrays.channels_last(_array(picture)[None], where), where
        )
        self.rounded = self.rounded or rounded
        return arrays.to_picture(pixels[0]), label


def _dataset_of(loader: Any, name: str) -> object:
    from torch.utils import data as torch_data

    if isinstance(loader.dataset, torch_data.IterableDataset):
        return loader.dataset
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler or loader.sampler)
    if not isinstance(sampler, torch_data.SequentialSampler):
        raise InputError(
            f"{name} is a DataLoader that shuffles or samples ({type(sampler).__name__}), so its "
            "cases have no fixed positions; pass its .dataset, or a Subset of it"
        )
    if loader.collate_fn not in (torch_data.default_collate, torch_data.default_convert):
        raise InputError(
            f"{name} is a DataLoader with its own collate_fn; pass its .dataset, and do that work "
            "in [model] encode"
        )
    return loader.dataset


def _from_items(items: Any, spec: DataSpec, split: str, name: str) -> Source:
    if not len(items):
        raise InputError(f"{name} holds no cases")
    with _randomness_kept():
        first = _item(items, 0, split, name)[0]
        if isinstance(first, str) or (not isinstance(first, Image.Image) and np.ndim(first) == 1):
            pairs = [_item(items, row, split, name) for row in range(len(items))]
            labels = np.stack([_array(label) for _, label in pairs])
            if not isinstance(first, str):
                return _table(np.stack([_array(row) for row, _ in pairs]), labels, spec, name)
            if spec.text is None:
                raise InputError(f'{name} holds texts; say so with [data] text = "text"')
            return _table(pd.DataFrame({spec.text: [t for t, _ in pairs]}), labels, spec, name)
    images = ItemImages(items, split, name)
    assumptions = [arrays.rounding_remark(name)] if images.rounded else []
    return arrays.labelled(name, images, np.stack(images.labels), spec, assumptions)


def _table(inputs: Any, labels: NDArray[Any], spec: DataSpec, name: str) -> Source:
    """Rows of numbers are a table, with the columns x0, x1 and so on."""
    if isinstance(inputs, pd.DataFrame):
        frame = inputs.reset_index(drop=True).rename(columns=str)
    else:
        frame = pd.DataFrame(_array(inputs)).add_prefix("x")
    target = spec.target or "label"
    if target in frame.columns:
        raise InputError(f"{name} has a column {target!r} among its inputs, as well as labels")
    frame = frame.assign(**{target: arrays.label_column(labels, len(frame), name)})
    return Source(name, frame_digest(frame), frame, target=target)


def _item(items: Any, row: int, split: str, name: str) -> tuple[Any, Any]:
    try:
        item = items[row]
    except Exception as error:
        raise InputError(f"cannot read item {row} of {name}: {first_line(error)}") from error
    return _inputs_and_labels(item, split, f"item {row} of {name}")


def _inputs_and_labels(pair: object, split: str, where: str) -> tuple[Any, Any]:
    if isinstance(pair, Mapping):
        inputs, labels = pick_keys(pair, split, where)
        if labels is not None:
            return pair[inputs], pair[labels]
    elif isinstance(pair, Sequence) and len(pair) == 2:
        return pair[0], pair[1]
    raise InputError(f'{where} must be a pair (input, label), or have the keys "image" and "label"')


def _array(values: Any) -> NDArray[Any]:
    if (torch := sys.modules.get("torch")) and isinstance(values, torch.Tensor):
        values = values.float() if values.dtype == torch.bfloat16 else values
        return values.numpy(force=True)  # type: ignore[no-any-return]
    return np.asarray(values)


def _hash(image: Image.Image) -> bytes:
    return hashlib.sha256(str(image.size).encode() + image.tobytes()).digest()


@contextmanager
def _randomness_kept() -> Iterator[None]:
    """A data set's transforms may draw from any of the global generators."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch = sys.modules.get("torch")
    try:
        with torch.random.fork_rng(devices=[]) if torch else nullcontext():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
