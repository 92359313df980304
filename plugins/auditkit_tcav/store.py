"""The examples' activations at one layer, in memory or, where they do not fit, on disk."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from auditkit.plugin import Floats
from auditkit_tcav.settings import TcavContext

MEMORY_BYTES = 1 << 30
BLOCK_BYTES = 1 << 26
WAVE_BYTES = 1 << 27

Shard = TypeVar("Shard")
Value = TypeVar("Value")


class Store:
    """Rows are kept relative to the first, so that a large common part costs no precision.

    Only sums of rows whose weights add up to zero are ever used, and those do not change.
    """

    def __init__(self, count: int, origin: Floats, on_disk: bool) -> None:
        self.origin = origin.copy()
        self._shape = (count, len(origin))
        self._filled = 0
        self._file = tempfile.TemporaryFile() if on_disk else None  # noqa: SIM115
        self._rows = None if on_disk else np.empty(self._shape, np.float32)

    def append(self, rows: Floats) -> None:
        if self._file is not None:
            self._file.write(np.ascontiguousarray(rows - self.origin, np.float32).data)
            self._file.flush()
        elif self._rows is not None:
            np.subtract(rows, self.origin, out=self._rows[self._filled :][: len(rows)])
        self._filled += len(rows)

    def close(self) -> None:
        self._rows = None
        if self._file is not None:
            self._file.close()

    def gram(self) -> Floats:
        """The inner product of every example with every other."""
        total = np.zeros((self._shape[0],) * 2)
        for _, block in self._blocks():
            total += block @ block.T
        return total

    def project(self, vectors: Floats) -> Floats:
        """``[vectors, examples]``: each vector's inner product with each example."""
        total = np.zeros((len(vectors), self._shape[0]))
        for columns, block in self._blocks():
            total += vectors[:, columns].astype(np.float32, copy=False) @ block.T
        return total

    def combine(self, weights: Floats) -> Floats:
        """``[sums, width]``: weighted sums of the examples."""
        return np.hstack([weights.astype(np.float32) @ block for _, block in self._blocks()])

    def _blocks(self) -> Iterator[tuple[slice, Floats]]:
        step = max(BLOCK_BYTES // (4 * self._shape[0]), 1)
        for start in range(0, self._shape[1], step):
            columns, rows = slice(start, start + step), self._rows
            if self._file is not None:
                # Mapped anew for each block, so that the pages of earlier blocks are let go.
                rows = np.memmap(self._file, np.float32, "r", shape=self._shape)
            assert rows is not None
            yield columns, np.asarray(rows[:, columns])


def in_waves(
    context: TcavContext,
    function: Callable[[Shard], Value],
    shards: Sequence[Shard],
    shard_bytes: int,
    label: str,
) -> Iterator[list[Value]]:
    """`context.map` for results that are too large to hold all at once."""
    size = max(WAVE_BYTES // max(shard_bytes, 1), 1)
    for start in range(0, len(shards), size):
        progress = f" ({start / len(shards):.0%} done)" if len(shards) > size else ""
        yield context.map(function, shards[start : start + size], label + progress)
