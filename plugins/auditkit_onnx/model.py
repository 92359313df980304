"""An ONNX graph that scores the rows of a table."""

import copy
import hashlib
import re
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd

from auditkit.plugin import (
    Batch,
    Column,
    InputError,
    ModelIdentity,
    ModelSpec,
    ScoredModel,
    first_line,
)
from auditkit_onnx import graph
from auditkit_onnx.graph import Input

_MISSING_AS_TEXT = ("nan", "None")  # how skl2onnx writes a category that was a missing value


class OnnxModel(ScoredModel):
    """The table's columns fill the inputs in order. Inputs of one column each give their names."""

    def __init__(self, model: Any, spec: ModelSpec) -> None:
        self.output_kind = spec.outputs
        self._inputs = graph.inputs(model.graph)
        self._output, self.classes = graph.scores_and_classes(model.graph)
        self.task = graph.task(model.graph) or spec.task or "classification"
        self._session = _open(model, self._output)
        producer = f"{model.producer_name} {model.producer_version}".strip()
        self.identity = ModelIdentity(
            description=f"ONNX graph, {len(model.graph.node):,} nodes",
            digest=hashlib.sha256(model.SerializeToString(deterministic=True)).hexdigest(),
            facts={"Loaded with": f"ONNX Runtime {onnxruntime.__version__}"}
            | ({"Saved with": producer[:80]} if producer else {}),
        )
        self._blanks: dict[int, str] = {}
        self.default_column = _column(self._inputs[0].dtype, None)
        if all(entry.width for entry in self._inputs):
            self._name_columns(model.graph, spec.columns)

    def _name_columns(self, nodes: Any, given: list[str] | None) -> None:
        widths = {entry.name: entry.width or 0 for entry in self._inputs}
        dtypes = [entry.dtype for entry in self._inputs for _ in range(widths[entry.name])]
        known = graph.categories(nodes, widths)
        self.input_width = len(dtypes)
        for at, values in known.items():
            self._blanks[at] = next((text for text in _MISSING_AS_TEXT if text in values), "")
        names = given or (list(widths) if len(widths) == len(dtypes) > 1 else None)
        if names is not None and sorted(names) == sorted(widths):
            names = list(widths)  # they are the inputs' own names, in whatever order
        if names is None and len(set(dtypes)) > 1:
            raise InputError(
                f"the ONNX model takes {len(dtypes)} columns in {len(widths)} inputs; list them "
                "in the order of the inputs in [model] columns"
            )
        if names is not None and len(names) == len(dtypes):
            self.columns = {
                name: _column(dtypes[at], known.get(at)) for at, name in enumerate(names)
            }

    def stored_name(self, column: str) -> str:
        """skl2onnx makes identifiers of the names."""
        return re.sub(r"^(?=\d)", "_", re.sub(r"[^\w+]", "_", column))

    def scores(self, batch: Batch) -> Any:
        feed, start = {}, 0
        for entry in self._inputs:
            end = start + (entry.width or batch.shape[1])
            cells = self._cells(entry, batch.iloc[:, start:end], start)
            feed[entry.name], start = cells[:, 0] if entry.is_flat else cells, end
        count, parts = len(batch), []
        if (size := self._inputs[0].rows) is None:
            return self._session.run([self._output], feed)[0]
        for first in range(0, count, size):  # exported for a fixed number of cases
            rows = np.arange(first, first + size).clip(max=count - 1)
            part = self._session.run([self._output], {k: v[rows] for k, v in feed.items()})[0]
            parts.append(np.reshape(part, (size, -1)))
        return np.concatenate(parts)[:count]

    def _cells(self, entry: Input, frame: pd.DataFrame, start: int) -> Any:
        if entry.dtype.kind == "O":
            columns = [
                _texts(column, self._blanks.get(at, ""))
                for at, (_, column) in enumerate(frame.items(), start)
            ]
            return np.column_stack(columns)
        if entry.dtype.kind == "f":
            return frame.to_numpy(entry.dtype, na_value=np.nan)
        numbers = frame.to_numpy(np.float64, na_value=np.nan)
        if (wrong := numbers != np.trunc(numbers)).any():
            raise InputError(
                f"column {frame.columns[wrong.any(axis=0)][0]!r} has fractions or missing values, "
                "but the ONNX model takes only whole numbers there"
            )
        return frame.to_numpy(entry.dtype)


def _texts(column: pd.Series, blank: str) -> Any:
    codes, values = pd.factorize(column)
    return np.array([*map(str, values), blank], dtype=object)[codes]


def _column(dtype: np.dtype[Any], categories: tuple[Any, ...] | None) -> Column:
    return Column(numeric=dtype.kind != "O", categories=categories, text=dtype.kind == "O")


def _open(model: Any, output: str) -> Any:
    """A session that computes the scores alone."""
    model = copy.deepcopy(model)
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    del model.graph.output[:], model.graph.value_info[:]
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(output))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    # Idle threads that spin would slow the methods' own work between calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
    except Exception as error:
        raise InputError(
            f"ONNX Runtime {onnxruntime.__version__} cannot run the model: {first_line(error)}"
        ) from error
