"""Compare two audits case by case, as far as they had the same test cases."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auditkit import stats
from auditkit.evidence.store import CASE_KEYS_FILE, PEOPLE_FILE, contributions_file, read_array
from auditkit.subject.arrays import Indices

Reader = Callable[[str], bytes | None]
"""A file of a dossier, if it is there."""

_LEAST_SHARED = 0.5


def paired_errors(
    old: Reader, new: Reader, is_same_file: bool
) -> Callable[[str, str], float | None]:
    """For a method and one of its metrics, the standard error of the metric's change."""
    keys = [read_array(read(CASE_KEYS_FILE)) for read in (old, new)]
    shared = (slice(None), slice(None)) if is_same_file else _shared_cases(*keys)
    old_people, people = (read_array(read(PEOPLE_FILE)) for read in (old, new))

    def error(method: str, metric: str) -> float | None:
        before, after = (
            read_array(read(contributions_file(method, metric))) for read in (old, new)
        )
        if shared is None or before is None or after is None:
            return None
        if is_same_file and len(before) != len(after):
            return None
        was, change = ((side - side.mean()) / len(side) for side in (before, after))
        change[shared[1]] -= was[shared[0]]
        was[shared[0]] = 0
        own = stats.standard_error(change * len(change), people)[0]
        dropped = np.sqrt(stats.variance(was, old_people))
        return float(np.hypot(own, dropped)) if np.isfinite(own) else None

    return error


def _shared_cases(
    before: NDArray[Any] | None, after: NDArray[Any] | None
) -> tuple[Indices, Indices] | None:
    """Their positions on each side, even if the file was sorted, trimmed or saved anew."""
    if before is None or after is None:
        return None
    if np.array_equal(np.sort(before), np.sort(after)):
        return np.argsort(before), np.argsort(after)
    # In coarse data, fresh cases equal old ones by chance. Pairing those would hide their noise.
    lone = [_lone(keys) for keys in (before, after)]
    _, was, now = np.intersect1d(before[lone[0]], after[lone[1]], return_indices=True)
    is_enough = len(was) >= _LEAST_SHARED * max(len(before), len(after))
    return (lone[0][was], lone[1][now]) if is_enough else None


def _lone(keys: NDArray[Any]) -> Indices:
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return np.asarray(first[counts == 1])
