"""What an attribution method supplies: its settings, a table solver and a fit for hidden parts."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

import numpy as np
from pydantic import Field
from threadpoolctl import ThreadpoolController

from auditkit import stats
from auditkit.attribution.draws import Draw
from auditkit.attribution.scores import Contrast
from auditkit.attribution.tables import Masks
from auditkit.engine.method import Settings
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.records import Check, Metric
from auditkit.subject.arrays import Floats, Indices
from auditkit.subject.data import Dataset
from auditkit.subject.model import Model

LEAST_CASES = 10
NEGLIGIBLE = 1e-5
"""Relative to a case's largest value. Below it lies the model's rounding, which has no sign."""


class AttributionSettings(Settings):
    cases: int | None = Field(default=None, ge=10)
    """The most test cases to summarise. By default, as many as the model's cost allows."""
    background: int | None = Field(default=None, ge=10)
    """The most rows that stand in for hidden columns."""
    samples: int | None = Field(default=None, ge=48)
    """About how many model runs to spend on one decision, where values are sampled."""
    grid: int | None = Field(default=None, ge=2, le=16)
    """Cut pictures into so many rows and columns of regions."""
    bfloat16: bool = Field(default=False, exclude=True)
    """Accepted, and has no effect."""
    forbidden: list[str] = []
    """Columns, or words, that the model must not use."""
    word_tolerance: float = Field(default=0.02, gt=0, lt=1)
    """The mean change in a class's probability from which a forbidden word counts as used."""


@dataclass(frozen=True, eq=False)
class Values:
    """One estimate a column: its effect on a decision, or the mean size of that over cases."""

    estimates: list[Estimate]
    unit: str
    checks: list[Check]
    procedure: dict[str, str]
    """Its "background" completes the words "compared with"."""
    metrics: dict[str, Metric] = field(default_factory=dict)
    shares: list[Estimate] = field(default_factory=list)
    """In a summary, each column's share of the total; empty where the total is zero."""
    cases: int = 1


class TableSolver(Protocol):
    def summary(self) -> Values: ...

    def decision(self, data: Dataset, row: int, contrast: Contrast) -> Values: ...

    def rough(self, model: Model, row: int, contrast: Contrast) -> Floats:
        """Quick values for a test case under any model, for the randomisation check."""


@dataclass(frozen=True, eq=False)
class Fit:
    """The effect of each part of one case."""

    estimates: list[Estimate]
    quality: dict[str, float]
    """What the method's checks are made from."""

    @property
    def values(self) -> Floats:
        return np.array([estimate.value for estimate in self.estimates])

    @property
    def reaches(self) -> Floats:
        """Half of each interval."""
        return np.array([stats.ends(estimate)[1] - estimate.value for estimate in self.estimates])


class Fitter(Protocol):
    description: str

    def fit(self, score: Callable[[Masks], Floats], drawn: Draw) -> Fit:
        """Call `score` once. A repeated mask costs nothing."""

    def shortfall(self, fits: Sequence[Fit]) -> float:
        """How many times as many runs such fits need to pass their checks safely; 1 if no more."""

    def checks(self, fits: Sequence[Fit]) -> list[Check]: ...

    def metrics(self, fits: Sequence[Fit]) -> dict[str, Metric]: ...


def on_one_thread() -> AbstractContextManager[object]:
    """For small regressions, where threads cost more than they save."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def without_rounding(values: Floats) -> Floats:
    """Zero what is negligible beside the largest value along the last axis."""
    floor = NEGLIGIBLE * np.abs(values).max(axis=-1, keepdims=True) + 1e-12
    return np.where(np.abs(values) > floor, values, 0.0)


def shares(sizes: Floats, people: Indices | None) -> list[Estimate]:
    """Each column's part of the total of ``[cases, columns]``, by the delta method for a ratio."""
    totals = sizes.sum(axis=1)
    if (total := totals.mean()) <= 0:
        return []
    found = []
    for column in sizes.T:
        share = column.mean() / total
        low, high = stats.ends(stats.mean(share + (column - share * totals) / total, people))
        ends = np.clip([share, min(low, share), max(high, share)], 0, 1).tolist()
        found.append(Estimate(value=ends[0], low=ends[1], high=ends[2]))
    return found


def intervals(values: Floats, reaches: Floats) -> list[Estimate]:
    pairs = zip(without_rounding(values).tolist(), reaches.tolist(), strict=True)
    return [Estimate(value=value, low=value - reach, high=value + reach) for value, reach in pairs]
