"""Shared passes: each case goes through the model once, however many methods ask."""

import io
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from auditkit.engine.executor import Executor
from auditkit.errors import InputError, first_line
from auditkit.subject.arrays import LARGEST, Floats, Indices, Matrix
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
        self.kept: dict[Hashable, Any] = {}
        """What one method has left for others, through `Context.once`."""
        self._awaited: dict[str, tuple[str, Indices]] = {}
        self._seen: dict[tuple[str, str], dict[int, Floats]] = {}

    def outputs(self, data: Dataset) -> Outputs:
        if data.split not in self.computed:
            shards = batches(len(data), self._model.batch_size)
            label = f"Predicting on the {data.split} data"
            parts = self._map(data, shards, self._awaited.pop(data.split, None), label)
            self.computed[data.split] = Outputs(
                **{name: _stack([getattr(part, name) for part in parts]) for name in _SHARED}
            )
        return self.computed[data.split]

    def amounts(self, data: Dataset) -> Floats:
        if (amounts := self.outputs(data).amounts) is None:
            raise TypeError("a classifier predicts no amount")
        return amounts

    def await_activations(self, data: Dataset, layer: str, rows: Indices) -> None:
        if (network := self._model.network) is self._model and network.ignores_hooks:
            self._awaited[data.split] = layer, rows

    def activations(self, data: Dataset, layer: str, rows: Indices) -> Floats:
        """Of distinct rows, each handed over once. Any not awaited take a pass of their own."""
        seen = self._seen.setdefault((data.split, layer), {})
        if len(absent := np.setdiff1d(rows, list(seen))):
            shards = _in_their_places(absent, len(data), self._model.batch_size)
            self._map(data, shards, (layer, absent), f"Reading the layer {layer}")
        return np.stack([seen.pop(row) for row in rows.tolist()])

    def _map(
        self, data: Dataset, shards: list[Indices], watch: tuple[str, Indices] | None, label: str
    ) -> list[Outputs]:
        parts = self._executor.map(partial(self._run, data, watch), shards, label)
        for part in parts if watch else []:
            for layer, by_row in part.activations.items():
                self._seen.setdefault((data.split, layer), {}).update(by_row)
        return parts

    def _run(self, data: Dataset, watch: tuple[str, Indices] | None, rows: Indices) -> Outputs:
        try:
            batch, network = data.inputs.take(rows), self._model.network
            if watch and network and len(places := np.flatnonzero(np.isin(rows, watch[1]))):
                with network.watching(watch[0], places) as seen:
                    outputs = network.outputs(batch)
                by_row = dict(zip(rows[places].tolist(), seen[0], strict=True))
                outputs = replace(outputs, activations={watch[0]: by_row})
            else:
                outputs = self._model.outputs(batch)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"the model does not fit {data.identity.source}: {first_line(error)}"
            ) from error
        if not (usable := (np.abs(outputs.predictions) < LARGEST).all(axis=1)).all():
            raise InputError(
                f"the model's output for {data.case(rows[usable.argmin()])} in "
                f"{data.identity.source} is not a number, or is beyond {LARGEST:g}; does the case "
                "have a missing value, or a code for one?"
            )
        return outputs


def _in_their_places(rows: Indices, count: int, size: int) -> list[Indices]:
    """Few batches in which each row has the place, and the company in number, that it has in a
    whole pass. Its last bits can depend on those, but not on which cases are beside it."""
    last = count - count % size
    by_place = [rows[(rows % size == place) & (rows < last)] for place in range(min(size, last))]
    packed = np.tile(np.arange(size), (max(map(len, by_place), default=0), 1))
    for place, own in enumerate(by_place):
        packed[: len(own), place] = own
    return [*packed, *([np.arange(last, count)] if rows.max() >= last else [])]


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
