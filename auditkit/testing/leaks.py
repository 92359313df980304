"""Look for a subject's personal data in what stays outside the annex."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from auditkit import stats
from auditkit.evidence.exhibits import Table
from auditkit.evidence.records import Evidence
from auditkit.subject.data import Dataset, Images, Rows, Texts
from auditkit.subject.subject import Subject

_TELLING_DIGITS = 6
_TELLING_CORRELATION = 0.999
_TELLING_LENGTH = 6


def leaks(subject: Subject, evidence: Evidence, arrays: dict[str, Any]) -> Iterator[str]:
    """It finds the common mistakes. It cannot prove that nothing can be worked out."""
    text = evidence.model_dump_json(exclude={"model_digest", "data_digests", "inputs"})
    numbers = {_rounded(float(found)) for found in re.findall(r"-?\d+\.\d{5,}", text)}
    for data in subject.splits.values():
        for row, secret in _secrets(data):
            if len(secret) >= _TELLING_LENGTH and secret in text:
                yield f"the evidence holds the id, file name or text of {data.case(row)}"
        for column, values in _measurements(data):
            rounded = [_rounded(value) for value in values if value != round(value, 4)]
            if numbers.intersection(rounded):
                yield f"the evidence holds a value of {column!r} from the {data.split} data"
        for name, array in arrays.items():
            if _gives_rows_away(np.asarray(array), data):
                yield f"the array {name!r} gives away the {data.split} cases' values or labels"
    for exhibit in evidence.exhibits:
        for cells in exhibit.rows if isinstance(exhibit, Table) else []:
            texts = {cell for cell in cells if isinstance(cell, str)}
            names_case = any(re.fullmatch(r"(train|test):\d+", cell) for cell in texts)
            if names_case and texts & set(subject.classes):
                yield f"the table {exhibit.title!r} gives a case's class, and is not personal"


def _rounded(value: float) -> str:
    return f"{value:.{_TELLING_DIGITS}g}"


def _secrets(data: Dataset) -> Iterator[tuple[int, str]]:
    yield from enumerate([] if data.ids is None else data.ids)
    if isinstance(data.inputs, Texts):
        yield from enumerate(data.inputs.texts)
    if isinstance(data.inputs, Images):
        yield from ((row, data.inputs.name(row)) for row in range(len(data)))


def _measurements(data: Dataset) -> Iterator[tuple[str, Any]]:
    if isinstance(data.inputs, Rows):
        for column, values in data.inputs.frame.select_dtypes("float").items():
            yield column, values.fillna(values.mean()).to_numpy()


def _gives_rows_away(array: Any, data: Dataset) -> bool:
    """A linear model's attributions are the rows, rescaled: hence correlation, not equality."""
    if len(data) not in array.shape or array.dtype.kind not in "biuf":
        return False
    vectors = np.moveaxis(array, array.shape.index(len(data)), -1).reshape(-1, len(data))
    if data.labels.dtype.kind == "i" and any(stats.tells_labels(v, data.labels) for v in vectors):
        return True
    known = [data.labels, *(values for _, values in _measurements(data))]
    if isinstance(data.inputs, Images):
        known.append(
            [np.asarray(image)[0, 0, 0] for image in data.inputs.take(np.arange(len(data)))]
        )
    with np.errstate(invalid="ignore", divide="ignore"):
        return any(
            abs(np.corrcoef(vector, values)[0, 1]) > _TELLING_CORRELATION
            for vector in vectors
            for values in known
        )
