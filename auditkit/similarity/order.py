"""Random draws that follow each case's content, and not its place in the file."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from auditkit.similarity.matches import runs
from auditkit.similarity.row_matches import Keys
from auditkit.similarity.sketches import pixel_digest
from auditkit.subject.arrays import Indices
from auditkit.subject.data import Dataset, Images

if TYPE_CHECKING:
    from auditkit.engine.context import Context

_MOST_PICTURES_READ = 5_000
"""More are told apart by their names, which saves decoding them all."""


def case_seeds(context: "Context[Any]", data: Dataset, purpose: str) -> Keys:
    """A random number for each case. Equal cases get different ones."""
    keys = context.once((case_seeds, data), lambda: _keys(context, data))
    return np.asarray(pd.util.hash_array(keys + context.rng(purpose).integers(2**64, dtype="u8")))


def shuffled_rows(context: "Context[Any]", data: Dataset, purpose: str) -> Indices:
    """All rows at random. The same cases come first in whatever order they were given."""
    return np.argsort(case_seeds(context, data, purpose))


def _keys(context: "Context[Any]", data: Dataset) -> Keys:
    keys = data.case_keys()
    if isinstance(pictures := data.inputs, Images):
        rows = np.arange(len(data))
        if len(data) > _MOST_PICTURES_READ:
            parts = [[pictures.name(row) for row in rows.tolist()]]
        else:
            label = f"Reading the {data.split} data"
            parts = context.map(partial(_digests, pictures), runs(rows, 16), label)
        keys = pd.util.hash_array(np.concatenate(parts, dtype=object))
        keys ^= pd.util.hash_array(data.labels)
    cells, keys = pd.Series(keys), np.array(keys)
    again = cells[cells.duplicated()]
    keys[again.index] += again.groupby(again).cumcount().to_numpy(np.uint64) + 1
    return keys


def _digests(pictures: Images, rows: Indices) -> list[str]:
    return [pixel_digest(picture) for picture in pictures.take(rows)]
