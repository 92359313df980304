"""Fit the library to one audit: find each reviewed case in the data, or rebuild it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditkit.plugin import Context, Dataset, Indices, Inputs, Rows, Texts, combined_digest
from auditkit.similarity import SketchMatches, find_copies
from auditkit_cases import library
from auditkit_cases.content import StoredImages, spelling, spelt_like
from auditkit_cases.library import Cell, Entry, Review
from auditkit_cases.settings import CaseSettings, library_path

LIBRARY = "library"
"""The split of retained cases that are in neither the training nor the test data."""


@dataclass(frozen=True, eq=False)
class Rulings:
    by_case: dict[tuple[str, int], Entry]
    """The latest on each case, by its split and row."""
    outside: Dataset | None
    unused: list[int]
    """Entries about another target, an unknown class, or inputs that this model does not take."""
    digest: str | None


def gather_rulings(context: Context[CaseSettings]) -> Rulings:
    entries = library.read(library_path(context))
    classes, target = context.subject.classes, context.data_spec.target
    field = {"table": "values", "text": "text", "image": "pixels"}[context.subject.kind]
    relevant = [
        entry
        for entry in entries
        if entry.review.target == target and entry.review.outcome in classes
        if getattr(entry.review, field) is not None
    ]
    by_case: dict[tuple[str, int], Entry] = {}
    used: set[int] = set()
    for data in context.subject.splits.values() if relevant else ():
        for entry, rows in zip(relevant, _find(context, data, relevant), strict=True):
            by_case |= {(data.split, row): entry for row in rows}
            used |= {entry.number} if rows else set()
    absent = [e for e in relevant if e.number not in used and _can_rebuild(context, e.review)]
    used |= {entry.number for entry in absent}
    latest = list({_same_case(entry.review): entry for entry in absent}.values())
    by_case |= {(LIBRARY, row): entry for row, entry in enumerate(latest)}
    content = [[entry.number, entry.review.model_dump(mode="json")] for entry in entries]
    return Rulings(
        by_case,
        _rebuild(context, latest) if latest else None,
        [entry.number for entry in entries if entry.number not in used],
        combined_digest(content) if entries else None,
    )


def _same_case(review: Review) -> str:
    values = {name: spelling(value) for name, value in (review.values or {}).items()}
    return combined_digest(
        review.id or [review.person, review.recorded], values, review.text, review.pixels
    )


def _find(
    context: Context[CaseSettings], data: Dataset, entries: Sequence[Entry]
) -> list[list[int]]:
    """For each entry, the rows that are its case."""
    reviews = [entry.review for entry in entries]
    if isinstance(data.inputs, Rows):
        alike = _with_equal_values(data, reviews)
    else:
        if isinstance(data.inputs, Texts):
            contents: Sequence[str] = data.inputs.texts
        else:
            copies = find_copies(context)
            assert isinstance(copies.matches, SketchMatches)
            contents = copies.matches.digests[
                copies.test if data is context.test else slice(len(data))
            ]
        rows_of = defaultdict(list)
        for row, content in enumerate(contents):
            rows_of[content].append(row)
        alike = [rows_of[review.pixels or review.text or ""] for review in reviews]
    return [
        [row for row in rows if _is_the_case(context, data, row, review)]
        for review, rows in zip(reviews, alike, strict=True)
    ]


def _is_the_case(context: Context[CaseSettings], data: Dataset, row: int, review: Review) -> bool:
    """Among cases with equal inputs the id decides; without one, the person and the label do."""
    spec = context.data_spec
    if spec.id and review.id:
        return spelling(data.table[spec.id].iloc[row]) == review.id
    if spec.person and review.person not in (None, spelling(data.table[spec.person].iloc[row])):
        return False
    return context.subject.task.classes[data.labels[row]] in (review.recorded, review.outcome)


def _with_equal_values(data: Dataset, reviews: Sequence[Review]) -> list[list[int]]:
    """A column that the data no longer has is overlooked only where an id vouches for the case."""
    layouts: dict[tuple[str, ...], dict[int, dict[str, Cell]]] = defaultdict(dict)
    for at, review in enumerate(reviews):
        values = review.values or {}
        names = tuple(name for name in values if name in data.table)
        if names and (len(names) == len(values) or (review.id and data.ids is not None)):
            layouts[names][at] = values
    found: list[list[int]] = [[] for _ in reviews]
    for names, wanted in layouts.items():
        rows = np.arange(len(data))
        for name in names:
            rows = rows[spelt_like(data.table[name].take(rows), [v[name] for v in wanted.values()])]
        rows_of = defaultdict(list)
        for row, *cells in zip(rows, *(data.table[n].take(rows) for n in names), strict=True):
            rows_of[tuple(map(spelling, cells))].append(int(row))
        for at, values in wanted.items():
            found[at] = rows_of[tuple(spelling(values[name]) for name in names)]
    return found


def _can_rebuild(context: Context[CaseSettings], review: Review) -> bool:
    inputs, values = context.test.inputs, review.values or {}
    if not isinstance(inputs, Rows):
        return True
    return all(
        name in values and (dtype.kind not in "iuf" or not isinstance(values[name], str))
        for name, dtype in inputs.frame.dtypes.items()
    )


def _rebuild(context: Context[CaseSettings], entries: Sequence[Entry]) -> Dataset:
    subject, reviews = context.subject, [entry.review for entry in entries]
    inputs: Inputs
    if isinstance(like := context.test.inputs, Rows):
        values = [review.values or {} for review in reviews]
        columns = {name: _typed([v[name] for v in values], like.frame[name]) for name in like.frame}
        inputs = Rows(pd.DataFrame(columns))
    elif subject.kind == "text":
        inputs = Texts([review.text or "" for review in reviews])
    else:
        inputs = StoredImages([entry.picture or b"" for entry in entries])
    outcomes = np.array([subject.task.classes.index(review.outcome) for review in reviews])
    ids = None if context.test.ids is None else [review.id or "" for review in reviews]
    source = f"the case library {context.settings.library}"
    identity = context.test.identity.model_copy(update={"source": source})
    people = _people(context, reviews)
    return Dataset(LIBRARY, inputs, outcomes, pd.DataFrame(), identity, ids=ids, people=people)


def _typed(values: list[Cell], like: pd.Series) -> pd.Series:
    """Stored values in the type and spelling of the audited data's column."""
    if like.dtype.kind in "iuf":
        numbers = pd.Series(values, dtype="float64")
        fits = like.dtype.kind == "f" or bool((numbers % 1 == 0).all())
        return numbers.astype(like.dtype) if fits else numbers
    if like.dtype.kind in "mM":
        return pd.Series(values, dtype=like.dtype)
    known = {"": np.nan} | {spelling(value): value for value in like.unique()}
    cells = pd.Series([known.get(spelling(value), value) for value in values], dtype=object)
    if isinstance(like.dtype, pd.CategoricalDtype):
        cells = cells.where(cells.isin(like.dtype.categories))
    return cells if like.dtype.kind == "b" and cells.isna().any() else cells.astype(like.dtype)


def _people(context: Context[CaseSettings], reviews: Sequence[Review]) -> Indices | None:
    """Each retained case's person, by the audit's own numbers; below zero for a stranger."""
    if (column := context.data_spec.person) is None:
        return None
    names, numbers = [review.person for review in reviews if review.person], {}
    for data in context.subject.splits.values():
        assert data.people is not None
        for row in np.flatnonzero(spelt_like(data.table[column], names)):
            numbers[spelling(data.table[column].iloc[row])] = int(data.people[row])
    return np.array([numbers.get(review.person or "", -1) for review in reviews])
