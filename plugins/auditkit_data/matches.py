"""Cases that are the same, whatever kind of input they are."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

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


def source_of(keys: Indices, trained: int) -> Indices:
    """For each test case, the first training case with the same key, or -1."""
    codes = pd.factorize(keys)[0]
    first = np.full(codes.max() + 1, -1)
    first[codes[:trained][::-1]] = np.arange(trained)[::-1]
    sources: Indices = first[codes[trained:]]
    return sources


def repeated(keys: Indices) -> stats.Flags:
    flags: stats.Flags = pd.Series(keys).duplicated(keep=False).to_numpy()
    return flags
