"""Shared passes: each case goes through the model once, however many methods ask."""

import io
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse

from auditkit.engine.executor import Executor
from auditkit.errors import InputError, first_line
from auditkit.subject.arrays import Floats, Indices, Matrix
from auditkit.subject.data import Dataset
from auditkit.subject.model import Model, Outputs

_SHARED = ("probabilities", "logits", "embeddings", "amounts")


def batches(rows: int | Indices, size: int) -> list[Indices]:
    """Cut row positions, or the first so many, into runs of at most `size`."""
    positions = np.arange(rows) if isinstance(rows, int) else rows
    return [positions[start : start + size] for start in range(0, len(positions), size)]


class Passes:
    def __init__(self, model: Model, executor: Executor) -> None:
        self._model = model
        self._executor = executor
        self.computed: dict[str, Outputs] = {}

    def outputs(self, data: Dataset) -> Outputs:
        if data.split not in self.computed:
            shards = batches(len(data), self._model.batch_size)
            label = f"Predicting on the {data.split} data"
            parts = self._executor.map(partial(self._run, data), shards, label)
            self.computed[data.split] = Outputs(
                **{name: _stack([getattr(part, name) for part in parts]) for name in _SHARED}
            )
        return self.computed[data.split]

    def amounts(self, data: Dataset) -> Floats:
        if (amounts := self.outputs(data).amounts) is None:
            raise TypeError("a classifier predicts no amount")
        return amounts

    def _run(self, data: Dataset, rows: Indices) -> Outputs:
        try:
            outputs = self._model.outputs(data.inputs.take(rows))
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"the model does not fit {data.identity.source}: {first_line(error)}"
            ) from error
        if not (finite := np.isfinite(outputs.predictions).all(axis=1)).all():
            raise InputError(
                f"the model's output for {data.case(rows[finite.argmin()])} in "
                f"{data.identity.source} is not a number; does the case have a missing value?"
            )
        return outputs


def _stack(parts: Sequence[Matrix]) -> Matrix:
    """Join batches into one array, read-only because all methods share it."""
    if any(part is None for part in parts):
        return None
    if any(sparse.issparse(part) for part in parts):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    whole = np.concatenate(parts)
    whole.flags.writeable = False
    return whole


def to_bytes(outputs: Outputs) -> bytes:
    arrays = {name: getattr(outputs, name) for name in _SHARED}
    if sparse.issparse(matrix := outputs.embeddings):
        arrays["embeddings"] = None
        arrays |= {part: getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}
    content = io.BytesIO()
    np.savez(content, **{name: array for name, array in arrays.items() if array is not None})
    return content.getvalue()


def from_bytes(content: bytes) -> Outputs:
    arrays = dict(np.load(io.BytesIO(content)))
    if "indptr" in arrays:
        parts = (arrays["data"], arrays["indices"], arrays["indptr"])
        arrays["embeddings"] = sparse.csr_array(parts, shape=tuple(arrays["shape"]))
    return Outputs(**{name: _stack([arrays.get(name)]) for name in _SHARED})
