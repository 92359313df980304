"""Noise and missing values in a table."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.plugin import Context, Floats, Model, Rows
from auditkit_robustness.change import Change

_LEAST_DISTINCT = 8
_MOST_COLUMNS_TRIED = 64
_MOST_CELLS_TRIED = 10_000
_NORMAL_QUARTILE_RANGE = 1.349
_LEAST_NOISE_IN_A_COUNT = 0.2
"""Rounding undoes less than this in 99 cases of 100, and a test of nothing would pass."""


@dataclass(frozen=True)
class Quantity:
    spread: float
    least: float
    most: float
    whole: bool
    often_zero: bool
    """Then zero means "none", which no measurement gets slightly wrong."""


def table_changes(context: Context[Any]) -> tuple[list[Change], list[str]]:
    """The changes, and a sentence for each that cannot be made."""
    model, inputs, size = context.subject.model, context.test.inputs, context.settings.noise
    assert isinstance(inputs, Rows)
    frame, changes, left_out = inputs.frame, [], []
    coded = {name for name, kind in (model.columns or {}).items() if kind.categories is not None}
    quantities = {
        name: quantity
        for name, column in frame.items()
        if name not in coded and (quantity := _quantity(column))
        if not quantity.whole or size * quantity.spread >= _LEAST_NOISE_IN_A_COUNT
    }
    if quantities:
        description = (
            f"Random error of {100 * size:g}% of a column's spread, in "
            f"{wording.count(len(quantities), 'numeric input')} at once"
        )
        changes.append(Change("noise", "Noise", description, partial(_noisy, quantities, size)))
    else:
        left_out.append("No input holds finely measured quantities, so noise was not tested.")

    frames = [d.inputs.frame for d in context.subject.splits.values() if isinstance(d.inputs, Rows)]
    gappy = [name for name in frame if any(each[name].hasnans for each in frames)]
    if blankable := _accepting_gaps(
        model, frame.head(2), gappy or list(frame), context.rng("gaps")
    ):
        description = f"One input left blank, out of {len(blankable):,} that " + (
            "have gaps in the data" if gappy else "have no gaps in the data (so not judged)"
        )
        blank = partial(_blanked, blankable)
        changes.append(Change("missing", "A missing value", description, blank, bool(gappy)))
    else:
        left_out.append(
            "The model gives no answer when an input is missing, so that was not tested."
        )
    return changes, left_out


def _quantity(column: pd.Series) -> Quantity | None:
    numbers = stats.numbers_in(column) if pd.api.types.is_numeric_dtype(column) else None
    if numbers is None or len(pd.unique(known := numbers[np.isfinite(numbers)])) < _LEAST_DISTINCT:
        return None
    often_zero = np.mean(known == 0) > 0.2
    measured = known[known != 0] if often_zero else known
    # The quartiles, because a few huge values would make the standard deviation implausible.
    spread = np.ptp(np.quantile(measured, [0.25, 0.75])) / _NORMAL_QUARTILE_RANGE or measured.std()
    return Quantity(
        spread, known.min(), known.max(), bool((known % 1 == 0).all()), bool(often_zero)
    )


def _noisy(
    quantities: dict[str, Quantity], size: float, batch: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    columns = dict(batch.items())
    for name, quantity in quantities.items():
        before: Floats = batch[name].to_numpy(float, na_value=np.nan)
        after = before + rng.normal(0, size * quantity.spread, len(batch))
        after = np.clip(after.round() if quantity.whole else after, quantity.least, quantity.most)
        kept = ~np.isfinite(before) | ((before == 0) & quantity.often_zero)
        after = np.where(kept, before, after)
        columns[name] = pd.Series(after, batch.index).astype(batch[name].dtype)
    return pd.DataFrame(columns)


def _without(batch: pd.DataFrame, blanks: dict[str, stats.Flags]) -> pd.DataFrame:
    columns = dict(batch.items())
    return pd.DataFrame(columns | {name: batch[name].mask(rows) for name, rows in blanks.items()})


def _blanked(names: list[str], batch: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Each case loses one value that it has."""
    chosen = (rng.random((len(batch), len(names))) * batch[names].notna().to_numpy()).argmax(axis=1)
    return _without(batch, {names[at]: chosen == at for at in np.unique(chosen)})


def _accepting_gaps(
    model: Model, sample: pd.DataFrame, names: list[str], rng: np.random.Generator
) -> list[str]:
    def accepts(some: list[str]) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                blanked = _without(sample, dict.fromkeys(some, np.arange(len(sample)) == 0))
                return bool(np.isfinite(model.predictions(blanked)).all())
        except Exception:  # a model may refuse in any way that it likes, and refusing is safe
            return False

    if accepts(names):
        return names
    most = np.clip(_MOST_CELLS_TRIED // sample.shape[1], 4, _MOST_COLUMNS_TRIED)
    tried = np.sort(rng.permutation(len(names))[:most])
    return [names[at] for at in tried if accepts([names[at]])]
