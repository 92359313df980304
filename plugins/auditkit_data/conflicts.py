"""Copies, exact or near, with more than one label."""

from typing import Any

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.plugin import Context, Examination, Finding, Indices, Result, Table
from auditkit.similarity import Copies, SketchMatches
from auditkit_data.shares import share_metric

_LEAST_CONFLICTS = 0.005
_CASES_NAMED = 20


def conflicts(context: Context[Any], copies: Copies) -> Result:
    splits, matches = list(context.subject.splits.values()), copies.matches
    labels = np.concatenate([data.labels for data in splits])
    # In a table, the one column that differs may be the reason for the other label.
    sets, searched, alike = matches.identity, np.ones(len(labels), bool), "the same"
    if isinstance(matches, SketchMatches):
        sets, searched, alike = copies.sets, matches.searched, "the same or nearly the same"
    mixed, equal = (_mixed(codes, labels) for codes in (sets, matches.identity))
    conflicting = mixed & matches.distinctive
    common = int((equal & ~conflicting).sum())
    examination = Examination(
        sought="Copies with different labels",
        covers=["label_conflict", "slight_conflict", "label_conflicts"],
        cases=int(searched.sum()),
        note=f"It leaves out {wording.count(common, 'case')} whose inputs could be equal by chance."
        * bool(common),
    )
    label = "Share of cases whose copy has another label"
    share = share_metric(conflicting[searched], sets[searched], label)
    # Unlike that share, this one does not jump where a table stops counting as coarse.
    any_input = share_metric(mixed[searched], sets[searched], None)
    result = Result(
        examined=[examination], metrics={"label_conflicts": share, "mixed_labels": any_input}
    )
    if not len(rows := np.flatnonzero(conflicting)):
        return result
    numbers = pd.factorize(sets[rows])[0] + 1
    rows, first = rows[np.argsort(numbers, stable=True)], len(splits[0])
    cases = [splits[0].case(row) if row < first else splits[1].case(row - first) for row in rows]
    matters = share.value >= _LEAST_CONFLICTS
    finding = Finding(
        code="data.label_conflict" if matters else "data.slight_conflict",
        severity="warning" if matters else "info",
        message=f"{'' if searched.all() else 'At least '}{len(rows):,} cases "
        f"({wording.percent(share.value)}) have {alike} input as another case, but a different "
        "label.",
        action="Check these labels against their source, and correct the wrong ones.",
        cases=cases[:_CASES_NAMED],
        metrics=["mixed_labels"],
    )
    table = Table(
        title="Cases with the same input and different labels",
        caption=f"Cases in one set have {alike} input.",
        columns=["Set", "Case", "Label"],
        rows=[
            [int(number), case, context.subject.label_name(labels[row])]
            for number, case, row in zip(np.sort(numbers), cases, rows, strict=True)
        ],
        personal=True,
        export="conflicts",
    )
    return result + Result(findings=[finding], exhibits=[table])


def _mixed(sets: Indices, labels: Indices) -> stats.Flags:
    one_label = np.zeros(sets.max() + 1, labels.dtype)
    one_label[sets] = labels
    flags: stats.Flags = np.bincount(sets, labels != one_label[sets])[sets] > 0
    return flags
