"""Do two models that agree rely on the same training cases?"""

from dataclasses import replace

import numpy as np

from auditkit import stats
from auditkit.plugin import (
    Example,
    Finding,
    Gallery,
    InputError,
    Metric,
    NotApplicable,
    Result,
    Shelf,
)
from auditkit.wording import count, percent
from auditkit_influence import checks, decisions
from auditkit_influence.choice import check_coverage, estimator_for
from auditkit_influence.estimator import largest_first
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.provenance import blind_spot, provenance, searched
from auditkit_influence.settings import InfluenceContext
from auditkit_influence.targets import Targets, label_targets

_DECISIONS = 50
_SUPPORTERS = 10
_LOW_OVERLAP = 0.5


def second_context(context: InfluenceContext) -> InfluenceContext:
    assert context.settings.compare is not None
    second = context.about(context.other_subject(context.settings.compare, "compare"))
    if second.subject.model.network is None:  # all that a linear model has is its head
        head_only = context.settings.model_copy(update={"layers": "head", "estimator": None})
        second = replace(second, settings=head_only)
    if second.subject.task.classes != context.subject.task.classes:
        raise InputError(
            "methods.influence.compare: both models need the same classes, in the same order"
        )
    try:
        check_coverage(second)
    except (NotApplicable, InputError) as error:
        raise InputError(
            f"methods.influence.compare: the second model cannot be traced. {error}"
        ) from None
    return second


def report_comparison(context: InfluenceContext) -> Result:
    second, test = context.shared(second_context), context.test
    decided = context.decisions(test)
    agrees = decided == second.decisions(second.test)
    shared = Metric(**stats.share(agrees, test.people).model_dump(), sample_size=len(test))
    result = Result(
        inputs={"compare": second.subject.identity.digest or "unknown"},
        procedure={"Second model": second.subject.identity.description},
        metrics={"decisions_shared": shared},
    )
    rows = np.sort(context.rng("compare").permutation(np.flatnonzero(agrees))[:_DECISIONS])
    if not len(rows):
        answer = "The second model agrees on no test case, so reasons were not compared."
        return result + Result(answer=answer)
    sides = [
        (side, replace(label_targets(side, side.test, rows), toward=decided[rows]))
        for side in (context, second)
    ]
    size = min(_SUPPORTERS, max(len(context.train) // 10, 1))
    ours, theirs = (
        [largest_first(-row)[:size] for row in estimator_for(side).effects(targets)]
        for side, targets in sides
    )
    shares = np.array([np.isin(a, b).mean() for a, b in zip(ours, theirs, strict=True)])
    overlap = stats.mean(shares, None if test.people is None else test.people[rows])
    message = (
        f"On {count(len(rows), 'decision')} where the two models agree, they share "
        f"{percent(overlap.value)} of the {count(size, 'training case')} that each relies on most"
    )
    if any(estimator_for(side).left_out for side, _ in sides):
        message += ", judged by only some of the layers"
    if any(provenance(side).doubt for side, _ in sides):
        message += ", if both were trained on the given cases"
    message += "."
    furthest = int(shares.argmin())
    case = test.case(rows[furthest])
    result += _side_by_side([(side, targets[[furthest]]) for side, targets in sides], case)
    if overlap.high is not None and overlap.high < _LOW_OVERLAP:
        finding = Finding(
            code="influence.different_reasons",
            severity="info",
            message=message,
            action="Do not assume that the two will also agree on new kinds of case.",
            cases=[case],
        )
        result += Result(findings=[finding])
    own, other = (blind_spot(side, estimator_for(side).left_out) for side, _ in sides)
    flaw = own or (other and f"for the second model, {other}")
    is_settled = result.findings or (overlap.low is not None and overlap.low >= _LOW_OVERLAP)
    unsettled = "" if is_settled else "too few decisions were compared to settle it"
    sought, label = (
        "Different reasons in a second model",
        "Supporting cases shared with the second model",
    )
    return result + Result(
        answer=message,
        metrics={"support_shared": Metric(**overlap.model_dump(), label=label)},
        examined=[
            searched(sought, ["different_reasons"], len(rows), flaw or unsettled),
            searched("Shared supporting cases", ["support_shared"], len(rows), flaw),
        ],
    )


def _side_by_side(sides: list[tuple[InfluenceContext, Targets]], case: str) -> Result:
    """One decision under both models, and the second one's self-checks."""
    (context, _), (second, _) = sides
    traces = [decisions.trace(side, estimator_for(side), target) for side, target in sides]
    shelves = [Shelf(title="The decision", examples=[Example(case=case)])]
    for traced, title in zip(
        traces, ("This model relies on", "The second model relies on"), strict=True
    ):
        shelves += decisions.shelves(traced, 0, context.train, [title])
    other, known = estimator_for(second), estimator_for(context).scope.limits
    limits = [f"Second model: {limit}" for limit in other.scope.limits if limit not in known]
    if not isinstance(other, HeadEstimator):
        limits.append("The second model's scores are not checked against retraining.")
    own_checks = [
        *other.scope.checks,
        *checks.solver_checks(other),
        *checks.against_refits(traces[1]).checks,
    ]
    return Result(
        checks=[
            check.model_copy(
                update={"name": f"second_{check.name}", "message": f"Second model: {check.message}"}
            )
            for check in own_checks
        ],
        limits=limits,
        exhibits=[Gallery(title=f"What each model relies on for {case}", shelves=shelves)],
    )
