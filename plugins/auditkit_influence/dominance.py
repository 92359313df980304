"""A few training records that dominate the errors in one group of test cases."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from auditkit import stats
from auditkit.grouping import Group, by_column
from auditkit.plugin import (
    Examination,
    Example,
    Finding,
    Floats,
    Gallery,
    Indices,
    Metric,
    Result,
    Shelf,
    batches,
)
from auditkit.wording import count, number, percent
from auditkit_influence.estimator import largest_first
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.provenance import blind_spot, provenance, searched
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
_LARGEST_SHARE_POOLED = 0.05


@dataclass(frozen=True, eq=False)
class Members:
    column: str
    group: Group
    tested: Indices
    trained_on: Indices

    @property
    def metric(self) -> str:
        return f"group_error.{self.group.keys[0]}"


@dataclass(frozen=True, eq=False)
class Suspects:
    members: Members
    records: Indices
    effects: Floats
    """Of leaving each out, on the mean log-odds of the right label over the group's errors."""
    is_chosen: bool
    """Whether they were picked for their effect on the very errors that then test them."""


def report_dominance(head: HeadEstimator) -> Result:
    context, test = head.context, head.context.test
    is_wrong = context.decisions(test) != test.labels
    everyone = list(_groups(context))
    named = [members for members in everyone if not members.group.is_pool]
    groups = [members for members in named if is_wrong[members.tested].sum() >= _FEWEST_ERRORS]
    errors, candidates = label_targets(context, test, np.flatnonzero(is_wrong)), []
    for some in batches(len(groups), 32):
        weights = np.array([np.isin(errors.rows, groups[at].tested) for at in some])
        effects = head.summed_effects(errors, weights / weights.sum(axis=1, keepdims=True))
        candidates += [_suspects(groups[at], row) for at, row in zip(some, effects, strict=True)]
    level = _SIGNIFICANCE / max(sum(map(len, candidates)), _FEWEST_TESTS)
    result, stalled = Result(), set[str]()
    for alternatives in candidates:
        for suspects in alternatives:
            if proof := _confirm(head, suspects, level, stalled):
                result += _report(head, suspects, proof)
                break
    found = len(result.findings)
    metrics = {
        "dominated_groups": Metric(value=found, label="Groups whose errors a few records drive")
    }
    # Which records stand out changes with the test sample, so their effect has no honest noise.
    # The harm that they do shows in the group's error rate, which has.
    for members in named:
        people = None if test.people is None else test.people[members.tested]
        metrics[members.metric] = Metric(
            **stats.share(is_wrong[members.tested], people).model_dump()
        )
    drive = f"A few records drive the errors in {count(found, 'group')}."
    return result + Result(
        answer=provenance(context).hedge(drive) if found else "",
        metrics=metrics,
        procedure={"Groups searched for dominant records": f"{len(groups):,}"},
        examined=[
            _examination(head, column, everyone, column in stalled)
            for column in dict.fromkeys(test.groups)
        ],
    )


def _examination(
    head: HeadEstimator, column: str, groups: list[Members], has_stalled: bool
) -> Examination:
    cases = len(head.context.test)
    pooled = sum(len(g.tested) for g in groups if g.column == column and g.group.is_pool)
    rare = f"{percent(pooled / cases)} of the test cases have rare values of {column!r}"
    flaw = blind_spot(head.context, head.left_out, head.refits_are_exact)
    if not flaw and has_stalled:
        flaw = "a refit did not converge"
    elif not flaw and pooled > _LARGEST_SHARE_POOLED * cases:
        flaw = rare
    covers = ["dominant_records", "dominated_groups"]
    record = searched("Records that dominate a group", covers, cases - pooled, flaw)
    note = record.note or (f"{rare}, and were left out." if pooled else "")
    return record.model_copy(update={"about": [column], "note": note})


def _groups(context: InfluenceContext) -> Iterator[Members]:
    for column in dict.fromkeys(context.test.groups):
        grouping = by_column(context.subject, column)
        for code, (group, rows) in enumerate(zip(grouping.groups, grouping.members(), strict=True)):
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


def _confirm(
    head: HeadEstimator, suspects: Suspects, level: float, stalled: set[str]
) -> str | None:
    """Refit without them, and count the people whose decisions come right or go wrong.

    Leaving out only the harmful ones may overshoot, because the others then dominate alone.
    The column is added to `stalled` if a refit does not converge.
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
            stalled.add(suspects.members.column)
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
            part = " the last layer" if head.left_out else ""
            return f"refitting{part} without {named} cuts the errors {cut}"
    return None


def _report(head: HeadEstimator, suspects: Suspects, proof: str) -> Result:
    context = head.context
    group, cases = suspects.members.group, [context.train.case(row) for row in suspects.records]
    finding = Finding(
        code="influence.dominant_records",
        severity="warning",
        message=provenance(context).hedge(
            f"The group “{group.shown}” is dominated by "
            f"{count(len(cases), 'training record')}: {proof}."
        ),
        action="Check these records, and add training cases that represent the group.",
        cases=cases,
        about=[suspects.members.column, *group.keys],
        metrics=[suspects.members.metric],
    )
    examples = [
        Example(
            case=case,
            note=f"{'Harms' if effect > 0 else 'Helps'} by {number(abs(effect), 2)} in log-odds",
        )
        for case, effect in zip(cases, suspects.effects, strict=True)
    ]
    shelves = [Shelf(title="Training records", examples=examples)]
    gallery = Gallery(title=f"Records behind the errors in “{group.shown}”", shelves=shelves)
    return Result(findings=[finding], exhibits=[gallery])
