"""Noise and missing values in a table."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.plugin import Context, Floats, Model, Rows
from auditkit.similarity import shuffled_rows
from auditkit_robustness.change import Change, Seeds, uniform
from auditkit_robustness.quantities import measure, noisy

_MOST_COLUMNS_TRIED = 64
_MOST_CELLS_TRIED = 10_000
_ROWS_FOR_A_SPREAD = 10_000
_ROWS_FOR_A_REACH = 500
_COMMON_GAPS = 0.01
"""A column with fewer gaps is blanked less often, in proportion: one gap must not decide."""


def table_changes(context: Context[Any]) -> tuple[list[Change], list[str]]:
    """The changes, and a sentence for each that cannot be made."""
    splits = context.subject.splits.items()
    frames = {split: data.inputs.frame for split, data in splits if isinstance(data.inputs, Rows)}
    noise, gaps = _noise(context, frames), _gaps(context, frames)
    left_out = {
        "No input holds measured quantities, so noise was not tested.": noise,
        "The model gives no answer when an input is missing, so that was not tested.": gaps,
    }
    return noise + gaps, [sentence for sentence, changes in left_out.items() if not changes]


def _noise(context: Context[Any], frames: dict[str, pd.DataFrame]) -> list[Change]:
    expected, size = context.subject.model.columns or {}, context.settings.noise
    rng, samples, folds = context.rng("spreads"), {}, []
    for split, data in context.subject.splits.items():
        rows = shuffled_rows(context, data, f"spreads/{split}")[:_ROWS_FOR_A_SPREAD]
        samples[split] = frames[split].take(rows)
        people = None if data.people is None else pd.factorize(data.people[rows])[0]
        folds.append(stats.person_folds(len(rows), people, rng))
    quantities = {}
    for name in frames["test"]:
        cells = [sample[name] for sample in samples.values()]
        is_coded = name in expected and expected[name].categories is not None
        if not is_coded and all(column.dtype.kind in "iuf" for column in cells):
            numbers = np.concatenate([column.to_numpy(float, na_value=np.nan) for column in cells])
            if quantity := measure(numbers, np.concatenate(folds)):
                quantities[name] = quantity
    if not quantities:
        return []
    edit, trial = partial(noisy, quantities, size), samples["test"][:_ROWS_FOR_A_REACH]
    seeds = rng.integers(2**64, size=len(trial), dtype=np.uint64)
    before, after = (
        side[list(quantities)].to_numpy(float, na_value=np.nan)
        for side in (trial, edit(trial, seeds))
    )
    reach = float(((before < after) | (before > after)).any(axis=1).mean())
    description = (
        f"Random error of {100 * size:g}% of a column's spread, in "
        f"{wording.count(len(quantities), 'numeric input')} at once"
    )
    stronger = partial(edit, errors=1)
    return [Change("noise", "Noise", description, edit, stronger=stronger, reach=reach)]


def _gaps(context: Context[Any], frames: dict[str, pd.DataFrame]) -> list[Change]:
    model, rng = context.subject.model, context.rng("gaps")
    sample = context.test.inputs.take(shuffled_rows(context, context.test, "probe")[:2])
    counts = pd.concat([frame.isna().sum() for frame in frames.values()], axis=1).sum(axis=1)
    gappy = _accepting_gaps(model, sample, list(counts.index[counts > 0]), rng)
    if not (names := _accepting_gaps(model, sample, list(sample), rng) or gappy):
        return []
    gaps, common = counts[gappy].to_numpy(float), _COMMON_GAPS * sum(map(len, frames.values()))
    weights, raised = (np.minimum(each / common, 1) for each in (gaps, gaps + np.sqrt(gaps)))
    return [
        Change(
            "missing",
            "A missing value",
            f"One input left blank, out of {len(gappy):,} that have gaps in the data"
            + ("" if (weights == 1).all() else "; less often where gaps are rare"),
            partial(_blanked, gappy, weights),
            stronger=None if (raised == weights).all() else partial(_blanked, gappy, raised),
            reach=min(float(weights.sum()), 1.0),
        ),
        Change(
            "blank",
            "Blanking any input",
            f"One input left blank, out of {len(names):,} that the model can do without",
            partial(_blanked, names, np.ones(len(names))),
            judged=False,
        ),
    ]


def _without(batch: pd.DataFrame, blanks: dict[str, stats.Flags]) -> pd.DataFrame:
    columns = dict(batch.items())
    return pd.DataFrame(columns | {name: batch[name].mask(rows) for name, rows in blanks.items()})


def _blanked(names: list[str], weights: Floats, batch: pd.DataFrame, seeds: Seeds) -> pd.DataFrame:
    """Each case loses one value that it has; only some cases, if the weights add up to under 1."""
    reached = (batch[names].notna().to_numpy() * weights).cumsum(axis=1)
    drawn = uniform(seeds)[:, None] * np.maximum(reached[:, -1:], 1)
    chosen = (reached <= drawn).sum(axis=1)
    blanks = {names[at]: chosen == at for at in np.unique(chosen) if at < len(names)}
    return _without(batch, blanks)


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

    if not names or accepts(names):
        return names
    most = np.clip(_MOST_CELLS_TRIED // sample.shape[1], 4, _MOST_COLUMNS_TRIED)
    tried = np.sort(rng.permutation(len(names))[:most])
    return [names[at] for at in tried if accepts([names[at]])]
