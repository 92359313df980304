"""Read from an ONNX graph its inputs, its scores, its classes and its categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from auditkit.plugin import InputError, listing

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
_KEEP_COLUMNS = ("Cast", "Identity", "Reshape")
_CLASS_LABELS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    rows: int | None
    """None if it takes any number of cases at once."""
    width: int | None
    is_flat: bool


def inputs(graph: Any) -> list[Input]:
    constants, found = {tensor.name for tensor in graph.initializer}, []
    for value in graph.input:
        if value.name in constants:
            continue
        tensor = value.type.tensor_type
        shape = [size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim]
        if not tensor.elem_type or len(shape) > 2:
            raise InputError(
                f"the ONNX input {value.name!r} is not a table of cases and columns; "
                "a function from [model] factory can feed any other kind"
            )
        rows, width = [*shape, 1][:2] if shape else (None, None)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        found.append(Input(value.name, dtype, rows, width, len(shape) == 1))
    if not found or (len(found) > 1 and any(entry.width is None for entry in found)):
        raise InputError("the ONNX model does not say how many columns its inputs take")
    return found


def scores_and_classes(graph: Any) -> tuple[str, list[Any] | None]:
    """The tensor of scores, from before any ZipMap turns each row into a dictionary."""
    maps = [node for node in graph.node if node.op_type == "ZipMap"]
    names = [node.input[0] for node in maps] or [
        value.name for value in graph.output if value.type.tensor_type.elem_type in _FLOATS
    ]
    if len(names) > 1:
        names = [name for name in names if "prob" in name.lower()] or names
    if len(names) != 1:
        outputs = listing(value.name for value in graph.output)
        raise InputError(f"the ONNX model needs exactly one output of scores, but has {outputs}")
    return names[0], _labels(maps[0]) if maps else _final_labels(graph)


def task(graph: Any) -> Literal["classification", "regression"] | None:
    """None where the graph does not say."""
    if _classifiers(graph) or any(node.op_type == "ZipMap" for node in graph.node):
        return "classification"
    return "regression" if _is_regression(graph) else None


def _classifiers(graph: Any) -> list[Any]:
    return [node for node in graph.node if node.op_type.endswith("Classifier")]


def _is_regression(graph: Any) -> bool:
    """A lone output that comes straight from a regressor, with no sigmoid or softmax."""
    node = _maker(graph, graph.output[0].name)
    return (
        len(graph.output) == 1
        and node is not None
        and node.op_type.endswith("Regressor")
        and _attributes(node).get("post_transform", b"NONE") == b"NONE"
    )


def _final_labels(graph: Any) -> list[Any] | None:
    """The list from which the predicted label is taken. Inner classifiers may have their own."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for output in graph.output:
        node = _maker(graph, output.name)
        if node is None or output.type.tensor_type.elem_type in _FLOATS:
            continue
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in constants:
            return list(numpy_helper.to_array(constants[node.input[0]]).ravel().tolist())
        return _labels(node)
    return None


def _maker(graph: Any, name: str) -> Any:
    makers = {output: node for node in graph.node for output in node.output}
    node = makers.get(name)
    while node is not None and node.op_type in _KEEP_COLUMNS:
        node = makers.get(node.input[0])
    return node


def _labels(node: Any) -> list[Any] | None:
    attributes = _attributes(node)
    return next((_decoded(attributes[key]) for key in _CLASS_LABELS if attributes.get(key)), None)


def categories(graph: Any, widths: dict[str, int]) -> dict[int, tuple[Any, ...]]:
    """Follow the columns, by position, through the nodes that only rearrange them, to encoders."""
    constants = {t.name: t for t in graph.initializer}
    ends = np.cumsum(list(widths.values()))
    held = {n: np.arange(end - widths[n], end) for n, end in zip(widths, ends, strict=True)}
    found: dict[int, tuple[Any, ...]] = {}
    for node in graph.node:
        known = [held[name] for name in node.input if name in held]
        if not known:
            continue
        kind, first = node.op_type, known[0]
        attributes = _attributes(node) if kind in ("Concat", "Gather") or "Encoder" in kind else {}
        across = attributes.get("axis", 0) in (1, -1)
        picks = kind == "ArrayFeatureExtractor" or (kind == "Gather" and across)
        if kind in _KEEP_COLUMNS:
            held[node.output[0]] = first
        elif kind == "Concat" and across and len(known) == len(node.input):
            held[node.output[0]] = np.concatenate(known)
        elif picks and node.input[1] in constants:
            chosen = numpy_helper.to_array(constants[node.input[1]]).ravel()
            held[node.output[0]] = first.take(chosen, mode="wrap")
        elif kind == "Where" and node.input[2] in held:  # an imputer, which keeps other values
            held[node.output[0]] = held[node.input[2]]
        elif len(first) == 1 and (values := _encoded_values(kind, attributes)):
            found[int(first[0])] = tuple(dict.fromkeys([*found.get(int(first[0]), ()), *values]))
    return found


def _encoded_values(kind: str, attributes: dict[str, Any]) -> list[Any]:
    prefix = {"OneHotEncoder": "cats_", "LabelEncoder": "keys_"}.get(kind)
    lists = [
        v for k, v in attributes.items() if prefix and k.startswith(prefix) and "tensor" not in k
    ]
    # With a single key, a LabelEncoder is looking for the mark of a missing value.
    return next((_decoded(values) for values in lists if len(values) > 1), [])


def _attributes(node: Any) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _decoded(values: Sequence[Any]) -> list[Any]:
    return [value.decode() if isinstance(value, bytes) else value for value in values]
