"""What a whole group of training cases, such as one hospital's, does to the test loss."""

import numpy as np
import pandas as pd

from auditkit import stats
from auditkit.grouping import LEAST_PEOPLE_SHOWN
from auditkit.plugin import Estimate, Floats, Indices, InputError, Metric, Result, Table, suggestion
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.provenance import blind_spot, provenance, searched
from auditkit_influence.settings import InfluenceContext
from auditkit_influence.targets import label_targets

_KEY = "methods.influence.without"


def named_groups(context: InfluenceContext) -> dict[tuple[str, str], Indices]:
    """The training cases for each column and value in the setting `without`."""
    train = context.train
    groups: dict[tuple[str, str], Indices] = {}
    for column, values in context.settings.without.items():
        if column not in train.table:
            raise InputError(
                f"{_KEY}: there is no column {column!r}; {suggestion(column, train.table.columns)}"
            )
        cells = train.table[column]
        texts, numbers = cells.astype(str).str.strip(), pd.to_numeric(cells, errors="coerce")
        for value in values:
            is_member = (texts == value.strip()) if isinstance(value, str) else (numbers == value)
            rows = np.flatnonzero(is_member.fillna(False))
            if not len(rows):
                raise InputError(f"{_KEY}: no training case has {value!r} in {column!r}")
            if set(np.delete(train.labels, rows)) != set(train.labels):
                raise InputError(
                    f"{_KEY}: without {value!r} in {column!r}, a class has no training case"
                )
            groups[column, str(value)] = rows
    return groups


def report_groups(head: HeadEstimator) -> Result:
    context, words = head.context, head.context.subject.words
    if not (groups := named_groups(context)):
        return Result()
    targets, removals, people = (
        label_targets(context, context.test),
        list(groups.values()),
        context.train.people,
    )
    [singles] = head.summed_effects(targets, -targets.doubt()[None] / len(targets))

    def loss_changes(changes: Floats) -> Floats:
        after = targets.log_odds(head.logits_after(changes, targets))
        return np.logaddexp(0, -after) - np.logaddexp(0, -targets.log_odds())

    rows: list[list[str | int | float | Estimate | None]] = []
    metrics = {}
    newton, real = loss_changes(head.newton_steps(removals)), loss_changes(head.refits(removals))
    for at, ((column, value), cases) in enumerate(groups.items()):
        refitted = None if np.isnan(real[at]).any() else stats.mean(real[at], context.test.people)
        name = f"{words.column(column)}: {words.value(column, value)}"
        rows.append(
            [name, len(cases), float(singles[cases].sum()), float(newton[at].mean()), refitted]
        )
        if refitted is not None and _people(people, cases) >= LEAST_PEOPLE_SHOWN:
            metrics[f"loss_without.{column}={value}"] = Metric(
                **refitted.model_dump(), sample_size=len(targets)
            )
    table = Table(
        title="Change in the test loss without a group of training cases",
        caption=provenance(context).hedge(
            "Above zero, the group helps the model. The real refit"
            f"{' of the last layer' * bool(head.left_out)} is the answer, and the two estimates "
            "show how near they come to it."
        ),
        columns=["Without", "Cases", "Sum of single scores", "Newton step", "Real refit"],
        rows=rows,
        personal=min(_people(people, cases) for cases in removals) < LEAST_PEOPLE_SHOWN,
    )
    flaw = blind_spot(context, head.left_out, head.refits_are_exact)
    record = searched("The effect of the groups left out", list(metrics), len(targets), flaw)
    return Result(metrics=metrics, exhibits=[table], examined=[record] if metrics else [])


def _people(people: Indices | None, cases: Indices) -> int:
    return len(cases if people is None else np.unique(people[cases]))
