"""Test cases that the model has already seen."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.plugin import (
    Context,
    Examination,
    Example,
    Finding,
    Gallery,
    Metric,
    Result,
    Shelf,
    SpoiledTest,
    Table,
)
from auditkit.similarity import Copies, RowMatches, lacks_person
from auditkit_data.shares import share_metric

_LEAST_REPEATED_IDS = 0.1
_CASES_NAMED, _PAIRS_SHOWN, _LEAST_CASES = 20, 4, 10
_MOST_BLANK, _MOST_EDITED = 0.03, 0.05
_SAME_DATA = Examination(
    sought="How the model does on cases that it has not seen",
    covers=[],
    extent="none",
    note="The test data is the training data.",
    required=True,
)


def copies(context: Context[Any], found: Copies) -> Result:
    train, test, least = context.train, context.test, context.settings.overlap_tolerance
    overlap, identity = found.overlap(least), found.matches.identity
    source, copied, fault = (
        overlap.source,
        overlap.copied,
        "are copies or near copies of training cases",
    )
    if overlap.by_chance >= least / 2:
        fault = (
            f"closely match a training case, against {wording.percent(overlap.by_chance)} among "
            "the training cases themselves"
        )
    rows, equal = np.flatnonzero(copied), np.isin(identity[found.test], identity[: len(train)])
    excused = int((equal & ~copied).sum())
    examined = [
        Examination(
            sought="Test cases copied from training",
            covers=["overlap", "slight_overlap"],
            cases=len(test),
            note=f"Chance could explain the {wording.count(excused, 'other test case')} with the "
            "same input as a training case." * bool(excused),
        )
    ]
    if found.is_same_data:
        examined.append(_SAME_DATA)
    label = "Share of test cases copied in training"
    part = Result(examined=examined, metrics={"overlap": share_metric(copied, test.people, label)})
    # Unlike the overlap, it does not jump where matches become too many for coincidence.
    matched = equal | (found.matches.near[found.test] >= 0)
    part.metrics["matched"] = share_metric(matched, test.people, None)
    if not len(rows):
        return part
    action = "Remove the copies from one split, train again if needed, and repeat the audit."
    finding = _overlap_finding(context, copied, "matched", fault, action)
    # Where many rows were edited a little, others may have been edited too much to be found.
    edited = isinstance(found.matches, RowMatches) and (copied & ~equal).mean() >= _MOST_EDITED
    if edited and finding.spoils_test:
        action = (
            "Find out why so many test rows are nearly training rows. Test on cases that do not "
            "stem from training cases, and repeat the audit."
        )
        message = finding.message.replace("so the test", "so the whole test")
        finding = finding.model_copy(
            update={"affected": None, "action": action, "message": message}
        )
    part.findings.append(finding)
    if not edited and min(len(rows), len(test) - len(rows)) >= _LEAST_CASES:
        people = None if test.people is None else test.people[~copied]
        if context.subject.is_regression:
            name, label = "mae", "Mean absolute error"
            rest = stats.mean_size(np.abs(context.amounts(test) - test.labels)[~copied], people)
        else:
            name, label = "accuracy", "Accuracy"
            rest = stats.share((context.decisions(test) == test.labels)[~copied], people)
        part.metrics[f"{name}_without_overlap"] = Metric(
            **rest.model_dump(), label=f"{label} without those cases", sample_size=len(test)
        )
    pairs = [(test.case(row), train.case(source[row])) for row in rows]
    shelves = [
        Shelf(title=f"{copy} and {original}", examples=[Example(case=copy), Example(case=original)])
        for copy, original in pairs[:_PAIRS_SHOWN]
    ]
    exhibits = [
        Gallery(title="Test cases beside their copies in training", shelves=shelves),
        Table(
            title="All test cases with a copy in training",
            columns=["Test case", "Training case", "Match"],
            rows=[
                [*pair, "identical" if equal[row] else "near"]
                for pair, row in zip(pairs, rows, strict=True)
            ],
            personal=True,
            export="copies",
        ),
    ]
    return part + Result(exhibits=exhibits)


def shared_people(context: Context[Any]) -> Result:
    train, test, sought = context.train, context.test, "Test cases of people seen in training"
    if train.people is None or test.people is None:
        note = "Nothing says whose case is whose, so a person may be in both splits."
        unset = Examination(sought=sought, covers=["person_overlap"], extent="none", note=note)
        return Result(examined=[unset], findings=_shared_ids(context))
    seen = np.isin(test.people, train.people)
    covers = ["overlap", "slight_overlap", "person_overlap"]
    blank = {data.split: lacks_person(data, context.data_spec) for data in (test, train)}
    examination = Examination(sought=sought, covers=covers, cases=int((~blank["test"]).sum()))
    split = max(blank, key=lambda split: blank[split].mean())
    if (share := blank[split].mean()) > _MOST_BLANK:
        note = (
            f"The person is blank in {wording.percent(share)} of the "
            f"{'test' if split == 'test' else 'training'} cases, so more people may be in "
            "both splits."
        )
        examination = examination.model_copy(update={"extent": "partial", "note": note})
    part = Result(examined=[examination])
    label = "Share of test cases of people seen in training"
    part.metrics["person_overlap"] = share_metric(seen, test.people, label)
    if seen.any():
        fault = "belong to people who are also in the training data"
        action = "Split the data by person, train again, and repeat the audit."
        part.findings.append(
            _overlap_finding(context, seen, "person_overlap", fault, action, "person")
        )
    return part


def _shared_ids(context: Context[Any]) -> list[Finding]:
    """Ids that repeat within a split name people. Others may be row numbers that start anew."""
    if context.train.ids is None or context.test.ids is None:
        return []
    splits = (pd.Series(data.ids).str.removesuffix(".0") for data in (context.train, context.test))
    train, test = (ids.mask(ids.isin(["", "nan", *context.data_spec.missing])) for ids in splits)
    seen = (test.isin(train) & test.notna()).to_numpy()
    repeats = max((ids.duplicated() & ids.notna()).mean() for ids in (train, test))
    if repeats < _LEAST_REPEATED_IDS or not seen.any():
        return []
    fault = "have an id that is also in the training data"
    action = "If the id names a person, set [data] person, split by person and train again."
    return [_overlap_finding(context, seen, None, fault, action, "person")]


def _overlap_finding(
    context: Context[Any],
    affected: stats.Flags,
    metric: str | None,
    fault: str,
    action: str,
    *about: str,
) -> Finding:
    matters = affected.mean() >= context.settings.overlap_tolerance and affected.sum() > 1
    kind = partial(SpoiledTest, affected=affected) if matters else Finding
    return kind(
        code="data.overlap" if matters else "data.slight_overlap",
        severity="warning" if matters else "info",
        message=f"Of the {len(affected):,} test cases, {affected.sum():,} "
        f"({wording.percent(affected.mean())}) {fault}"
        f"{', so the test may flatter the model' if matters else ''}.",
        action=action,
        cases=[context.test.case(row) for row in np.flatnonzero(affected)[:_CASES_NAMED]],
        about=list(about),
        metrics=[metric] if metric else [],
    )
