"""Columns that are distributed differently in the test data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from auditkit import stats, wording
from auditkit.plugin import (
    Bar,
    Bars,
    Context,
    Examination,
    Finding,
    Floats,
    Indices,
    Metric,
    Result,
)

_LEVEL = 0.05
_MOST_CATEGORIES = 20
_MOST_BARS, _MOST_FINDINGS = 10, 5


@dataclass(frozen=True)
class Shift:
    distance: float
    """The largest difference between the splits in the share of cases that are below one value
    (Kolmogorov and Smirnov), or in one set of categories (total variation)."""
    p_value: float
    log_events: float
    """The logarithm of the number of such shares that noise can move, for the interval."""
    how: str

    def reach(self, size: float, tail: float) -> float:
        return float(np.sqrt((self.log_events - np.log(tail)) / (2 * size)))


def shift(
    column: pd.Series, trained: int, sizes: tuple[float, float], people: Indices | None = None
) -> Shift:
    """`column` holds the training cases, then the test cases. `sizes` are in people."""
    size = 1 / (1 / sizes[0] + 1 / sizes[1])
    if (numbers := stats.numbers_in(column)) is not None:
        return _shift_of_numbers(numbers, trained, size)
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    counts = np.bincount(codes)
    # The chi-squared test needs about five cases in each cell.
    enough = np.flatnonzero(counts / len(codes) * min(sizes) >= 5)
    kept = enough[np.argsort(-counts[enough], stable=True)][:_MOST_CATEGORIES]
    position = np.full(len(counts), len(kept))
    position[kept] = np.arange(len(kept))
    cells = position[codes]
    rare = cells == len(kept)
    # Pooling the rare values would hide that the test data spells or codes them all anew.
    if rare.mean() * min(sizes) >= 5:
        new = rare & _new_to_training(codes, trained, people)
        if new.mean() * min(sizes) >= 5:
            cells[new] += 1
    tallies = np.array(
        [np.bincount(c, minlength=len(kept) + 2) for c in np.split(cells, [trained])]
    )
    tallies = tallies[:, tallies.any(axis=0)]
    train, test = tallies / tallies.sum(axis=1, keepdims=True)
    statistic = size * ((train - test) ** 2 * len(codes) / tallies.sum(axis=0)).sum()
    p_value = special.chdtrc(len(train) - 1, statistic) if len(train) > 1 else 1.0
    distance = min(np.abs(train - test).sum() / 2, 1)
    return Shift(distance, p_value, len(train) * np.log(2), "has a different mix of values")


def _shift_of_numbers(numbers: Floats, trained: int, size: float) -> Shift:
    missing = np.isnan(numbers)
    train, test = map(np.sort, np.split(np.where(missing, -np.inf, numbers), [trained]))
    # The gap between the shares is widest just below a test value, or at one.
    starts = np.flatnonzero(np.append(True, test[1:] != test[:-1]))
    below = np.searchsorted(train, test[starts]) / len(train) - starts / len(test)
    ends = np.append(starts[1:], len(test))
    up_to = np.searchsorted(train, test[starts], "right") / len(train) - ends / len(test)
    widest = max(below.max(), up_to.min(), key=abs)
    how = "tends to be higher" if widest > 0 else "tends to be lower"
    if abs(more_missing := missing[trained:].mean() - missing[:trained].mean()) > abs(widest) / 2:
        how = f"is missing {'more' if more_missing > 0 else 'less'} often"
    distance = min(abs(widest), 1)
    return Shift(distance, special.kolmogorov(distance * np.sqrt(size)), np.log(2), how)


def _new_to_training(codes: Indices, trained: int, people: Indices | None) -> stats.Flags:
    """Whether no other person has the case's value in training: without drift, equally rare."""
    people = np.arange(len(codes)) if people is None else people
    first, last = np.full((2, codes.max() + 1), [[people.max() + 1], [-1]])
    np.minimum.at(first, codes[:trained], people[:trained])
    np.maximum.at(last, codes[:trained], people[:trained])
    new: stats.Flags = (first[codes] >= people) & (last[codes] <= people)
    return new


def drift(context: Context[Any], frame: pd.DataFrame, shown: Mapping[str, str]) -> Result:
    """`shown` gives each column's name for readers."""
    train, test = (stats.effective_people(len(d), d.people) for d in (context.train, context.test))
    known = [data.people for data in (context.train, context.test) if data.people is not None]
    people = np.concatenate(known) if known else None
    measure = partial(shift, trained=len(context.train), sizes=(train, test), people=people)
    found = context.map(measure, [column for _, column in frame.items()], "Looking for drift")
    names, size = list(frame.columns), 1 / (1 / train + 1 / test)
    corrected = stats.holm(np.array([each.p_value for each in found]))
    order = np.argsort([-each.distance for each in found], stable=True)
    tolerance = context.settings.drift_tolerance
    drifted = [at for at in order if corrected[at] < _LEVEL and found[at].distance >= tolerance]
    examination = Examination(
        sought="Drift from training to test data",
        covers=["drift", "largest_drift"],
        about=names,
        cases=len(frame),
    )
    part = Result(examined=[examination])
    action = (
        "Find out why. If the population or its recording has changed, check which split is like "
        "the cases in service, and train on such data."
    )
    alone = drifted if len(drifted) <= _MOST_FINDINGS else drifted[: _MOST_FINDINGS - 1]
    messages = {
        f"In the test data “{shown[names[at]]}” {found[at].how} than in training (distance "
        f"{wording.number(found[at].distance, 2)}, on a scale of 0 to 1).": [names[at]]
        for at in alone
    }
    if others := [names[at] for at in drifted[len(alone) :]]:
        messages[f"{len(others):,} more columns differ between training and test data."] = others
    findings = [
        Finding(code="data.drift", severity="warning", message=message, action=action, about=about)
        for message, about in messages.items()
    ]
    distances = np.array([each.distance for each in found])
    low = (distances - [each.reach(size, stats.TAIL / len(found)) for each in found]).clip(min=0)
    high = (distances + [each.reach(size, stats.TAIL) for each in found]).clip(max=1)
    part.metrics["largest_drift"] = Metric(
        value=distances.max(),
        low=low.max(),
        high=high.max(),
        label="Largest drift (0 is none, 1 is complete)",
        sample_size=len(context.test),
    )
    ranked = [*drifted, *(at for at in order if at not in drifted)][:_MOST_BARS]
    part.exhibits.append(
        Bars(
            title="How far the test data is from the training data",
            caption="The largest difference between the splits in any share of cases, such as the "
            "share below some value. Chance alone gives some distance; only bars marked “drift” "
            "are both beyond chance and large enough to matter.",
            axis="Distance (0 is the same, 1 is no overlap)",
            bars=[
                Bar(label=shown[names[at]] + " (drift)" * (at in drifted), value=distances[at])
                for at in ranked
            ],
        )
    )
    return part + Result(findings=findings)
