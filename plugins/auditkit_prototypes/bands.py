"""For a regression, bands of the amount stand in for the classes."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from auditkit import stats
from auditkit.plugin import Context, Dataset, Floats, NotApplicable, Task
from auditkit_prototypes.settings import PrototypeSettings

_BANDS = 3


@dataclass(frozen=True, eq=False)
class Banded:
    context: Context[PrototypeSettings]
    """Its subject has a class for each band. The model's outputs are still amounts."""
    edges: Floats

    def sides(self, amount: float) -> tuple[int, int]:
        """The band of an amount, and the nearest other band."""
        own, edge = np.searchsorted(self.edges, amount), np.abs(self.edges - amount).argmin()
        return int(own), int(edge + (own == edge))


def in_bands(context: Context[PrototypeSettings]) -> Banded:
    subject = context.subject
    edges = stats.bands((subject.train or subject.test).labels, _BANDS)
    if not len(edges):
        raise NotApplicable("All cases have the same amount, so there are no kinds to tell apart.")
    shown = [subject.label_name(edge) for edge in edges]
    middle = [f"over {low}, up to {high}" for low, high in pairwise(shown)]

    def cut(data: Dataset) -> Dataset:
        return replace(data, labels=np.searchsorted(edges, data.labels))

    banded = replace(
        subject,
        goal=Task((f"up to {shown[0]}", *middle, f"over {shown[-1]}")),
        test=cut(subject.test),
        train=subject.train and cut(subject.train),
    )
    return Banded(replace(context, subject=banded), edges)
