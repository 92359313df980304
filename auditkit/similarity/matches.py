"""Cases that are equal or nearly so, whatever kind of input they are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from auditkit.evidence.records import Check
from auditkit.stats import Flags
from auditkit.subject.arrays import Floats, Indices

MapShards = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]
"""As `Context.map`."""


@dataclass(frozen=True, eq=False)
class Matches:
    """Positions count through the training cases, then the others."""

    identity: Indices
    """The same number for identical inputs, from 0."""
    distinctive: Flags
    """Whether an input is too particular for two cases to share it by coincidence."""
    near: Indices
    """For each case, a training case that it is nearly a copy of, or -1."""


@dataclass(frozen=True, eq=False)
class RowMatches(Matches):
    """Rows can be near by coincidence."""

    oversampled: Flags
    """Whether the case is of a class whose rows repeat far more than chance would have them."""
    distinct: Mapping[str, int]
    """Each column's number of values."""
    keys: Indices
    """A hash of each row's numbers, to sort by where the order of the rows must not matter."""


@dataclass(frozen=True, eq=False)
class SketchMatches(Matches):
    """Of pictures or texts, which are never near by coincidence."""

    pairs: Indices
    """``[2, pairs]``: near copies, within the splits and across them."""
    searched: Flags
    """Whether a case's near copies were sought. In large training data, only a sample's are."""
    digests: Sequence[str]
    vectors: Floats
    """Each case's sketch."""
    traits: pd.DataFrame
    """A few plain properties of each case, in which drift can show."""
    check: Check | None


def first_with(codes: Indices, trained: int) -> Indices:
    """For each case, the first training case with the same code, or -1."""
    first = np.full(codes.max() + 1, trained)
    np.minimum.at(first, codes[:trained], np.arange(trained))
    sources: Indices = np.where(first < trained, first, -1)[codes]
    return sources


def repeated(codes: Indices) -> Flags:
    flags: Flags = np.bincount(codes)[codes] > 1
    return flags


def runs(rows: Indices, size: int) -> list[Indices]:
    return np.split(rows, range(size, len(rows), size))
