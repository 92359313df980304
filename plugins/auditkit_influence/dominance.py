"""A few training records that dominate the errors in one group of test cases."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from auditkit import stats
from auditkit.plugin import Example, Finding, Floats, Gallery, Indices, Metric, Shelf, batches
from auditkit.wording import count, number
from auditkit_influence.chapter import Chapter
from auditkit_influence.estimator import largest_first
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.settings import InfluenceContext
from auditkit_influence.targets import label_targets

FEWEST_PEOPLE = 10
_FEWEST_ERRORS = 5
_MOST_NUMBERS_AS_CATEGORIES = 12
_QUARTERS = ("lowest quarter", "second quarter", "third quarter", "highest quarter")
_MOST_RECORDS = 10
_ORDINARY_RANK = 20
_STANDS_OUT = 3
_LEAST_SHARE_CORRECTED = 0.2
_SIGNIFICANCE = 0.05
# Records are chosen on the errors that then test them, so even a lone group must reach 1%.
_FEWEST_TESTS = 5


@dataclass(frozen=True, eq=False)
class Group:
    column: str
    value: str
    shown: str
    rows: Indices
    trained_on: Indices
    """Its training records. None are known where the training data lacks the column."""


@dataclass(frozen=True, eq=False)
class Suspects:
    group: Group
    records: Indices
    effects: Floats
    """Of leaving each out, on the mean log-odds of the right label over the group's errors."""


def report_dominance(head: HeadEstimator, chapter: Chapter) -> None:
    context, test = head.context, head.context.test
    is_wrong = context.decisions(test) != test.labels
    groups = [g for g in _groups(context) if is_wrong[g.rows].sum() >= _FEWEST_ERRORS]
    errors, candidates = label_targets(context, test, np.flatnonzero(is_wrong)), []
    for some in batches(len(groups), 32):
        weights = np.array([np.isin(errors.rows, groups[at].rows) for at in some])
        effects = head.summed_effects(errors, weights / weights.sum(axis=1, keepdims=True))
        for at, row in zip(some, effects, strict=True):
            if sets := _record_sets(groups[at], row):
                candidates.append([Suspects(groups[at], records, row[records]) for records in sets])
    level, found = _SIGNIFICANCE / max(sum(map(len, candidates)), _FEWEST_TESTS), 0
    for alternatives in candidates:
        for suspects in alternatives:
            if proof := _confirm(head, suspects, level):
                _report(context, suspects, proof, chapter)
                found += 1
                break
    chapter.procedure["Groups searched for dominant records"] = f"{len(groups):,}"
    chapter.metrics["dominated_groups"] = Metric(
        value=found, label="Groups whose errors a few records drive"
    )
    if found:
        chapter.answer.append(f"A few records drive the errors in {count(found, 'group')}.")


def _record_sets(group: Group, effects: Floats) -> list[Indices]:
    """Where a group has only a few records of its own, they are tried first, and as a whole."""
    leaders, own = _outstanding(effects), group.trained_on
    harmful = leaders[effects[leaders] > 0]
    if not len(harmful):
        return []
    if len(own) <= _MOST_RECORDS and np.isin(own, harmful).any():
        return [own[largest_first(np.abs(effects[own]))], leaders]
    return [leaders]


def _outstanding(effects: Floats) -> Indices:
    sizes = np.abs(effects)
    order = largest_first(sizes)[:_ORDINARY_RANK]
    leaders = order[:_MOST_RECORDS]
    return leaders[sizes[leaders] > _STANDS_OUT * sizes[order[-1]]]  # type: ignore[no-any-return]


def _confirm(head: HeadEstimator, suspects: Suspects, level: float) -> str | None:
    """Refit without them, and count the people whose decisions come right or go wrong.

    Leaving out only the harmful ones may overshoot, because the others then dominate alone.
    """
    context, rows, records = head.context, suspects.group.rows, suspects.records
    targets, task = label_targets(context, context.test, rows), context.subject.task
    people = np.arange(len(rows)) if context.test.people is None else context.test.people[rows]
    before, harmful = (
        context.decisions(context.test)[rows] != targets.toward,
        records[suspects.effects > 0],
    )
    for removed, named in [(records, "them"), (harmful, f"the {len(harmful)} that did harm")]:
        [logits] = head.logits_after(head.refits([removed]), targets)
        if np.isnan(logits).any():
            continue
        after = task.decide(special.softmax(logits, axis=1)) != targets.toward
        gains = np.bincount(people, before.astype(float) - after)
        better, worse = int((gains > 0).sum()), int((gains < 0).sum())
        is_large = gains.sum() >= _LEAST_SHARE_CORRECTED * before.sum()
        # The loss sees more than a count of errors does, so it bears the stricter test.
        saved = np.logaddexp(0, -targets.log_odds()) - np.logaddexp(0, -targets.log_odds(logits))
        error, freedom = stats.standard_error(saved - saved.mean(), people)
        lowers_loss = saved.mean() > special.stdtrit(freedom, 1 - level) * error
        if is_large and lowers_loss and special.bdtr(worse, better + worse, 0.5) <= _SIGNIFICANCE:
            cut = f"from {before.sum():,} to {after.sum():,}"
            return f"refitting without {named} cuts the errors {cut}"
    return None


def _report(context: InfluenceContext, suspects: Suspects, proof: str, chapter: Chapter) -> None:
    group, cases = suspects.group, [context.train.case(row) for row in suspects.records]
    chapter.findings.append(
        Finding(
            code="influence.dominant_records",
            severity="warning",
            message=f"The group {group.shown} is dominated by "
            f"{count(len(cases), 'training record')}: {proof}.",
            action="Check these records, and add training cases that represent the group.",
            cases=cases,
            about=[group.column, f"{group.column}={group.value}"],
        )
    )
    examples = [
        Example(
            case=case,
            note=f"{'Harms' if effect > 0 else 'Helps'} by {number(abs(effect), 2)} in log-odds",
        )
        for case, effect in zip(cases, suspects.effects, strict=True)
    ]
    shelves = [Shelf(title="Training records", examples=examples)]
    chapter.exhibits.append(
        Gallery(title=f"Records behind the errors in {group.shown}", shelves=shelves)
    )


def _groups(context: InfluenceContext) -> Iterator[Group]:
    """Those with enough people to be named."""
    test, words = context.test, context.subject.words
    for column in test.groups:
        cells, trained = test.table[column], context.train.table.get(column, pd.Series())
        if pd.api.types.is_numeric_dtype(cells) and cells.nunique() > _MOST_NUMBERS_AS_CATEGORIES:
            cells = pd.cut(cells.rank(pct=True), np.linspace(0, 1, 5), labels=_QUARTERS)
        codes, values = pd.factorize(cells, use_na_sentinel=False)
        for code in np.flatnonzero(np.bincount(codes) >= FEWEST_PEOPLE):
            rows, value = np.flatnonzero(codes == code), words.value(column, values[code])
            if test.people is None or len(np.unique(test.people[rows])) >= FEWEST_PEOPLE:
                own = np.flatnonzero(trained.isin([values[code]]))
                yield Group(column, value, f"“{words.column(column)}: {value}”", rows, own)
