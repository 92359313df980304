"""How few training cases must go to reverse a decision? Every answer is a real refit."""

import numpy as np
from scipy import special

from auditkit.plugin import Finding, Floats, Indices, Table
from auditkit.wording import count
from auditkit_influence.chapter import Chapter
from auditkit_influence.estimator import largest_first
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.targets import Targets

_MOST_CASES = 100
_LARGEST_SHARE = 0.1
_FEW_CASES = 10
_CLEAR_DECISION = 0.1


def search_limit(head: HeadEstimator) -> int:
    return int(np.clip(_LARGEST_SHARE * len(head.context.train), 1, _MOST_CASES))


def reversing_sets(head: HeadEstimator, decisions: Targets) -> list[Indices | None]:
    """Leave out the cases that support each decision most, until a refit decides otherwise."""
    effects = head.effects(decisions)
    candidates = [_candidates(head, row) for row in effects]
    too_few = np.zeros(len(decisions), dtype=int)
    limits = np.array([len(cases) for cases in candidates])
    enough = limits + 1
    # Cases do more together than the sum of their scores. Each refit shows how much more.
    gains = np.ones(len(decisions))
    while True:
        # A large set is found to within a tenth, which spares most refits.
        slack = np.maximum(too_few // 10, 1)
        is_open = enough - too_few > np.where(enough > limits, 1, slack)
        if not (open_ := np.flatnonzero(is_open).tolist()):
            break
        sums = [effects[at, candidates[at]].cumsum() for at in open_]
        guesses = [
            _first_reversal(head, decisions[[at]], gains[at] * shifts)
            for at, shifts in zip(open_, sums, strict=True)
        ]
        highest = np.where(enough > limits, limits, enough - np.maximum(enough // 12, 1))
        highest = np.maximum(highest, too_few + 1)
        sizes = np.clip(guesses, (too_few + slack)[open_], highest[open_])
        changes = head.refits(
            [candidates[at][:size] for at, size in zip(open_, sizes, strict=True)]
        )
        for at, size, change, total in zip(open_, sizes, changes, sums, strict=True):
            target = decisions[[at]]
            # The model and the exact fit may differ a little, and both must change their mind.
            logits = head.logits_after(np.stack([change, change + head.baseline]), target)
            if np.isnan(logits).any():
                too_few[at] = enough[at] - 1
                continue
            (enough if _is_reversed(head, target, logits[:, 0]).all() else too_few)[at] = size
            gains[at] = (target.log_odds(logits[0]) - target.log_odds())[0] / total[size - 1]
    return [
        cases[:size] if size <= len(cases) else None
        for cases, size in zip(candidates, enough, strict=True)
    ]


def _candidates(head: HeadEstimator, effects: Floats) -> Indices:
    """No class may be left without a case."""
    labels, cases = head.context.train.labels, largest_first(-effects)[: search_limit(head)]
    cases = cases[effects[cases] < 0]
    taken = np.tril(labels[cases] == labels[cases, None]).sum(axis=1)
    return cases[taken < np.bincount(labels)[labels[cases]]]  # type: ignore[no-any-return]


def _first_reversal(head: HeadEstimator, target: Targets, shifts: Floats) -> int:
    logits = target.logits.repeat(len(shifts), axis=0)
    logits[:, target.toward[0]] += shifts
    return int(np.append(_is_reversed(head, target, logits), True).argmax()) + 1


def _is_reversed(
    head: HeadEstimator, target: Targets, logits: Floats
) -> "np.typing.NDArray[np.bool_]":
    decided = head.context.subject.task.decide(special.softmax(logits, axis=1))
    return decided != target.toward[0]  # type: ignore[no-any-return]


def describe_reversal(head: HeadEstimator, cases: Indices | None) -> str:
    if cases is None:
        most = count(search_limit(head), "training case")
        return f"We found no set of up to {most} whose removal reverses it."
    return f"Refitting without {count(len(cases), 'training case')} reverses it."


def report_reversals(head: HeadEstimator, decisions: Targets, chapter: Chapter) -> None:
    train, task, found = (
        head.context.train,
        head.context.subject.task,
        reversing_sets(head, decisions),
    )
    named = {
        decisions.case(at): [train.case(row) for row in cases]
        for at, cases in enumerate(found)
        if cases is not None
    }
    chapter.exhibits.append(
        Table(
            title="Training cases whose removal reverses a decision",
            caption="Each set is confirmed by refitting. A smaller one may exist.",
            columns=["Decision", "Cases to remove", "Which"],
            rows=[
                [case, len(named[case]), ", ".join(named[case])]
                if case in named
                else [case, None, f"None found among {search_limit(head)}"]
                for case in map(decisions.case, range(len(decisions)))
            ],
            personal=True,
            export="reversals",
        )
    )
    # Anything reverses a borderline decision, so that is no finding.
    is_clear = task.confidence(special.softmax(decisions.logits, axis=1)) >= _CLEAR_DECISION
    for case in map(decisions.case, np.flatnonzero(is_clear).tolist()):
        if case in named and len(named[case]) <= _FEW_CASES:
            chapter.findings.append(
                Finding(
                    code="influence.few_records_decide",
                    severity="info",
                    message=f"Refitting without {count(len(named[case]), 'training case')} "
                    f"reverses the decision on {case}.",
                    action="If that decision is wrong, check that these cases are genuine.",
                    cases=[case, *named[case]],
                )
            )
