"""What is said about the training cases behind a classifier's decisions."""

from dataclasses import replace

import numpy as np

from auditkit.plugin import Explanation, Gallery, Result
from auditkit.wording import count, number
from auditkit_influence import checks, decisions, flips
from auditkit_influence.choice import estimator_for, tracer_for
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.provenance import provenance
from auditkit_influence.settings import InfluenceContext
from auditkit_influence.targets import as_decided, named_targets


def report_decisions(context: InfluenceContext, chosen: dict[str, str]) -> Result:
    tracer, estimator = tracer_for(context), estimator_for(context)
    targets = named_targets(context, list(chosen))
    tracer.expect(targets + as_decided(context, targets))
    traced = decisions.trace(context, tracer, targets)
    listed = (
        "The annex lists the training cases that most helped and harmed "
        f"{count(len(chosen), 'decision')}"
    )
    if tracer is not estimator:
        listed += ", traced through all layers"
    elif tracer.left_out:
        through = "the last layer" if isinstance(tracer, HeadEstimator) else "some layers"
        listed += f" through {through} alone, so it can miss cases that acted on other layers"
    result = Result(answer=provenance(context).opening(f"{listed}."))
    if isinstance(estimator, HeadEstimator):
        refitted = traced if tracer is estimator else decisions.trace(context, estimator, targets)
        part = " the last layer" if estimator.left_out else ""
        checked = checks.against_refits(refitted, f"refitted{part}")
        result += checked + Result(
            answer=checks.outcome(checked, context, estimator.left_out),
            exhibits=[checks.refit_curve(refitted, part and f" of{part}")],
        )
    else:
        result += Result(exhibits=[decisions.concentration_curve(traced)])
    if tracer is not estimator:
        result += Result(
            procedure={
                "Cases behind the decisions": "By EK-FAC, to first order",
                "Parameters covered for those": tracer.scope.procedure["Parameters covered"],
            },
            limits=tracer.scope.limits,
        )
    return result + Result(
        exhibits=[
            *decisions.galleries(context, traced, chosen),
            decisions.influence_table(context, traced),
        ]
    )


def explain(context: InfluenceContext, case: str, versus: int) -> Explanation:
    tracer, decision = tracer_for(context), as_decided(context, named_targets(context, [case]))
    traced = decisions.trace(context, tracer, replace(decision, against=np.array([versus])))
    own, other = map(context.subject.class_name, (decision.toward[0], versus))
    titles = (f"Pushed toward {own}", f"Pushed toward {other}", decisions.SPECIFIC)
    shelves = decisions.shelves(traced, 0, context.train, titles)
    strongest = int(np.abs(traced.effects[0]).argmax())
    effect = float(traced.effects[0, strongest])
    summary = provenance(context).opening(
        f"The training case {context.train.case(strongest)} moved this decision most: toward "
        f"{own if effect < 0 else other}, by an estimated {number(abs(effect), 2)} in log-odds."
    )
    if tracer.left_out:
        summary += f" That leaves out {tracer.left_out}, where other cases may matter more."
    if isinstance(tracer, HeadEstimator):
        summary += f" {flips.describe(tracer, flips.reversals(tracer, decision)[0])}".rstrip()
    else:
        summary += " That estimate is not checked against retraining."
    return Explanation(
        summary=summary,
        exhibits=[Gallery(title=f"Training cases behind {case}", shelves=shelves)] * bool(shelves),
        checks=[
            *tracer.scope.checks,
            *checks.solver_checks(tracer),
            *checks.against_refits(traced).checks,
        ],
    )
