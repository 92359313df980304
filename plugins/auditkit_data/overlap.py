"""Test cases that the model has already seen, and inputs with more than one label."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from auditkit import stats, wording
from auditkit.plugin import (
    Context,
    Dataset,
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
from auditkit_data.matches import Matches, repeated, source_of

_LEVEL, _BEYOND_CHANCE = 0.005, 1e-9
_LEAST_CONFLICTS = 0.005
_CASES_NAMED, _PAIRS_SHOWN, _LEAST_CASES = 20, 4, 10
_SAME_DATA = Examination(
    sought="How the model does on cases that it has not seen",
    covers=[],
    extent="none",
    note="The test data is the training data.",
    required=True,
)


def _beyond_coincidence(in_test: stats.Flags, in_training: stats.Flags, least: float) -> bool:
    """If both splits are fresh draws, a test case matches no more often than a training case."""
    pooled = np.concatenate([in_test, in_training]).mean()
    # Training cases match in pairs, which doubles their variance.
    spread = pooled * (1 - pooled) * (1 / len(in_test) + 2 / len(in_training))
    excess = in_test.mean() - in_training.mean()
    return bool(excess > least and special.ndtr(-excess / np.sqrt(spread)) < _LEVEL)


def _common_twins(matches: Matches, train: Dataset) -> stats.Flags:
    return repeated(matches.identity[: len(train)]) & ~matches.distinctive[: len(train)]


def _same_records(matches: Matches, train: Dataset, test: Dataset) -> stats.Flags:
    """Coarse rows are equal by chance, but not in every pair that shares an id, or a position."""
    theirs, ours = np.split(matches.identity, [len(train)])
    partner = np.where(np.arange(len(test)) < len(train), np.arange(len(test)), -1)
    if train.ids is not None and test.ids is not None:
        ids = pd.factorize(np.array([*train.ids, *test.ids], object), use_na_sentinel=False)[0]
        partner = source_of(ids, len(train))
    paired: stats.Flags = partner >= 0
    chance = np.square(np.bincount(matches.identity) / len(matches.identity)).sum() ** paired.sum()
    return np.asarray(
        paired & (chance < _BEYOND_CHANCE and (theirs[partner] == ours)[paired].all())
    )


def copies(context: Context[Any], matches: Matches) -> Result:
    train, test, least = context.train, context.test, context.settings.overlap_tolerance
    exact = source_of(matches.identity, len(train))
    source = np.where(exact >= 0, exact, matches.near)
    copied = (exact >= 0) & matches.distinctive[len(train) :]
    copied |= _same_records(matches, train, test)
    fault, by_chance = "are copies or near copies of training cases", 0.0
    common = _common_twins(matches, train)
    # Once overlap is certain, any clear excess of equal rows belongs to it.
    if _beyond_coincidence((exact >= 0) & ~copied, common, 0 if copied.mean() >= least else least):
        copied, by_chance = exact >= 0, common.mean()
    if matches.near_in_training is None:
        copied |= matches.near >= 0
    elif _beyond_coincidence((source >= 0) & ~copied, matches.near_in_training, least):
        copied, by_chance = source >= 0, matches.near_in_training.mean()
    if by_chance >= least / 2:
        fault = (
            f"closely match a training case, against {wording.percent(by_chance)} among the "
            "training cases themselves"
        )
    rows, share = np.flatnonzero(copied), float(copied.mean())
    excused = int(((exact >= 0) & ~copied).sum())
    examined = [
        Examination(
            sought="Test cases copied from training",
            covers=["overlap", "slight_overlap"],
            cases=len(test),
            note=f"Chance could explain the {wording.count(excused, 'other test case')} with the "
            "same input as a training case." * bool(excused),
        )
    ]
    if np.array_equal(*map(np.sort, np.split(matches.identity, [len(train)]))):
        examined.append(_SAME_DATA)
    label = "Share of test cases copied in training"
    part = Result(examined=examined, metrics={"overlap": Metric(value=share, label=label)})
    if not len(rows):
        return part
    part.findings.append(
        _overlap_finding(
            context,
            copied,
            fault,
            "Remove the copies from one split, train again if needed, and repeat the audit.",
        )
    )
    if min(len(rows), len(test) - len(rows)) >= _LEAST_CASES:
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
                [*pair, "identical" if exact[row] >= 0 else "near"]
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
        return Result(examined=[unset])
    seen = np.isin(test.people, train.people)
    covers = ["overlap", "slight_overlap", "person_overlap"]
    part = Result(examined=[Examination(sought=sought, covers=covers, cases=len(test))])
    label = "Share of test cases of people seen in training"
    part.metrics["person_overlap"] = Metric(value=seen.mean(), label=label)
    if seen.any():
        fault = "belong to people who are also in the training data"
        action = "Split the data by person, train again, and repeat the audit."
        part.findings.append(_overlap_finding(context, seen, fault, action, "person"))
    return part


def _overlap_finding(
    context: Context[Any], affected: stats.Flags, fault: str, action: str, *about: str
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
    )


def conflicts(context: Context[Any], matches: Matches) -> Result:
    splits = list(context.subject.splits.values())
    labels, identity = np.concatenate([data.labels for data in splits]), matches.identity
    one_label = np.zeros(identity.max() + 1, labels.dtype)
    one_label[identity] = labels
    mixed = np.bincount(identity, labels != one_label[identity]) > 0
    rows = np.flatnonzero(mixed[identity] & matches.distinctive)
    share = len(rows) / len(labels)
    common = int(mixed[identity].sum()) - len(rows)
    examination = Examination(
        sought="The same input with different labels",
        covers=["label_conflict", "slight_conflict", "label_conflicts"],
        cases=len(labels),
        note=f"It leaves out {wording.count(common, 'case')} whose inputs could be equal by chance."
        * bool(common),
    )
    part = Result(examined=[examination])
    label = "Share of cases whose copy has another label"
    part.metrics["label_conflicts"] = Metric(value=share, label=label)
    if not len(rows):
        return part
    rows, first = rows[np.argsort(identity[rows], stable=True)], len(splits[0])
    cases = [splits[0].case(row) if row < first else splits[1].case(row - first) for row in rows]
    matters = share >= _LEAST_CONFLICTS
    part.findings.append(
        Finding(
            code="data.label_conflict" if matters else "data.slight_conflict",
            severity="warning" if matters else "info",
            message=f"{len(rows):,} cases ({wording.percent(share)}) have the same input as "
            "another case, but a different label.",
            action="Check these labels against their source, and correct the wrong ones.",
            cases=cases[:_CASES_NAMED],
        )
    )
    sets = np.unique(identity[rows], return_inverse=True)[1] + 1
    part.exhibits.append(
        Table(
            title="Cases with the same input and different labels",
            caption="Cases in one set have the same input.",
            columns=["Set", "Case", "Label"],
            rows=[
                [int(number), case, context.subject.label_name(labels[row])]
                for number, case, row in zip(sets, cases, rows, strict=True)
            ],
            personal=True,
            export="conflicts",
        )
    )
    return part
