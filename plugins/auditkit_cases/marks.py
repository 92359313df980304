"""Recognise a case among its own would-be precedents: by its person, its id or its content."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditkit.plugin import Dataset, Indices
from auditkit.similarity import Copies, RowMatches


@dataclass(frozen=True, eq=False)
class Marks:
    """By split, ``[cases, marks]``. Two cases that share a mark other than 0 are kept apart."""

    by_split: dict[str, Indices]
    by_content: bool
    """Whether equal inputs are always taken to mean the same case."""


def mark_cases(datasets: Sequence[Dataset], copies: Copies) -> Marks:
    """The first data set holds the recorded precedents."""
    identity = copies.matches.identity
    # Where a table is so coarse that most rows have a twin, equal rows are different cases.
    twins = pd.Series(identity[: len(datasets[0])]).duplicated(keep=False)
    coarse = isinstance(copies.matches, RowMatches) and twins.mean() > 0.5
    marks = [copies.sets + 1, (identity + 1) * (not coarse)]
    if people := [data.people for data in datasets if data.people is not None]:
        marks.append(np.concatenate(people) + 1)
    if named := [name for data in datasets for name in ([] if data.ids is None else data.ids)]:
        ids = pd.Series(named, dtype="str").str.strip()
        marks.append(pd.factorize(ids.mask(ids == ""))[0] + 1)
    parts = np.split(np.column_stack(marks), np.cumsum([len(data) for data in datasets[:-1]]))
    return Marks({data.split: own for data, own in zip(datasets, parts, strict=True)}, not coarse)
