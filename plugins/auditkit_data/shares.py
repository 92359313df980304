"""Shares of cases that a rule takes as exact, and a baseline as a sample."""

import numpy as np

from auditkit import stats
from auditkit.plugin import Indices, Metric


def share_metric(flags: stats.Flags, clusters: Indices | None, label: str | None) -> Metric:
    """The cases of one cluster come and go together. Even a share of 0 has one case's noise."""
    share = flags.mean()
    spread = stats.variance((flags - share) / len(flags), clusters)
    return Metric(value=share, standard_error=np.sqrt(spread + len(flags) ** -2.0), label=label)
