"""Every case that may serve as a precedent, and the search among them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit.plugin import Context, Dataset, Floats, Indices, batches
from auditkit.similarity import Copies, find_copies
from auditkit.stats import Flags
from auditkit_cases.library import Entry
from auditkit_cases.marks import Marks, mark_cases
from auditkit_cases.rulings import Rulings, gather_rulings
from auditkit_cases.settings import CaseSettings
from auditkit_cases.views import Features, View, choose_view

_SHARD = 32_768
_CELLS_IN_A_SHARD = 1 << 23


@dataclass(frozen=True, eq=False)
class Found:
    positions: Indices
    """``[queries, precedents]`` in the case base, nearest first."""
    distances: Floats
    """Infinite where the case base ran out of precedents."""

    @property
    def exists(self) -> Flags:
        return np.isfinite(self.distances)


@dataclass(frozen=True, eq=False)
class CaseBase:
    """Shuffled, so that ties do not favour whichever outcome the data lists first."""

    datasets: list[Dataset]
    """The recorded cases first, then wherever reviewed ones come from."""
    sources: Indices
    rows: Indices
    outcomes: NDArray[Any]
    """Classes or amounts: as recorded, unless a reviewer ruled otherwise."""
    view: View
    rulings: Rulings
    marks: Marks

    def __len__(self) -> int:
        return len(self.rows)

    def locate(self, position: int) -> tuple[Dataset, int]:
        return self.datasets[self.sources[position]], int(self.rows[position])

    def ruling(self, position: int) -> Entry | None:
        data, row = self.locate(position)
        return self.rulings.by_case.get((data.split, row))

    def collect(self, positions: Indices, read: Callable[[Dataset, Indices], Features]) -> Features:
        """`read(data, rows)` for these precedents, from whichever data set each is in."""
        flat = positions.ravel()
        sources = self.sources[flat]
        parts = [
            read(self.datasets[source], self.rows[flat[sources == source]])
            for source in np.flatnonzero(np.bincount(sources))
        ]
        joined = parts[0]
        if len(parts) > 1:
            joined = np.concatenate(parts)[np.argsort(sources, kind="stable").argsort()]
        return np.reshape(joined, (*positions.shape, -1))


def build_case_base(context: Context[CaseSettings]) -> CaseBase:
    subject, rulings = context.subject, gather_rulings(context)
    further = [] if rulings.outside is None else [rulings.outside]
    datasets = [*subject.splits.values(), *further]
    rng, copies = context.rng("case base"), find_copies(context, further)
    cases = np.zeros((0, 3), int)
    for source, data in enumerate(datasets):
        ruled = {row: e for (split, row), e in rulings.by_case.items() if split == data.split}
        outcomes = data.labels.astype(float if subject.is_regression else int)
        outcomes[list(ruled)] = [
            subject.task.classes.index(e.review.outcome) for e in ruled.values()
        ]
        included = np.zeros(len(data), bool)
        included[list(ruled)] = True
        if source == 0:
            order = rng.permutation(len(data))
            order = order[np.argsort(~included[order], stable=True)]
            order = order[~_repeats(copies, order, outcomes) & ~included[order]]
            included[order[: context.settings.most_cases]] = True
        rows = np.flatnonzero(included)
        cases = np.vstack(
            [cases, np.column_stack([np.full(len(rows), source), rows, outcomes[rows]])]
        )
    sources, rows, outcomes = cases[rng.permutation(len(cases))].T
    sources, rows = sources.astype(int), rows.astype(int)
    view = choose_view(context, np.sort(rows[sources == 0]), further)
    return CaseBase(datasets, sources, rows, outcomes, view, rulings, mark_cases(datasets, copies))


def _repeats(copies: Copies, rows: Indices, outcomes: NDArray[Any]) -> Flags:
    """Which recorded cases are copies of an earlier one with their outcome. Each votes once."""
    cases = pd.DataFrame({"set": copies.sets[rows], "outcome": outcomes[rows]})
    repeats: Flags = cases.duplicated().to_numpy() & copies.matches.distinctive[rows]
    return repeats


def retrieve(
    context: Context[CaseSettings],
    data: Dataset,
    rows: Indices,
    count: int,
    outcome: int | None = None,
) -> Found:
    """The nearest precedents of some cases; if `outcome` is given, only those that had it."""
    base = context.shared(build_case_base)
    among = np.arange(len(base)) if outcome is None else np.flatnonzero(base.outcomes == outcome)
    if not len(among):
        return Found(np.zeros((len(rows), 1), int), np.full((len(rows), 1), np.inf))
    marks = base.marks.by_split
    queries, own = base.view.features(data, rows), marks[data.split][rows]
    shards = [
        (shard, base.collect(shard, lambda other, rows: marks[other.split][rows]))
        for shard in batches(among, min(_SHARD, -(-_CELLS_IN_A_SHARD // queries.shape[1])))
    ]
    best = context.map(partial(_search, base, queries, own, count), shards, "Retrieving precedents")
    distances, positions = (np.hstack(parts) for parts in zip(*best, strict=True))
    order = np.argsort(distances, axis=1, kind="stable")[:, :count]
    return Found(np.take_along_axis(positions, order, 1), np.take_along_axis(distances, order, 1))


def _search(
    base: CaseBase, queries: Features, marks: Indices, count: int, shard: tuple[Indices, Indices]
) -> tuple[Floats, Indices]:
    """One shard's least distances for each query, and whose they are."""
    positions, their_marks = shard
    precedents = base.collect(positions, base.view.features)
    distances, found = base.view.nearest(precedents, queries, count, (their_marks, marks))
    return distances, positions[found]


def reuse(context: Context[CaseSettings], found: Found) -> Indices:
    """The precedents' vote, under the model's own decision rule. The nearest breaks a tie."""
    base, task = context.shared(build_case_base), context.subject.task
    weights = found.exists * (1 + 1e-6 * 0.5 ** np.arange(found.positions.shape[1]))
    votes = np.zeros((len(weights), len(task.classes)))
    np.add.at(votes, (np.arange(len(votes))[:, None], base.outcomes[found.positions]), weights)
    return task.decide(votes / np.maximum(found.exists.sum(axis=1, keepdims=True), 1))
