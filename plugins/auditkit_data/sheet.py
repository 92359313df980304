"""The data sheet. It gives counts and shares only: a least or greatest value is someone's own."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.plugin import Estimate, Indices, Subject, Table

_MOST_ROWS = 60
_MOST_CLASSES = 12
_LEAST_CASES = 10

Row = list[str | int | float | Estimate | None]


def splits_table(subject: Subject, both: pd.DataFrame, identity: Indices) -> Table:
    splits = list(subject.splits.values())
    identities = np.split(identity, [len(splits[0])])[: len(splits)]
    rows: list[Row] = [["Cases", *map(len, splits)]]
    if subject.test.people is not None:
        rows.append(["People", *(data.identity.people for data in splits)])
    rows.append(
        ["Different inputs", *(int(np.count_nonzero(np.bincount(part))) for part in identities)]
    )
    if subject.kind == "table":
        gaps = [wording.percent(frame.isna().any(axis=1).mean()) for frame in _apart(subject, both)]
        rows.append(["Cases with a missing input", *gaps])
    classes = len(subject.classes)
    counts = [np.bincount(data.labels, minlength=classes) for data in splits if classes]
    if subject.is_regression:
        rows.append(["Different amounts", *(len(pd.unique(data.labels)) for data in splits)])
    elif classes <= _MOST_CLASSES:
        rows += [
            [
                f"Class “{subject.class_name(at)}”",
                *(f"{n[at]:,} ({wording.percent(n[at] / n.sum())})" for n in counts),
            ]
            for at in range(classes)
        ]
    else:
        rows += [
            [f"Classes with cases, of {classes:,}", *(int(np.count_nonzero(n)) for n in counts)],
            ["Cases in the smallest of them", *(int(n[n > 0].min()) for n in counts)],
            ["Cases in the largest", *(int(n.max()) for n in counts)],
        ]
    return Table(
        title="Data sheet",
        columns=["What", *_split_names(subject)],
        rows=[[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows],
        personal=min(map(len, splits)) < _LEAST_CASES,
        detail=subject.train is not None,
    )


def columns_table(subject: Subject, both: pd.DataFrame, distinct: Mapping[str, int]) -> Table:
    missing = [frame.isna().mean() for frame in _apart(subject, both)]
    names, caption = list(both.columns), ""
    if len(names) > _MOST_ROWS:
        caption = (
            f"The {_MOST_ROWS} of {len(names):,} inputs that are most often missing in testing."
        )
        names = list(missing[-1].nlargest(_MOST_ROWS).index)
    return Table(
        title="Data sheet: the model's inputs",
        caption=caption,
        columns=[
            "Input",
            "Holds",
            "Different values",
            *(f"Share missing in {split.lower()}" for split in _split_names(subject)),
        ],
        rows=[
            [
                subject.words.column(name),
                "categories" if stats.numbers_in(both[name]) is None else "numbers",
                distinct[name],
                *(float(shares[name]) for shares in missing),
            ]
            for name in names
        ],
        personal=min(map(len, subject.splits.values())) < _LEAST_CASES,
        detail=True,
    )


def _apart(subject: Subject, both: pd.DataFrame) -> Sequence[pd.DataFrame]:
    trained = len(both) - len(subject.test)
    return [both[:trained], both[trained:]] if trained else [both]


def _split_names(subject: Subject) -> list[str]:
    return [{"train": "Training data", "test": "Test data"}[split] for split in subject.splits]
