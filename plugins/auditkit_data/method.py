"""The `data` method."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from auditkit import stats, wording
from auditkit.plugin import (
    Column,
    Context,
    Examination,
    Exhibit,
    InputError,
    Method,
    Result,
    Rows,
    Settings,
    Subject,
    suggestion,
)
from auditkit_data import overlap, sheet
from auditkit_data.drift import drift
from auditkit_data.leaks import leaks
from auditkit_data.matches import Matches
from auditkit_data.row_matches import match_rows
from auditkit_data.sketches import match_sketches, sketch_split

_FAULTS = {
    "data.target_leak": "an input that gives the outcome away",
    "data.overlap": "test cases that overlap the training data",
    "data.label_conflict": "inputs with conflicting labels",
    "data.drift": "drift between the splits",
}
_COPIES = {
    "table": "equal rows, rows that differ in one column, and numbers that differ slightly",
    "image": "pictures saved again, resized, brightened or mirrored, but not cropped or rotated",
    "text": "texts with nearly the same words, but not paraphrases",
}
_CLASS = "(class)"
_WITHOUT_TRAINING_DATA = [
    Examination(
        sought="Overlap with the training data, and drift from it",
        covers=["overlap", "slight_overlap", "person_overlap", "drift"],
        extent="none",
        note="Without the training data, overlap and drift could not be examined.",
    )
]


class DataSettings(Settings):
    overlap_tolerance: float = Field(default=0.01, gt=0, le=1)
    """The share of test cases seen in training that is large enough to warn of."""
    drift_tolerance: float = Field(default=0.1, gt=0, le=1)
    leak_auc: float = Field(default=0.98, gt=0.5, le=1)
    known_beforehand: list[str] = []
    """Inputs that are known at the time of the decision, and so cannot be leaks."""


class Data(Method[DataSettings]):
    name = "data"
    position = 25
    title = "Data"
    question = "Is the data sound enough for the test results to mean what they seem to?"
    tasks = ("classification", "regression")
    settings = DataSettings
    metrics = (
        "overlap",
        "accuracy_without_overlap",
        "mae_without_overlap",
        "person_overlap",
        "label_conflicts",
        "strongest_input_auc",
        "largest_drift",
    )
    shares = ("overlap", "accuracy_*", "person_overlap", "label_conflicts", "*_auc")
    findings = (
        *(code.removeprefix("data.") for code in _FAULTS),
        "slight_overlap",
        "slight_conflict",
        "strong_input",
    )

    def validate(self, context: Context[DataSettings]) -> None:
        inputs = context.test.inputs
        names = list(inputs.frame.columns) if isinstance(inputs, Rows) else []
        for name in context.settings.known_beforehand:
            if name not in names:
                raise InputError(
                    f"methods.data.known_beforehand: the model has no input {name!r}; "
                    f"{suggestion(name, names)}"
                )

    def run(self, context: Context[DataSettings]) -> Result:
        subject = context.subject
        frame, distinct, matches = _read(context)
        is_table = subject.kind == "table"
        parts = [leaks(context, frame)] if is_table else []
        if subject.train is None:
            parts.append(Result(examined=_WITHOUT_TRAINING_DATA))
        else:
            parts += [
                overlap.copies(context, matches),
                overlap.shared_people(context),
                drift(context, *_with_groups_and_class(subject, frame)),
            ]
        found = sum(parts, Result()) + overlap.conflicts(context, matches)
        sheets: list[Exhibit] = [sheet.splits_table(subject, frame, matches.identity)]
        if is_table:
            sheets.append(sheet.columns_table(subject, frame, distinct))
        return found + Result(
            answer=_answer(subject, found),
            checks=[matches.check] if matches.check else [],
            exhibits=sheets,
            limits=_limits(subject),
        )


def _read(context: Context[Any]) -> tuple[pd.DataFrame, dict[str, int], Matches]:
    """Both splits as one table, of inputs or of plain traits; its columns' numbers of values; and
    the copies in it."""
    subject, splits = context.subject, context.subject.splits.values()
    if frames := [data.inputs.frame for data in splits if isinstance(data.inputs, Rows)]:
        expected = subject.model.columns or {}
        frame = pd.DataFrame(
            {
                name: _typed(column, expected.get(name, Column()))
                for name, column in pd.concat(frames, ignore_index=True).items()
            },
            copy=False,
        )
        counts = context.map(_count_values, [c for _, c in frame.items()], "Counting values")
        distinct, trained = dict(zip(frame, counts, strict=True)), len(frame) - len(subject.test)
        return frame, distinct, match_rows(frame, distinct, trained, context.rng("rows"))
    sketches = {data.split: sketch_split(context, data) for data in splits}
    traits = pd.concat([each.traits for each in sketches.values()], ignore_index=True)
    return traits, {}, match_sketches(context, sketches.get("train"), sketches["test"])


def _typed(column: pd.Series, expected: Column) -> pd.Series:
    """Categories become codes, so that their text is compared once and not in every search."""
    if expected.categories is None and stats.numbers_in(column) is not None:
        return column
    codes, values = pd.factorize(column)
    return pd.Series(pd.Categorical.from_codes(codes, range(len(values)), validate=False))


def _count_values(column: pd.Series) -> int:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return len(column.dtype.categories)
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind != "f":
        return int(column.nunique())
    # A hash table of a million different numbers would outgrow the processor's caches.
    ordered = np.sort(column.dropna().to_numpy())
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + bool(len(ordered))


def _with_groups_and_class(
    subject: Subject, frame: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, str]]:
    splits = subject.splits.values()
    more = {
        name: pd.concat([data.table[name] for data in splits], ignore_index=True)
        for name in subject.test.groups
        if name not in frame
    }
    labels = pd.Series(np.concatenate([data.labels for data in splits]))
    if subject.is_regression:
        more[subject.regression.target] = labels
    else:
        more[_CLASS] = labels.astype("category")
    frame = pd.concat([frame, pd.DataFrame(more)], axis=1)
    return frame, {name: subject.words.column(name) for name in frame} | {_CLASS: "true class"}


def _answer(subject: Subject, result: Result) -> str:
    faults = [text for code, text in _FAULTS.items() if code in {f.code for f in result.findings}]
    cases = wording.count(len(subject.test), "test case")
    if subject.train is not None:
        cases = f"{len(subject.train):,} training and {cases}"
    if faults:
        found = " and ".join(filter(None, [", ".join(faults[:-1]), faults[-1]]))
        answer = f"In the {cases}, the audit found {found}."
    else:
        answer = f"In the {cases}, none of the faults looked for was large enough for a warning."
    gaps = [e.note for e in result.examined or [] if e.extent != "full"]
    return " ".join([answer, *filter(None, gaps)])


def _limits(subject: Subject) -> list[str]:
    limits = ["Nothing here shows that the data is like the cases that the model meets in service."]
    if subject.train is not None:
        limits.append(f"The search for copies covers {_COPIES[subject.kind]}.")
    if subject.kind == "table":
        limits.append(
            "Drift and leaks were sought one column at a time. A weak leak, or one spread over "
            "several columns, would be missed."
        )
    elif subject.train is not None:
        limits.append("Drift was sought in the classes and a few plain traits, not in the content.")
    return limits
