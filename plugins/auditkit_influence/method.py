"""The influence method: which training cases shaped the model's decisions?"""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from auditkit.plugin import Check, Context, Explanation, Gallery, Method, NotApplicable, Result
from auditkit.wording import count, number
from auditkit_influence import decisions
from auditkit_influence.chapter import Chapter
from auditkit_influence.estimator import Estimator, SolverFailure
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.labels import review_labels
from auditkit_influence.settings import InfluenceSettings

_LARGEST_RESIDUAL = 0.01
_SIGN = (
    "I(z, t) = −∇L(t)ᵀ H⁻¹ ∇L(z) is below zero where the training case z helped. Leaving z out "
    "changes the loss at t by about −I/n"
)


class Influence(Method[InfluenceSettings]):
    name = "influence"
    title = "Influential training cases"
    question = "Which training cases shaped the model's decisions, and which labels look wrong?"
    family = "influence"
    settings = InfluenceSettings
    needs = ("train", "linear_head", "embeddings")
    metrics = (
        "refit_correlation_shown",
        "refit_correlation_random",
        "refit_error_shown",
        "refit_error_random",
        "solver_residual",
        "optimum_gap",
        "unfitted_share",
        "suspect_share",
        "plain_loss_overlap",
    )

    def run(self, context: Context[InfluenceSettings]) -> Result:
        try:
            return _gather(context).result()
        except SolverFailure as failure:
            return Result(
                answer=f"No training cases are ranked. {failure}", checks=[_failed(failure)]
            )

    def explain(self, context: Context[InfluenceSettings], case: str, versus: int) -> Explanation:
        data, row = context.subject.locate(case)
        decided = context.decisions(data)[[row]]
        targets = decisions.label_targets(context, [data], np.array([row]))
        targets = replace(targets, toward=decided, against=np.array([versus]))
        try:
            estimator = context.shared(build_estimator)
            traced = decisions.trace(context, estimator, targets)
            checks = [*estimator.scope.checks, *_residual_checks(estimator)]
        except SolverFailure as failure:
            return Explanation(
                summary=f"No training cases are ranked. {failure}", checks=[_failed(failure)]
            )
        own, other = map(context.subject.class_name, (decided[0], versus))
        titles = (f"Pushed toward {own}", f"Pushed toward {other}")
        shelves = decisions.shelves(traced, 0, context.train, titles, context.settings.top)
        strongest = int(np.abs(traced.effects[0]).argmax())
        effect = float(traced.effects[0, strongest])
        return Explanation(
            summary=f"The training case with the most influence is {context.train.case(strongest)}. "
            f"It moved the decision toward {own if effect < 0 else other} by an estimated "
            f"{number(abs(effect), 2)} in log-odds.",
            exhibits=[Gallery(title=f"Training cases behind {case}", shelves=shelves)],
            checks=checks + decisions.refit_checks(traced)[0],
        )


def build_estimator(context: Context[InfluenceSettings]) -> Estimator:
    if len(np.unique(context.train.labels)) < 2:
        raise NotApplicable("It needs training cases of at least two classes.")
    return HeadEstimator(context)


def _gather(context: Context[InfluenceSettings]) -> Chapter:
    estimator, train = context.shared(build_estimator), context.train
    chapter = Chapter(**deepcopy(vars(estimator.scope)))
    chapter.procedure["Sign and scale"] = _SIGN
    chosen = context.chosen_cases()
    data, rows = zip(*map(context.subject.locate, chosen), strict=True)
    traced = decisions.trace(
        context, estimator, decisions.label_targets(context, data, np.array(rows))
    )
    checks, metrics = decisions.refit_checks(traced)
    chapter.checks += _residual_checks(estimator) + checks
    chapter.metrics = metrics | chapter.metrics
    verdict = (
        "Refitting confirms them"
        if all(c.passed for c in checks)
        else "Refitting does not confirm them"
    )
    chapter.answer.append(
        f"The annex lists the training cases that most helped and harmed {count(len(chosen), 'decision')}. {verdict}."
    )
    chapter.exhibits += [
        decisions.refit_curve(traced),
        *decisions.galleries(traced, chosen, train),
        decisions.influence_table(traced, list(chosen), train),
    ]
    review_labels(context, estimator, chapter)
    chapter.limits.append(
        "Only the last, linear stage is refitted. What a case did to the stages before it is not measured."
    )
    return chapter


def _residual_checks(estimator: Estimator) -> list[Check]:
    if (residual := estimator.residual) is None:
        return []
    if not residual <= _LARGEST_RESIDUAL:
        raise SolverFailure(
            f"The solver stopped with a relative error of {number(residual, 2)}, where at most "
            f"{_LARGEST_RESIDUAL} is allowed. Raise iterations or damping."
        )
    message = f"The solver's relative error is {number(residual, 2)} (at most {_LARGEST_RESIDUAL} is allowed)."
    return [
        Check(name="solver", passed=True, message=message, value=residual, limit=_LARGEST_RESIDUAL)
    ]


def _failed(failure: SolverFailure) -> Check:
    return Check(name="solver", passed=False, message=str(failure))
