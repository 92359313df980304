"""Do two models that agree rely on the same training cases?"""

from dataclasses import replace

import numpy as np

from auditkit import stats
from auditkit.plugin import Example, Finding, Gallery, InputError, Metric, NotApplicable, Shelf
from auditkit.wording import count, percent
from auditkit_influence import checks, decisions
from auditkit_influence.chapter import Chapter
from auditkit_influence.choice import check_coverage, estimator_for
from auditkit_influence.estimator import largest_first
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.settings import InfluenceContext
from auditkit_influence.targets import label_targets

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


def report_comparison(context: InfluenceContext, chapter: Chapter) -> None:
    second, test = context.shared(second_context), context.test
    chapter.inputs["compare"] = second.subject.identity.digest or "unknown"
    chapter.procedure["Second model"] = second.subject.identity.description
    decided = context.decisions(test)
    agrees = decided == second.decisions(second.test)
    chapter.metrics["decisions_shared"] = Metric(
        **stats.share(agrees, test.people).model_dump(), sample_size=len(test)
    )
    rows = np.sort(context.rng("compare").permutation(np.flatnonzero(agrees))[:_DECISIONS])
    if not len(rows):
        chapter.answer.append(
            "The second model agrees on no test case, so reasons were not compared."
        )
        return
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
    chapter.metrics["support_shared"] = Metric(
        **overlap.model_dump(), label="Supporting cases shared with the second model"
    )

    furthest = [int(shares.argmin())]
    traces = [
        decisions.trace(side, estimator_for(side), targets[furthest]) for side, targets in sides
    ]
    other = estimator_for(second)
    for check in [
        *other.scope.checks,
        *checks.solver_checks(other),
        *checks.refit_checks(traces[1])[0],
    ]:
        named = {"name": f"second_{check.name}", "message": f"Second model: {check.message}"}
        chapter.checks.append(check.model_copy(update=named))
    chapter.limits += [
        f"Second model: {limit}" for limit in other.scope.limits if limit not in chapter.limits
    ]
    if not isinstance(other, HeadEstimator):
        chapter.limits.append("The second model's scores are not checked against retraining.")
    case = test.case(rows[furthest[0]])
    shelves = [Shelf(title="The decision", examples=[Example(case=case)])]
    for traced, title in zip(
        traces, ("This model relies on", "The second model relies on"), strict=True
    ):
        shelves += decisions.shelves(traced, 0, context.train, [title])
    chapter.exhibits.append(Gallery(title=f"What each model relies on for {case}", shelves=shelves))
    message = (
        f"On {count(len(rows), 'decision')} where the two models agree, they share "
        f"{percent(overlap.value)} "
        f"of the {count(size, 'training case')} that each relies on most."
    )
    chapter.answer.append(message)
    if overlap.high is not None and overlap.high < _LOW_OVERLAP:
        chapter.findings.append(
            Finding(
                code="influence.different_reasons",
                severity="info",
                message=message,
                action="Do not assume that the two will also agree on new kinds of case.",
                cases=[case],
            )
        )
