"""Test each metric's change since a baseline, with one false-alarm rate for them all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from auditkit import wording
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.records import Evidence, Metric

Pairs = Sequence[tuple[Evidence, Evidence]]
"""Each method's reliable evidence, in the baseline and now."""

Z_95 = NormalDist().inv_cdf(0.975)
_FALSE_ALARM_RATE = 0.025
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Shift:
    effect: Literal["worse", "better"] | None
    """None if noise explains it, or it is too small to matter."""
    message: str
    margin: float
    """The largest change that would not have counted."""
    is_paired: bool
    is_goal: bool
    """Whether the metric has a better direction of its own, and not only through a finding."""


def measure_shifts(
    pairs: Pairs, paired_error: Callable[[str, str], float | None], tolerance: float | None
) -> dict[str, Shift]:
    """By the metric's full name. `paired_error` takes a method and one of its metrics."""
    levels = _levels(pairs)
    shifts = {}
    for before, after in pairs:
        for name, level in levels[after.method].items():
            was, now, key = before.metrics[name], after.metrics[name], f"{after.method}.{name}"
            paired = paired_error(after.method, name)
            error = unpaired_error(was, now) if paired is None else paired
            noise, change = NormalDist().inv_cdf(1 - level) * error, now.value - was.value
            effect: Literal["worse", "better"] | None = None
            margin = max(noise, now.tolerance if tolerance is None else tolerance, _ROUNDING)
            if abs(change) > margin:
                effect = "better" if (change > 0) == (now.better == "higher") else "worse"
            message = (
                f"{key} went from {wording.number(was.value, 4)} to "
                f"{wording.number(now.value, 4)}; noise explains up to {wording.number(noise, 2)} "
                f"({'unpaired' if paired is None else 'case by case'})."
            )
            shifts[key] = Shift(effect, message, margin, paired is not None, now.better is not None)
    return shifts


def _levels(pairs: Pairs) -> dict[str, dict[str, float]]:
    """Share the false-alarm rate out (Bonferroni), so that more groups cost the AUC no power.

    The methods that measure skill get as much as all others together. A metric that is tested only
    because a finding names it was picked for being large, so it counts as one among all of its
    method's metrics.
    """
    tested = {after.method: _tested(before, after) for before, after in pairs}
    active = [after for _, after in pairs if tested[after.method]]
    has_skill = {e.method: any(m.measures_skill for m in e.metrics.values()) for e in active}
    levels: dict[str, dict[str, float]] = {method: {} for method in tested}
    for record in active:
        alike = list(has_skill.values()).count(has_skill[record.method])
        share = _FALSE_ALARM_RATE / len(set(has_skill.values())) / alike
        goals = [name for name in tested[record.method] if record.metrics[name].better]
        others = sum(metric.better is None for metric in record.metrics.values())
        share /= 2 if 0 < len(goals) < len(tested[record.method]) else 1
        for name in tested[record.method]:
            levels[record.method][name] = share / (len(goals) if name in goals else others)
    return levels


def _tested(before: Evidence, after: Evidence) -> list[str]:
    named = {name for f in after.findings if f.severity != "info" for name in f.metrics}
    return [
        name
        for name, metric in after.metrics.items()
        if name in before.metrics and (metric.better or name in named)
    ]


def unpaired_error(*sides: Estimate) -> float:
    return math.hypot(*map(_standard_error, sides))


def _standard_error(side: Estimate) -> float:
    if isinstance(side, Metric) and side.standard_error is not None:
        return side.standard_error
    return 0 if side.low is None or side.high is None else (side.high - side.low) / (2 * Z_95)
