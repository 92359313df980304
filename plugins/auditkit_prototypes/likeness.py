"""The self-check of the selection: it must resemble each class better than random picks do.

How well the classes can be told apart plays no part, so it is as strict on a hard task as on an
easy one. Nothing is taken over from the selection but the rows that it names.
"""

from functools import partial

import numpy as np

from auditkit import kernels
from auditkit.plugin import Check, Context, Floats, Indices
from auditkit_prototypes.settings import PrototypeSettings
from auditkit_prototypes.summary import Summary, rows_by_class

_DRAWS, _LEAST_MATCHED = 20, 17
_ROUNDING = 1e-6


def likeness_check(context: Context[PrototypeSettings], summary: Summary) -> Check:
    classes = list(rows_by_class(summary.data.labels[summary.prototypes]).items())
    by_class = context.map(partial(_likeness, context, summary), classes, "Testing the prototypes")
    ours, *random = np.mean(by_class, axis=0)
    matched = sum(bool(ours >= theirs - _ROUNDING) for theirs in random)
    return Check(
        name="closer_than_random",
        passed=matched >= _LEAST_MATCHED,
        value=matched,
        limit=_LEAST_MATCHED,
        message=f"The prototypes resemble their groups at least as closely as {matched} of "
        f"{_DRAWS} equally large sets of cases picked at random. It must be {_LEAST_MATCHED} or "
        "more.",
    )


def _likeness(
    context: Context[PrototypeSettings], summary: Summary, shard: tuple[int, Indices]
) -> Floats:
    """A constant less the class's MMD², for its prototypes and then for each draw."""
    label, own = shard
    cases, rng = summary.points(summary.pools[label]), context.rng(f"random picks/{label}")
    # Like prototypes, no two picks are equal.
    odd = rng.integers(2**63, size=cases.shape[1], dtype=np.uint64) | 1
    marks = np.einsum("nc,c->n", (cases + 0).view(f"u{cases.itemsize}"), odd)
    _, distinct, counts = np.unique(marks, return_index=True, return_counts=True)
    shares, size = counts / len(cases), min(len(own), len(distinct))
    if 2 * size > len(distinct):  # any two such sets are mostly the same, and luck would decide
        return np.zeros(1 + _DRAWS)
    draws = [cases[rng.choice(distinct, size, replace=False, p=shares)] for _ in range(_DRAWS)]
    sets = [summary.prototype_points[own], *draws]
    ends = np.cumsum([len(picks) for picks in sets])[:-1]
    to_cases = np.split(kernels.rbf_sums(np.concatenate(sets), cases, summary.gamma), ends)
    return np.array(
        [
            np.mean(
                2 * sums / len(cases) - kernels.rbf_sums(picks, picks, summary.gamma) / len(picks)
            )
            for picks, sums in zip(sets, to_cases, strict=True)
        ],
        np.float64,
    )
