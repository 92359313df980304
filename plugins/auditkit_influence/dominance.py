"""A few training records that dominate the errors in one group of test cases."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from auditkit import stats
from auditkit.grouping import Group, by_column
from auditkit.plugin import Example, Finding, Floats, Gallery, Indices, Metric, Shelf, batches
from auditkit.wording import count, number
from auditkit_influence.chapter import Chapter
from auditkit_influence.estimator import largest_first
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.settings import InfluenceContext
from auditkit_influence.targets import label_targets

_FEWEST_ERRORS = 5
_MOST_RECORDS = 10
_ORDINARY_RANK = 20
_STANDS_OUT = 3
_LEAST_SHARE_CORRECTED, _FEWEST_CORRECTED = 0.2, 3
_SIGNIFICANCE = 0.05
# Records are chosen on the errors that then test them, so even a lone group must reach 1%.
_FEWEST_TESTS = 5


@dataclass(frozen=True, eq=False)
class Members:
    column: str
    group: Group
    tested: Indices
    trained_on: Indices


@dataclass(frozen=True, eq=False)
class Suspects:
    members: Members
    records: Indices
    effects: Floats
    """Of leaving each out, on the mean log-odds of the right label over the group's errors."""
    is_chosen: bool
    """Whether they were picked for their effect on the very errors that then test them."""


def report_dominance(head: HeadEstimator, chapter: Chapter) -> None:
    context, test = head.context, head.context.test
    is_wrong = context.decisions(test) != test.labels
    groups = [g for g in _groups(context) if is_wrong[g.tested].sum() >= _FEWEST_ERRORS]
    errors, candidates = label_targets(context, test, np.flatnonzero(is_wrong)), []
    for some in batches(len(groups), 32):
        weights = np.array([np.isin(errors.rows, groups[at].tested) for at in some])
        effects = head.summed_effects(errors, weights / weights.sum(axis=1, keepdims=True))
        candidates += [_suspects(groups[at], row) for at, row in zip(some, effects, strict=True)]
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


def _groups(context: InfluenceContext) -> Iterator[Members]:
    for column in dict.fromkeys(context.test.groups):
        grouping = by_column(context.subject, column)
        for code, (group, rows) in enumerate(zip(grouping.groups, grouping.members(), strict=True)):
            if not group.is_pool:
                yield Members(column, group, rows, np.flatnonzero(grouping.train_codes == code))


def _suspects(members: Members, effects: Floats) -> list[Suspects]:
    """Where a group has only a few records of its own, they are tried first, and as a whole.

    Their effects need not stand out, since those on the two kinds of error can cancel.
    """
    leaders, own, found = _outstanding(effects), members.trained_on, []
    if 0 < len(own) <= _MOST_RECORDS:
        own = own[largest_first(np.abs(effects[own]))]
        found.append(Suspects(members, own, effects[own], is_chosen=False))
    if (effects[leaders] > 0).any():
        found.append(Suspects(members, leaders, effects[leaders], is_chosen=True))
    return found


def _outstanding(effects: Floats) -> Indices:
    sizes = np.abs(effects)
    order = largest_first(sizes)[:_ORDINARY_RANK]
    leaders = order[:_MOST_RECORDS]
    return leaders[sizes[leaders] > _STANDS_OUT * sizes[order[-1]]]  # type: ignore[no-any-return]


def _confirm(head: HeadEstimator, suspects: Suspects, level: float) -> str | None:
    """Refit without them, and count the people whose decisions come right or go wrong.

    Leaving out only the harmful ones may overshoot, because the others then dominate alone.
    """
    context, rows, records = head.context, suspects.members.tested, suspects.records
    targets, task = label_targets(context, context.test, rows), context.subject.task
    people = np.arange(len(rows)) if context.test.people is None else context.test.people[rows]
    before = context.decisions(context.test)[rows] != targets.toward
    removals = [(records, "them", suspects.is_chosen)]
    if 0 < len(harmful := records[suspects.effects > 0]) < len(records):
        removals.append((harmful, f"the {len(harmful)} that did harm", True))
    for removed, named, is_chosen in removals:
        [logits] = head.logits_after(head.refits([removed]), targets)
        if np.isnan(logits).any():
            continue
        after = task.decide(special.softmax(logits, axis=1)) != targets.toward
        gains = np.bincount(people, before.astype(float) - after)
        better, worse = int((gains > 0).sum()), int((gains < 0).sum())
        is_large = gains.sum() >= max(_LEAST_SHARE_CORRECTED * before.sum(), _FEWEST_CORRECTED)
        # The loss sees more than a count of errors does, so it bears the stricter test.
        saved = np.logaddexp(0, -targets.log_odds()) - np.logaddexp(0, -targets.log_odds(logits))
        error, freedom = stats.standard_error(saved - saved.mean(), people)
        lowers_loss = saved.mean() > special.stdtrit(freedom, 1 - level) * error
        is_sure = not is_chosen or special.bdtr(worse, better + worse, 0.5) <= _SIGNIFICANCE
        if is_large and lowers_loss and is_sure:
            cut = f"from {before.sum():,} to {after.sum():,}"
            return f"refitting without {named} cuts the errors {cut}"
    return None


def _report(context: InfluenceContext, suspects: Suspects, proof: str, chapter: Chapter) -> None:
    group, cases = suspects.members.group, [context.train.case(row) for row in suspects.records]
    chapter.findings.append(
        Finding(
            code="influence.dominant_records",
            severity="warning",
            message=f"The group “{group.shown}” is dominated by "
            f"{count(len(cases), 'training record')}: {proof}.",
            action="Check these records, and add training cases that represent the group.",
            cases=cases,
            about=[suspects.members.column, *group.keys],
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
        Gallery(title=f"Records behind the errors in “{group.shown}”", shelves=shelves)
    )
