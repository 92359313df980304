"""The `data` method."""

import numpy as np
import pandas as pd
from pydantic import Field

from auditkit import wording
from auditkit.plugin import (
    Context,
    Examination,
    Exhibit,
    InputError,
    Method,
    Result,
    Rows,
    Settings,
    SpoiledTest,
    Subject,
    suggestion,
)
from auditkit.similarity import LEAST_OVERLAP, Copies, SketchMatches, find_copies, joined_rows
from auditkit_data import overlap, sheet
from auditkit_data.conflicts import conflicts
from auditkit_data.drift import drift
from auditkit_data.interpolation import interpolation
from auditkit_data.leaks import leaks
from auditkit_data.nearness import nearness
from auditkit_data.repeats import redundant, repeated_in_test, repeats

_FAULTS = {
    "data.target_leak": "an input that gives the outcome away",
    "data.overlap": "test cases that overlap the training data",
    "data.repeated_cases": "repeated test cases",
    "data.label_conflict": "inputs with conflicting labels",
    "data.drift": "drift between the splits",
}
_COPIES = {
    "table": "equal rows, rows that differ in one column, numbers that differ slightly, and, in a "
    "sample, rows edited further. In a table of very few coarse "
    "columns, copies can look like coincidence",
    "image": "pictures saved again, resized, brightened or mirrored, but not cropped or rotated",
    "text": "texts with nearly the same words, but not paraphrases",
}
_CLASS = "(class)"
_FOR_BASELINES = (
    "matched",
    "mixed_labels",
    "interpolated",
    "too_near",
    "equal_cases",
    "input_auc.*",
)
_WITHOUT_TRAINING_DATA = [
    Examination(
        sought="Overlap with the training data, and drift from it",
        covers=["overlap", "slight_overlap", "person_overlap", "drift"],
        extent="none",
        note="Without the training data, overlap and drift could not be examined.",
    )
]


class DataSettings(Settings):
    overlap_tolerance: float = Field(default=LEAST_OVERLAP, gt=0, le=1)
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
        "repeats",
        "label_conflicts",
        "strongest_input_auc",
        "largest_drift",
        *_FOR_BASELINES,
        "drift.*",
    )
    shares = (
        "overlap",
        "accuracy_*",
        "person_overlap",
        "repeats",
        "label_conflicts",
        "*_auc",
        *_FOR_BASELINES,
    )
    findings = (
        *(code.removeprefix("data.") for code in _FAULTS),
        "slight_overlap",
        "slight_conflict",
        "strong_input",
    )

    def possible_metrics(self, context: Context[DataSettings]) -> list[str]:
        inputs = context.test.inputs
        if not isinstance(inputs, Rows):
            return [name for name in self.metrics if name != "input_auc.*"]
        compared = [*inputs.frame, *context.test.groups, _outcome(context.subject)]
        return [
            *(name for name in self.metrics if "*" not in name),
            *(f"input_auc.{name}" for name in inputs.frame),
            *(f"drift.{name}" for name in compared),
        ]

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
        copies = find_copies(context)
        matches, result = copies.matches, Result()
        if isinstance(matches, SketchMatches):
            frame = matches.traits
            result += Result(checks=[matches.check] if matches.check else [])
        else:
            frame = joined_rows(subject, list(subject.splits.values()))
            result += leaks(context, frame, matches.keys, redundant(copies))
        if subject.train is None:
            result += Result(examined=_WITHOUT_TRAINING_DATA)
        else:
            result += _overlap(context, copies, frame)
            if not isinstance(matches, SketchMatches) and not subject.is_regression:
                result += interpolation(context, frame, matches)
            compared = _with_groups_and_class(subject, frame)
            result += drift(context, *compared, _outcome(subject), repeated_in_test(copies))
        result += repeats(context, copies) + conflicts(context, copies)
        sheets: list[Exhibit] = [sheet.splits_table(subject, frame, matches.identity)]
        if not isinstance(matches, SketchMatches):
            sheets.append(sheet.columns_table(subject, frame, matches.distinct))
        return result + Result(
            answer=_answer(subject, result), exhibits=sheets, limits=_limits(subject)
        )


def _overlap(context: Context[DataSettings], copies: Copies, frame: pd.DataFrame) -> Result:
    found = overlap.copies(context, copies) + overlap.shared_people(context)
    marked = np.zeros(len(context.test), bool)
    for finding in found.findings:
        if isinstance(finding, SpoiledTest):
            marked |= True if finding.affected is None else finding.affected
    return found + nearness(context, copies, frame, marked)


def _outcome(subject: Subject) -> str:
    return subject.regression.target if subject.is_regression else _CLASS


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
    more[_outcome(subject)] = labels if subject.is_regression else labels.astype("category")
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
