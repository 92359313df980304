"""How few training cases must go to reverse a decision? Every answer is a real refit."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from auditkit.plugin import Finding, Floats, Indices, Result, Table
from auditkit.wording import count
from auditkit_influence.estimator import largest_first
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.provenance import blind_spot, provenance, searched
from auditkit_influence.solvers import ratio
from auditkit_influence.targets import Targets

_MOST_CASES = 100
_LARGEST_SHARE = 0.1
_FEW_CASES = 10
_CLEAR_DECISION = 0.1


@dataclass(frozen=True, eq=False)
class Reversal:
    cases: Indices | None
    """The smallest set that was found. The search is greedy, so a smaller one may exist."""
    tried: int
    """The size of the largest set that it could try."""
    converged: bool


def reversals(head: HeadEstimator, decisions: Targets) -> list[Reversal]:
    """Try the cases that support each decision most, and then the few that are most like it.

    Copies of a planted record cover for each other, so each has a small effect. Its direction
    gives it away: the effect over the case's pull at large.
    """
    effects = head.effects(decisions)
    limit = int(np.clip(_LARGEST_SHARE * len(head.context.train), 1, _MOST_CASES))
    found = _search(head, decisions, effects, [_candidates(head, row, limit) for row in effects])
    cosines = ratio(effects, np.sqrt(head.own().self_influence.clip(min=0)))
    few = [
        _candidates(head, row, min(_FEW_CASES, limit if a.cases is None else len(a.cases) - 1))
        for row, a in zip(cosines, found, strict=True)
    ]
    return [
        Reversal(a.cases if b.cases is None else b.cases, a.tried, a.converged and b.converged)
        for a, b in zip(found, _search(head, decisions, effects, few), strict=True)
    ]


def _search(
    head: HeadEstimator, decisions: Targets, effects: Floats, candidates: list[Indices]
) -> list[Reversal]:
    """Leave out more and more of each decision's candidates, until a refit decides otherwise."""
    converged = np.ones(len(decisions), dtype=bool)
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
                too_few[at], converged[at] = enough[at] - 1, False
                continue
            (enough if _is_reversed(head, target, logits[:, 0]).all() else too_few)[at] = size
            gains[at] = (target.log_odds(logits[0]) - target.log_odds())[0] / total[size - 1]
    return [
        Reversal(cases[:size] if size <= len(cases) else None, len(cases), bool(is_sure))
        for cases, size, is_sure in zip(candidates, enough, converged, strict=True)
    ]


def _candidates(head: HeadEstimator, effects: Floats, limit: int) -> Indices:
    """No class may be left without a case."""
    labels, cases = head.context.train.labels, largest_first(-effects)[:limit]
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


def describe(head: HeadEstimator, reversal: Reversal) -> str:
    """A search that could not have seen a reversal says nothing about finding none."""
    if reversal.cases is not None:
        return provenance(head.context).hedge(f"{_refitting(head, reversal.cases)} reverses it.")
    if _blind_spot(head, [reversal]) or not reversal.tried:
        return ""
    return (
        f"It stands after a refit without the {count(reversal.tried, 'training case')} that "
        "support it most. Other sets may reverse it."
    )


def report_reversals(head: HeadEstimator, decisions: Targets) -> Result:
    context, found = head.context, reversals(head, decisions)
    hedge, task = provenance(context).hedge, context.subject.task
    # Anything reverses a borderline decision, so that is no finding.
    is_clear = task.confidence(special.softmax(decisions.logits, axis=1)) >= _CLEAR_DECISION
    rows: list[list[str | int | None]] = []
    findings, is_close = [], False
    for at, reversal in enumerate(found):
        case = decisions.case(at)
        if reversal.cases is None:
            tried = f"Not reversed by its {reversal.tried} strongest supporters"
            rows.append([case, None, "Unknown" if _blind_spot(head, [reversal]) else tried])
            continue
        named = [context.train.case(row) for row in reversal.cases]
        rows.append([case, len(named), ", ".join(named)])
        is_close |= is_clear[at] and _FEW_CASES < len(named) <= 2 * _FEW_CASES
        if is_clear[at] and len(named) <= _FEW_CASES:
            findings.append(
                Finding(
                    code="influence.few_records_decide",
                    severity="info",
                    message=hedge(
                        f"{_refitting(head, reversal.cases)} reverses the decision on {case}."
                    ),
                    action="If that decision is wrong, check that these cases are genuine.",
                    cases=[case, *named],
                )
            )
    flaw = _blind_spot(head, found)
    if not flaw and not context.has_named_cases:
        flaw = f"it covers only {count(len(found), 'decision')}, as [run] cases names none"
    elif not flaw and is_close:
        flaw = f"up to {2 * _FEW_CASES} cases reverse a decision, and a smaller set may exist"
    elif not flaw and any(r.cases is None and r.tried < _FEW_CASES for r in found):
        flaw = f"there are too few training cases to try sets of {_FEW_CASES}"
    table = Table(
        title="Training cases whose removal reverses a decision",
        caption=hedge(
            f"Each set reverses the decision in a refit{' of the last layer' * bool(head.left_out)}"
            ". Not every set was tried, so others, and smaller ones, may exist."
        ),
        columns=["Decision", "Cases to remove", "Which"],
        rows=rows,
        personal=True,
        export="reversals",
    )
    sought = "Decisions that a few training cases reverse"
    return Result(
        findings=findings,
        exhibits=[table],
        examined=[searched(sought, ["few_records_decide"], len(found), flaw)],
    )


def _refitting(head: HeadEstimator, cases: Indices) -> str:
    part = " the last layer" if head.left_out else ""
    return f"Refitting{part} without {count(len(cases), 'training case')}"


def _blind_spot(head: HeadEstimator, found: list[Reversal]) -> str:
    stalled = "" if all(each.converged for each in found) else "a refit did not converge"
    return blind_spot(head.context, head.left_out, head.refits_are_exact) or stalled
