"""Recognise a case among its own would-be precedents: by its person, its id or its content."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_array, hash_pandas_object

from auditkit import kernels
from auditkit.plugin import Context, Dataset, Indices, Rows, Texts, batches
from auditkit.similarity import choose_space
from auditkit_cases.content import pixel_digest

_SHARD = 8_192
_CELLS_AT_ONCE = 1 << 18
_PICTURES_AT_ONCE = 16
_ROUNDING = 1e-4
"""The most that batching moves an embedding, as a share of its squared length."""


@dataclass(frozen=True, eq=False)
class Marks:
    """By split, ``[cases, marks]``. Two cases that share a mark other than 0 are kept apart."""

    by_split: dict[str, Indices]
    by_content: bool
    """Whether equal inputs are taken to mean the same case."""


def mark_cases(datasets: Sequence[Dataset]) -> Marks:
    """The first data set holds the recorded precedents. Pictures get no mark for their content."""
    marks: dict[str, list[Indices]] = {}
    contents = [_content_marks(data) for data in datasets]
    # Where a table is so coarse that most rows have a twin, equal rows are different cases.
    coarse = isinstance(datasets[0].inputs, Rows) and (
        pd.Series(contents[0]).duplicated(keep=False).mean() > 0.5
    )
    start = 1
    for data, content in zip(datasets, contents, strict=True):
        own = marks[data.split] = [start + np.arange(len(data))]
        start += len(data)
        if data.people is not None:
            own.append(data.people + 1)
        if data.ids is not None:
            ids = pd.Series(data.ids, dtype="str").str.strip().fillna("")
            own.append(np.where(ids == "", 0, _hashed(ids)))
        own.append(content * (not coarse))
    return Marks({split: np.column_stack(own) for split, own in marks.items()}, not coarse)


def with_picture_marks(
    context: Context[Any], marks: Marks, datasets: Sequence[Dataset], probes: Dataset, rows: Indices
) -> dict[str, Indices]:
    """Add a mark for the content of those probes that may have a copy, and of the copies."""
    space = choose_space(context, "embedding", datasets)
    wanted, own = space.points(probes, rows), marks.by_split[probes.split][rows]
    least = np.full(len(rows), np.inf)
    for data in datasets:
        for shard in batches(len(data), _SHARD):
            apart = marks.by_split[data.split][shard], own
            distances = kernels.nearest_points(space.points(data, shard), wanted, 1, marks=apart)[0]
            least = np.minimum(least, distances[:, 0])
    if not len(suspects := rows[least <= _ROUNDING * np.square(wanted).sum(axis=1)]):
        return marks.by_split
    extended = {}
    for data in datasets:
        digests, content = (
            picture_digests(context, data, probes, suspects),
            np.zeros(len(data), int),
        )
        content[list(digests)] = _hashed(pd.Series(list(digests.values()), dtype="str"))
        extended[data.split] = np.column_stack([marks.by_split[data.split], content])
    return extended


def picture_digests(
    context: Context[Any], data: Dataset, probes: Dataset, rows: Indices | None = None
) -> dict[int, str]:
    """Equal pictures have equal embeddings, so only those that come close need decoding."""
    space = choose_space(context, "embedding", [data, probes])
    wanted = space.points(probes, np.arange(len(probes)) if rows is None else rows)[None]
    close = []
    for shard in batches(len(data), _SHARD):
        points = space.points(data, shard)
        distances = kernels.min_distances(wanted, points)[0][0]
        close.append(shard[distances <= _ROUNDING * np.square(points).sum(axis=1)])
    return {
        int(row): pixel_digest(picture)
        for few in batches(np.concatenate(close), _PICTURES_AT_ONCE)
        for row, picture in zip(few, data.inputs.take(few), strict=True)
    }


def _content_marks(data: Dataset) -> Indices:
    if isinstance(data.inputs, Texts):
        return _hashed(pd.Series(data.inputs.texts, dtype="str"))
    if not isinstance(data.inputs, Rows):
        return np.zeros(len(data), np.int64)
    frame = data.inputs.frame
    is_number = np.array([dtype.kind in "biuf" for dtype in frame.dtypes])
    numbers, others = frame.loc[:, is_number], frame.loc[:, ~is_number]
    odd = np.random.default_rng(0).integers(2**63, size=numbers.shape[1], dtype=np.uint64) | 1
    marks = np.ones(len(frame), np.uint64)
    if not others.empty:
        marks = hash_pandas_object(others, index=False).to_numpy(copy=True)
    step = max(_CELLS_AT_ONCE // frame.shape[1], 1)
    for start in range(0, len(frame), step):
        # As floats, since a gap turns one split's whole numbers into them. Adding 0 undoes −0.
        block = numbers.iloc[start : start + step].to_numpy(np.float64, na_value=np.nan) + 0.0
        block[np.isnan(block)] = np.nan
        bits = block.view(np.uint64)
        marks[start : start + step] += (bits ^ (bits >> 37)) @ odd
    return marks.view(np.int64)


def _hashed(texts: pd.Series) -> Indices:
    marks: Indices = hash_array(texts.to_numpy(object), categorize=False).view(np.int64)
    return marks
