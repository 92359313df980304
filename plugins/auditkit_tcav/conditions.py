"""Which rows of a table meet conditions. A condition is data, and is never evaluated as code."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit.plugin import Dataset, InputError, suggestion
from auditkit_tcav.settings import Cell, Condition, TcavContext

Mask = NDArray[np.bool_]


def conditions_of(context: TcavContext, concept: str) -> list[Condition]:
    """Empty for a set of examples."""
    definition = context.settings.concepts[concept]
    if isinstance(definition, str):
        return []
    return [definition] if isinstance(definition, Condition) else definition


def rows_with(context: TcavContext, concept: str, data: Dataset) -> tuple[Mask, Mask]:
    """`part_rows` for a split that need not hold the concept's values, or even its columns."""
    conditions = conditions_of(context, concept)
    if any(condition.column not in data.table for condition in conditions):
        return np.zeros(len(data), bool), np.zeros(len(data), bool)
    return part_rows(data.table, conditions, f"methods.tcav.concepts.{concept}", must_occur=False)


def part_rows(
    table: pd.DataFrame, conditions: Sequence[Condition], key: str, must_occur: bool = True
) -> tuple[Mask, Mask]:
    """The rows that meet every condition, and those that break one. A missing cell does neither."""
    meets, breaks = np.ones(len(table), bool), np.zeros(len(table), bool)
    for condition in conditions:
        if condition.column not in table:
            hint = suggestion(condition.column, map(str, table.columns))
            raise InputError(f"{key}: the data has no column {condition.column!r}; {hint}")
        column = table[condition.column]
        holds = _holds(column, condition, key, must_occur)
        meets &= holds
        breaks |= ~holds & column.notna().to_numpy()
    return meets, breaks


def _holds(column: pd.Series, condition: Condition, key: str, must_occur: bool) -> Mask:
    wanted = condition.one_of or ([] if condition.equals is None else [condition.equals])
    if wanted:
        codes, values = pd.factorize(column)
        spellings = [_spelling(value) for value in values]
        for value in wanted:
            if must_occur and _spelling(value) not in spellings:
                hint = suggestion(str(value), map(str, values))
                raise InputError(f"{key}: no row has {value!r} in {condition.column!r}; {hint}")
        accepted = set(map(_spelling, wanted))
        return np.isin(codes, [code for code, seen in enumerate(spellings) if seen in accepted])
    try:
        numbers = column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise InputError(
            f"{key}: min and max need numbers, and {condition.column!r} holds text; use one_of"
        ) from None
    low = -np.inf if condition.min is None else condition.min
    high = np.inf if condition.max is None else condition.max
    within: Mask = (numbers >= low) & (numbers <= high)
    return within


def _spelling(value: Cell) -> str:
    """The same for 1, 1.0 and "1", and whatever the letter case."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value).strip().casefold()
