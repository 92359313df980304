"""Read a regression's target, and refuse what makes sense for classes only."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from auditkit.config import Config, DataSpec
from auditkit.errors import InputError
from auditkit.subject.arrays import Floats
from auditkit.subject.columns import find_column, typed_column
from auditkit.subject.data import Deployed
from auditkit.subject.loaders import Source
from auditkit.subject.model import Column, Model
from auditkit.subject.task import Regression

_MOST_NUMBERED_CLASSES = 9


def check_regression(config: Config, is_table: bool) -> None:
    if not is_table:
        raise InputError("a regression can be audited on a table only, not on pictures or text")
    model, words = config.model, config.vocabulary
    for key, value in {
        "[model] positive": model.positive,
        "[model] threshold": model.threshold,
        "[model] classes": model.classes,
        "[model] outputs": model.outputs,
        "[data] labels": config.data.labels,
        "[vocabulary] classes": words.classes,
        "[vocabulary] refusal": words.refusal,
    }.items():
        if value:
            raise InputError(f"remove {key}: the model is a regression, which has no classes")


def read_amounts(source: Source, target: str, spec: DataSpec) -> Floats:
    amounts = _numbers(source, target, spec)
    if (lacking := ~np.isfinite(amounts)).any():
        raise InputError(
            f"{source.name}, data row {lacking.argmax() + 1}: there is no amount in {target!r} "
            f"({lacking.sum()} of {len(lacking)} rows have none)"
        )
    return amounts


def settle_regression(target: str, amounts: Floats) -> tuple[Regression, list[str]]:
    """From the test cases alone, on which some methods promise to depend."""
    spread = amounts.std() if np.ptp(amounts) else abs(amounts[0]) or 1.0
    remark = f"The model is audited as a regression, although {target!r} has only two values."
    return Regression(target, float(spread)), [remark] if len(np.unique(amounts)) == 2 else []


def read_deployed_amounts(source: Source, spec: DataSpec) -> Deployed | None:
    """Blank cells are skipped."""
    if spec.predictions is None:
        return None
    column = find_column(source, spec.predictions, "[data] predictions")
    amounts = _numbers(source, column, spec)
    if not len(rows := np.flatnonzero(np.isfinite(amounts))):
        raise InputError(f"{source.name}: the column {column!r} in [data] predictions is empty")
    return Deployed(rows, amounts=amounts[rows])


@contextmanager
def suggesting_regression(
    model: Model, config: Config, source: Source, target: str
) -> Iterator[None]:
    """Where a model that names no classes does not fit a target of many numbers, say why."""
    try:
        yield
    except InputError as fault:
        spec = config.model
        if spec.task or spec.classes or model.classes is not None or model.task == "regression":
            raise
        if source.images is not None or config.data.text is not None:
            raise
        try:
            values = np.unique(_numbers(source, target, config.data))
        except InputError:
            raise fault from None
        if len(values) <= _MOST_NUMBERED_CLASSES and not (values % 1 > 0).any():
            raise
        raise InputError(
            f"{fault}. The target {target!r} looks like an amount: if the model predicts it, set "
            '[model] task = "regression"'
        ) from fault


def _numbers(source: Source, column: str, spec: DataSpec) -> Floats:
    """NaN where a cell is empty."""
    [cells] = typed_column([source], column, Column(numeric=True), spec)
    if cells.dtype.kind not in "biuf":
        raise InputError(f"{source.name}: {column!r} must hold plain numbers, not {cells.dtype}")
    numbers: Floats = cells.to_numpy(np.float64, na_value=np.nan, copy=True)
    return numbers
