"""The chapter and the grounds for a regression."""

import numpy as np

from auditkit.plugin import (
    Check,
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
from auditkit_influence.chapter import Chapter
from auditkit_influence.estimator import SolverFailure, largest_first, require_finite
from auditkit_influence.head.least_squares import LeastSquares
from auditkit_influence.settings import InfluenceContext

_SIDES = ("Raised the prediction", "Lowered the prediction")
_LARGEST_GAP = 0.05
_SUSPECT_FROM = 5
"""In root mean squared errors, which normal errors pass less than once in a million."""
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
    chapter = _scope(context, fit)
    cases = list(chosen) or [context.test.case(0)]  # the check needs a prediction to work on
    traced = _trace(context, cases)
    refit_checks, metrics = checks.refit_checks(traced)
    chapter.checks += refit_checks
    chapter.metrics |= metrics
    largest = context.subject.amount(np.abs(traced.effects).max())
    confirmed = "confirms" if all(check.passed for check in refit_checks) else "does not confirm"
    chapter.answer.append(
        f"No single training case moves {'any of ' if len(cases) > 1 else ''}the "
        f"{count(len(cases), 'prediction')} examined by more than {largest}"
        f"{' through the last layer' if context.subject.model.network else ''}. Refitting "
        f"{confirmed} the estimates."
    )
    chapter.exhibits.append(checks.refit_curve(traced))
    for at, (case, why) in enumerate(chosen.items()):
        itself = Shelf(title="The prediction", examples=[Example(case=case, note=why.capitalize())])
        shelves = decisions.shelves(traced, at, context.train, _SIDES, decisions.IN_A_GALLERY)
        chapter.exhibits.append(
            Gallery(title=f"Training cases behind {case}", shelves=[itself, *shelves])
        )
    _review_amounts(context, fit, chapter)
    return chapter.result()


def explain(context: InfluenceContext, case: str) -> Explanation:
    traced, train = _trace(context, [case]), context.train
    strongest = int(np.abs(traced.effects[0]).argmax())
    effect = float(traced.effects[0, strongest])
    shelves = decisions.shelves(traced, 0, train, _SIDES)
    return Explanation(
        summary=f"The training case {train.case(strongest)} moved this prediction most: without "
        f"it, the prediction would be {'higher' if effect > 0 else 'lower'} by "
        f"{context.subject.amount(abs(effect))}"
        f"{', if only the last layer were refitted' if context.subject.model.network else ''}.",
        exhibits=[Gallery(title=f"Training cases behind {case}", shelves=shelves)] * bool(shelves),
        checks=_scope(context, context.shared(LeastSquares)).checks
        + checks.refit_checks(traced)[0],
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


def _scope(context: InfluenceContext, fit: LeastSquares) -> Chapter:
    gap = float(np.sqrt(np.mean(fit.refit_moves**2))) / context.subject.regression.spread
    moved = (
        "Refitted on all the training cases, the model's predictions move by "
        f"{gap:.1%} of the amounts' standard deviation."
    )
    chapter = Chapter(
        procedure={
            "Estimator": "Exact leave-one-out for squared error, with each case's leverage",
            "Sign and scale": "The change in the predicted amount if a training case is left out",
            "Parameters covered": f"The linear stage, with {count(fit.design.width, 'weight')}",
            "Penalty": f"L2 {number(fit.l2)} on the mean loss" if fit.l2 else "Taken as none",
            "Damping": number(fit.damping),
        },
        metrics={"optimum_gap": Metric(value=round(gap, 6))},
        limits=[
            "Each training case is left out alone, with the preprocessing kept as it is. Many "
            "similar cases can matter together, though none does alone."
        ],
    )
    if fit.seeks_optimum:
        message = (
            f"{moved} Above {_LARGEST_GAP:.0%}, it was not fitted on this data with equal weights."
        )
        passed = gap <= _LARGEST_GAP
        chapter.checks.append(
            Check(
                name="optimum",
                passed=passed,
                message=message,
                value=round(gap, 6),
                limit=_LARGEST_GAP,
            )
        )
    else:
        chapter.limits.append(
            "Only the network's last layer is covered, as if it were refitted by least squares. "
            f"What a training case did to the layers before it is not measured. {moved}"
        )
    return chapter


def _review_amounts(context: InfluenceContext, fit: LeastSquares, chapter: Chapter) -> None:
    errors, train = np.abs(fit.left_out_errors), context.train
    # The floor keeps rounding from standing out where the fit is perfect.
    typical = max(float(np.sqrt(np.mean(errors**2))), 1e-3 * context.subject.regression.spread)
    chapter.arrays["suspicion"] = errors / typical
    suspects = largest_first(errors)[: np.count_nonzero(errors > _SUSPECT_FROM * typical)]
    chapter.metrics["suspect_share"] = Metric(
        value=len(suspects) / len(train), label="Share of training amounts that look out of place"
    )
    if not len(suspects):
        return
    cases = [train.case(row) for row in suspects[:_SUSPECTS_LISTED]]
    chapter.findings.append(
        Finding(
            code="influence.suspect_labels",
            severity="info",
            message=f"For {count(len(suspects), 'training case')} "
            f"({percent(len(suspects) / len(train))}), a fit on the other cases misses the "
            f"recorded amount by over {_SUSPECT_FROM} times its usual error.",
            action="Check these cases against their source. They may be wrong, or only rare.",
            cases=cases,
        )
    )
    shelf = Shelf(title="The farthest off", examples=[Example(case=case) for case in cases[:5]])
    chapter.exhibits.append(Gallery(title="Amounts that look out of place", shelves=[shelf]))
