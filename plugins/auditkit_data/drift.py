"""Columns that are distributed differently in the test data."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.plugin import Bar, Bars, Context, Examination, Finding, Metric, Result
from auditkit_data.shifts import Shift, Shifts, Splits

_LEVEL = 0.05
_WEIGHTS = (0.7, 0.2, 0.1)
"""How the level is shared among a column's tests: overall, rare values, and the rest."""
_LEAST_SHARE = 0.005
_MOST_BARS, _MOST_FINDINGS = 10, 5
_ACTION = (
    "Find out why. If the population or its recording has changed, check which split is like the "
    "cases in service, and train on such data."
)


def drift(
    context: Context[Any],
    frame: pd.DataFrame,
    shown: Mapping[str, str],
    outcome: str,
    repeated: stats.Flags,
) -> Result:
    """`shown` gives each column's name for readers. `repeated` test cases are left out."""
    test = context.test
    if repeated.any():
        test = test.subset(np.flatnonzero(~repeated))
        frame = frame[np.append(np.ones(len(context.train), bool), ~repeated)]
    datasets, tolerance = (context.train, test), context.settings.drift_tolerance
    old, new = (stats.effective_people(len(data), data.people) for data in datasets)
    known = [data.people for data in datasets if data.people is not None]
    splits = Splits(len(context.train), (old, new), np.concatenate(known) if known else None)
    measure = partial(_compare, splits, tolerance, outcome)
    found = context.map(measure, [column for _, column in frame.items()], "Looking for drift")
    names = list(frame.columns)
    p_values = np.array([[s.overall.p_value, s.rare.p_value, s.rest.p_value] for s in found])
    sure = stats.holm(p_values.ravel(), np.tile(_WEIGHTS, len(found))).reshape(-1, 3) < _LEVEL
    order = np.argsort([-each.size for each in found], stable=True)
    drifted = {
        names[at]: how
        for at in order
        if (how := _how(f"“{shown[names[at]]}”", found[at], sure[at], tolerance))
    }
    metrics = {
        f"drift.{name}": Metric(value=each.size, standard_error=0.5 / splits.size**0.5)
        for name, each in zip(names, found, strict=True)
    }
    overall = {name: each.overall for name, each in zip(names, found, strict=True)}
    metrics["largest_drift"] = _largest(list(overall.values()), splits.size, len(context.test))
    least_seen = Shift(0, 1, np.log(2), "").reach(splits.size, _LEVEL * _WEIGHTS[0] / len(found))
    few = least_seen > 2 * tolerance
    examination = Examination(
        sought="Drift from training to test data",
        covers=["drift", "largest_drift"],
        about=names,
        cases=len(frame),
        extent="partial" if few else "full",
        note="There are too few cases to see any but gross drift." if few else "",
    )
    return Result(
        metrics=metrics,
        findings=_findings(drifted),
        examined=[examination],
        exhibits=[_bars(overall, drifted, shown)],
    )


def _compare(splits: Splits, tolerance: float, outcome: str, column: pd.Series) -> Shifts:
    """The default tolerance lets odds double. However rare an outcome is, it matters."""
    least_share = 0 if column.name == outcome else _LEAST_SHARE
    return splits.compare(column, 2 ** (10 * tolerance), least_share)


def _how(name: str, found: Shifts, sure: stats.Flags, tolerance: float) -> str | None:
    def told(shift: Shift, among: str = "") -> str:
        return (
            f"In the test data {name}{among} {shift.how} than in training (distance "
            f"{wording.number(shift.distance, 2)}, on a scale of 0 to 1)."
        )

    if sure[0] and found.overall.distance >= tolerance:
        return told(found.overall)
    if sure[2] and found.rest.distance >= tolerance:
        return told(found.rest, ", where it is known and not at its commonest value,")
    if not sure[1]:
        return None
    shares = found.rare.shares
    what = f"{name} is missing in" if found.rare.is_missing else f"one value of {name} occurs in"
    if not found.rare.is_missing and sum(shares) > 1:
        what, shares = f"{name} has other than its usual value in", (1 - shares[0], 1 - shares[1])
    old, new = map(wording.percent, shares)
    return f"In the test data {what} {new} of the cases, against {old} in training."


def _findings(drifted: dict[str, str]) -> list[Finding]:
    names = list(drifted)
    alone = names if len(names) <= _MOST_FINDINGS else names[: _MOST_FINDINGS - 1]
    told = [(drifted[name], [name]) for name in alone]
    if others := names[len(alone) :]:
        told.append(
            (f"{len(others):,} more columns differ between training and test data.", others)
        )
    return [
        Finding(
            code="data.drift",
            severity="warning",
            message=message,
            action=_ACTION,
            about=about,
            metrics=[f"drift.{name}" for name in about],
        )
        for message, about in told
    ]


def _largest(found: list[Shift], size: float, cases: int) -> Metric:
    distances = np.array([each.distance for each in found])
    low = (distances - [each.reach(size, stats.TAIL / len(found)) for each in found]).clip(min=0)
    high = (distances + [each.reach(size, stats.TAIL) for each in found]).clip(max=1)
    return Metric(
        value=distances.max(),
        low=low.max(),
        high=high.max(),
        label="Largest drift (0 is none, 1 is complete)",
        sample_size=cases,
    )


def _bars(found: dict[str, Shift], drifted: dict[str, str], shown: Mapping[str, str]) -> Bars:
    ranked = sorted(found, key=lambda name: (name not in drifted, -found[name].distance))
    return Bars(
        title="How far the test data is from the training data",
        caption="The largest difference between the splits in any share of cases, such as the "
        "share below some value. Chance alone gives some distance; only bars marked “drift” "
        "are both beyond chance and large enough to matter. For something rare, a short bar "
        "can be.",
        axis="Distance (0 is the same, 1 is no overlap)",
        bars=[
            Bar(label=shown[name] + " (drift)" * (name in drifted), value=found[name].distance)
            for name in ranked[:_MOST_BARS]
        ],
    )
