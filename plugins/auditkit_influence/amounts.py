"""The chapter and the grounds for a regression."""

import numpy as np

from auditkit.plugin import (
    Example,
    Explanation,
    Finding,
    Gallery,
    InputError,
    Metric,
    Result,
    Shelf,
)
from auditkit.wording import count, number, percent
from auditkit_influence import checks, decisions
from auditkit_influence.estimator import SolverFailure, largest_first, require_finite
from auditkit_influence.head.least_squares import LARGEST_GAP, ROUNDING, LeastSquares
from auditkit_influence.labels import COVERS
from auditkit_influence.provenance import provenance, searched
from auditkit_influence.settings import InfluenceContext

_SIDES = ("Raised the prediction", "Lowered the prediction")
_SUSPECT_FROM = 5
"""In standard deviations, which normal errors pass less than once in a million."""
_MEDIAN_NORMAL_ERROR = 0.6745
_SUSPECTS_LISTED = 100


def validate(context: InfluenceContext) -> None:
    settings = context.settings
    for key, is_set in {
        "estimator": settings.estimator not in (None, "exact"),
        "layers": settings.layers not in (None, "head"),
        "retrain": settings.retrain is not None,
        "without": bool(settings.without),
        "compare": settings.compare is not None,
    }.items():
        if is_set:
            raise InputError(f"remove methods.influence.{key}: it is for classifiers only")


def run(context: InfluenceContext) -> Result:
    fit, chosen = context.shared(LeastSquares), context.chosen_cases()
    cases = list(chosen) or [context.test.case(0)]  # the check needs a prediction to work on
    traced, origin = _trace(context, cases), provenance(context)
    checked = checks.against_refits(traced)
    largest = context.subject.amount(np.abs(traced.effects).max())
    examined = f"{count(len(cases), 'prediction')} examined"
    answer = origin.opening(
        f"One training case moves the {examined} by up to {largest} through the last layer, and "
        "may do more through the layers before it."
        if fit.left_out
        else f"No single training case moves {'any of ' if len(cases) > 1 else ''}the {examined} "
        f"by more than {largest}."
    )
    result = _scope(fit) + checked
    result += Result(
        answer=f"{answer} {checks.outcome(checked, context, fit.left_out)}",
        exhibits=[checks.refit_curve(traced, " of the last layer" * bool(fit.left_out))],
    )
    caption = origin.hedge("These cases moved the prediction most.")
    for at, (case, why) in enumerate(chosen.items()):
        itself = Shelf(title="The prediction", examples=[Example(case=case, note=why.capitalize())])
        shelves = decisions.shelves(traced, at, context.train, _SIDES, decisions.IN_A_GALLERY)
        title = f"Training cases behind {case}"
        result += Result(
            exhibits=[Gallery(title=title, caption=caption, shelves=[itself, *shelves])]
        )
    return result + _review_amounts(context, fit)


def explain(context: InfluenceContext, case: str) -> Explanation:
    traced, train, fit = _trace(context, [case]), context.train, context.shared(LeastSquares)
    strongest = int(np.abs(traced.effects[0]).argmax())
    effect = float(traced.effects[0, strongest])
    shelves = decisions.shelves(traced, 0, train, _SIDES)
    return Explanation(
        summary=provenance(context).opening(
            f"The training case {train.case(strongest)} moved this prediction most: without "
            f"it, the prediction would be {'higher' if effect > 0 else 'lower'} by "
            f"{context.subject.amount(abs(effect))}"
            f"{', if only the last layer were refitted' if fit.left_out else ''}."
        ),
        exhibits=[Gallery(title=f"Training cases behind {case}", shelves=shelves)] * bool(shelves),
        checks=(_scope(fit) + checks.against_refits(traced)).checks,
    )


def _trace(context: InfluenceContext, cases: list[str]) -> decisions.Effects:
    fit, subject = context.shared(LeastSquares), context.subject
    features = fit.features(cases)
    effects, random = fit.effects(features), decisions.random_cases(context)
    if not effects.any():
        raise SolverFailure("Every score came out as zero, so nothing can be ranked.")
    raising, lowering = decisions.picks(context, effects)
    removed = np.unique(np.concatenate([*raising, *lowering, random]))
    refitted = np.full_like(effects, np.nan)
    refitted[:, removed] = features @ fit.refits(removed).T
    require_finite(effects, refitted[:, removed])
    return decisions.Effects(
        effects,
        raising,
        lowering,
        refitted,
        random,
        is_first_order=False,
        unit=subject.unit,
        unit_size=subject.regression.spread,
    )


def _scope(fit: LeastSquares) -> Result:
    gap = fit.optimum.gap
    moved = (
        "Refitted on all the training cases, the model's predictions move by "
        f"{gap:.1%} of the amounts' standard deviation."
    )
    scope = Result(
        procedure={
            "Estimator": "Exact leave-one-out for squared error, with each case's leverage",
            "Sign and scale": "The change in the predicted amount if a training case is left out",
            "Parameters covered": f"The linear stage, with {count(fit.design.width, 'weight')}",
            "Penalty": f"L2 {number(fit.l2)} on the mean loss" if fit.l2 else "Taken as none",
            "Damping": number(fit.damping),
        },
        metrics={
            "optimum_gap": Metric(value=gap),
            "unfitted_share": Metric(value=fit.optimum.unfitted_share),
        },
        limits=[
            "Each training case is left out alone, with the preprocessing kept as it is. Many "
            "similar cases can matter together, though none does alone."
        ],
    )
    if fit.seeks_optimum:
        allowed = f"{moved} At most {LARGEST_GAP:.0%} is allowed."
        return scope + Result(checks=[fit.optimum.check("optimum", allowed)])
    limit = (
        "Only the network's last layer is covered, as if it were refitted by least squares. "
        f"What a training case did to the layers before it is not measured. {moved}"
    )
    return scope + Result(limits=[limit])


def _review_amounts(context: InfluenceContext, fit: LeastSquares) -> Result:
    errors, train = np.abs(fit.left_out_errors), context.train
    # By the median, since many wrong amounts would inflate a mean square and hide in it. The floor
    # keeps rounding from standing out where the fit is perfect.
    typical = max(
        float(np.median(errors)) / _MEDIAN_NORMAL_ERROR,
        ROUNDING * context.subject.regression.spread,
    )
    suspects = largest_first(errors)[: np.count_nonzero(errors > _SUSPECT_FROM * typical)]
    share = Metric(
        value=len(suspects) / len(train), label="Share of training amounts that look out of place"
    )
    flaw = "the network may have learnt wrong amounts by heart" if fit.left_out else ""
    result = Result(
        arrays={"suspicion": errors / typical},
        metrics={"suspect_share": share},
        examined=[searched("Wrong training amounts", COVERS, len(train), flaw)],
    )
    if not len(suspects):
        return result
    cases = [train.case(row) for row in suspects[:_SUSPECTS_LISTED]]
    finding = Finding(
        code="influence.suspect_labels",
        severity="info",
        message=f"For {count(len(suspects), 'training case')} "
        f"({percent(len(suspects) / len(train))}), a fit on the other cases misses the "
        f"recorded amount by over {_SUSPECT_FROM} times its usual error.",
        action="Check these cases against their source. They may be wrong, or only rare.",
        cases=cases,
    )
    shelf = Shelf(title="The farthest off", examples=[Example(case=case) for case in cases[:5]])
    gallery = Gallery(title="Amounts that look out of place", shelves=[shelf])
    return result + Result(findings=[finding], exhibits=[gallery])
