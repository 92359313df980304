"""Which cases are copies of each other, and which only match by coincidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from auditkit.similarity.matches import (
    MapShards,
    RowMatches,
    SketchMatches,
    first_with,
    repeated,
)
from auditkit.similarity.row_matches import joined_rows, match_rows
from auditkit.similarity.sketches import match_sketches
from auditkit.stats import Flags
from auditkit.subject.arrays import Indices
from auditkit.subject.data import Dataset
from auditkit.subject.subject import Subject

if TYPE_CHECKING:
    from auditkit.engine.context import Context

_LEVEL, _BEYOND_CHANCE = 0.001, 1e-9
LEAST_OVERLAP = 0.01


@dataclass(frozen=True, eq=False)
class Overlap:
    source: Indices
    """For each test case, the training case that it is a copy of, or -1."""
    by_chance: float = 0.0
    """Where only their number shows that they are copies, the share that chance would give."""

    @property
    def copied(self) -> Flags:
        return self.source >= 0


@dataclass(frozen=True, eq=False)
class Copies:
    """Positions count through the training cases, the test cases, and any further ones."""

    subject: Subject
    matches: RowMatches | SketchMatches

    @property
    def trained(self) -> int:
        return 0 if self.subject.train is None else len(self.subject.train)

    @property
    def test(self) -> slice:
        return slice(self.trained, self.trained + len(self.subject.test))

    @property
    def is_same_data(self) -> bool:
        identity = self.matches.identity
        return self.trained == len(self.subject.test) and np.array_equal(
            np.sort(identity[: self.trained]), np.sort(identity[self.test])
        )

    def overlap(self, least: float = LEAST_OVERLAP) -> Overlap:
        """Matches that could be coincidence count only if they exceed chance by `least`."""
        matches, trained, test = self.matches, self.trained, self.test
        exact, near = first_with(matches.identity, trained)[test], matches.near[test]
        if not trained or self.is_same_data:
            return Overlap(exact)
        source, equal = np.where(exact >= 0, exact, near), exact >= 0
        copied = (equal & matches.distinctive[test]) | self._same_records()
        by_chance, twins = 0.0, repeated(matches.identity[:trained])
        common = twins & ~matches.distinctive[:trained]
        if isinstance(matches, RowMatches):
            copied |= equal & matches.oversampled[test]
        # Once overlap is certain, any clear excess of equal rows belongs to it.
        if self._beyond_coincidence(equal & ~copied, common, least * (copied.mean() < least)):
            copied, by_chance = equal, common.mean()
        alike = twins | (matches.near[:trained] >= 0)
        if isinstance(matches, SketchMatches):
            copied = copied | (near >= 0)
        elif self._beyond_coincidence((source >= 0) & ~copied, alike, least):
            copied, by_chance = source >= 0, alike.mean()
        return Overlap(np.where(copied, source, -1), by_chance)

    @cached_property
    def sets(self) -> Indices:
        """The same number for cases that are copies of each other, exact or near."""
        from scipy.sparse.csgraph import connected_components

        matches, count = self.matches, len(self.matches.identity)
        own, source = np.arange(count), self.overlap().source
        links = [np.stack([own[self.test], source])[:, source >= 0]]
        if isinstance(matches, SketchMatches):
            links.append(matches.pairs)
        elif self.trained and (matches.near[: self.trained] >= 0).mean() < LEAST_OVERLAP:
            links.append(np.stack([own, matches.near])[:, matches.near >= 0])
        is_linked = np.isin(matches.identity, matches.identity[np.hstack(links)])
        twins = np.stack([own, first_with(matches.identity, count)])
        pairs = np.hstack([*links, twins[:, matches.distinctive | is_linked]])
        graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
        sets: Indices = connected_components(graph, directed=False)[1].astype(np.int64)
        return sets

    @property
    def has_copy(self) -> Flags:
        return repeated(self.sets)

    def _beyond_coincidence(self, in_test: Flags, in_training: Flags, least: float) -> bool:
        """If both splits are fresh draws, a test case matches no more often than a training case.

        Some classes match more than others, so the training cases are given the test's mix too.
        """
        rate, size = in_training.mean(), float(len(in_training))
        if (train := self.subject.train) is not None and not self.subject.is_regression:
            count = len(self.subject.classes)
            old, new = (np.bincount(d.labels, minlength=count) for d in (train, self.subject.test))
            weights = (new / old.clip(min=1))[train.labels]
            if weights.any() and (weighted := np.average(in_training, weights=weights)) > rate:
                rate, size = weighted, weights.sum() ** 2 / np.square(weights).sum()
        pooled = (in_test.sum() + rate * size) / (len(in_test) + size)
        # Training cases match in pairs. One more match also corrects for the counts being whole.
        step = 1 / len(in_test) + 2 / size
        spread = pooled * (1 - pooled) * step
        excess = in_test.mean() - rate
        return bool(excess > least and special.ndtr((step - excess) / np.sqrt(spread)) < _LEVEL)

    def _same_records(self) -> Flags:
        """Coarse rows are equal by chance, but not in every pair with one id, or one position."""
        train, test, identity = self.subject.train, self.subject.test, self.matches.identity
        partner = np.where(np.arange(len(test)) < self.trained, np.arange(len(test)), -1)
        if train is not None and train.ids is not None and test.ids is not None:
            ids = pd.factorize(np.array([*train.ids, *test.ids], object), use_na_sentinel=False)[0]
            partner = first_with(ids, self.trained)[self.test]
        paired: Flags = partner >= 0
        chance = np.square(np.bincount(identity) / len(identity)).sum() ** paired.sum()
        all_equal = (identity[partner] == identity[self.test])[paired].all()
        return np.asarray(paired & (chance < _BEYOND_CHANCE and all_equal))


def search(subject: Subject, map_shards: MapShards, further: Sequence[Dataset] = ()) -> Copies:
    """It depends on the data alone: not on the seed, or on which method asks."""
    datasets = [*subject.splits.values(), *further]
    trained = 0 if subject.train is None else len(subject.train)
    if subject.kind != "table":
        return Copies(subject, match_sketches(datasets, trained, map_shards))
    classes = None if subject.is_regression else np.concatenate([d.labels for d in datasets])
    return Copies(subject, match_rows(joined_rows(subject, datasets), trained, classes))


def find_copies(context: "Context[Any]", further: Sequence[Dataset] = ()) -> Copies:
    """One search serves the whole audit, unless there are `further` cases."""
    if further:
        return search(context.subject, context.map, further)
    return context.once(Copies, lambda: search(context.subject, context.map))
