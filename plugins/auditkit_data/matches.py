"""Cases that are the same, whatever kind of input they are."""

from dataclasses import dataclass

import numpy as np

from auditkit import stats
from auditkit.plugin import Check, Indices


@dataclass(frozen=True, eq=False)
class Matches:
    """Positions count through the training cases, then the test cases."""

    identity: Indices
    """The same number for identical inputs, from 0."""
    distinctive: stats.Flags
    """Whether an input is too particular for two cases to share it by coincidence."""
    near: Indices
    """For each test case, a training case that it is nearly a copy of, or -1."""
    near_in_training: stats.Flags | None = None
    """Whether each training case is as near to another, where that can be a coincidence."""
    check: Check | None = None


def source_of(codes: Indices, trained: int) -> Indices:
    """For each test case, the first training case with the same code, or -1."""
    first = np.full(codes.max() + 1, trained)
    np.minimum.at(first, codes[:trained], np.arange(trained))
    sources: Indices = np.where(first < trained, first, -1)[codes[trained:]]
    return sources


def repeated(codes: Indices) -> stats.Flags:
    flags: stats.Flags = np.bincount(codes)[codes] > 1
    return flags
