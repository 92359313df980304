"""The influence method: which training cases shaped the model's decisions?"""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from auditkit.plugin import Check, Explanation, Gallery, Method, Metric, Result, Subject
from auditkit.wording import count, number
from auditkit_influence import amounts, checks, decisions, flips
from auditkit_influence.chapter import Chapter
from auditkit_influence.choice import check_coverage, estimator_for, tracer_for
from auditkit_influence.comparison import report_comparison, second_context
from auditkit_influence.dominance import report_dominance
from auditkit_influence.estimator import SolverFailure
from auditkit_influence.groups import named_groups, report_groups
from auditkit_influence.head.estimator import LAST_LAYER_ONLY, HeadEstimator
from auditkit_influence.labels import review_labels
from auditkit_influence.settings import InfluenceContext, InfluenceSettings
from auditkit_influence.targets import as_decided, named_targets

_SIGN = (
    "I(z, t) = −∇L(t)ᵀ H⁻¹ ∇L(z) is below zero where the training case z helped. Leaving z out "
    "changes the loss at t by about −I/n"
)
_UNCHECKED = "The scores are not checked against retraining."


class Influence(Method[InfluenceSettings]):
    name = "influence"
    position = 70
    title = "Influential training cases"
    question = "Which training cases shaped the model's decisions, and which labels look wrong?"
    regression_question = "Which training cases shaped the predictions, and which look wrong?"
    tasks = ("classification", "regression")
    family = "influence"
    settings = InfluenceSettings
    needs = {"train"}
    findings = ("suspect_labels", "dominant_records", "few_records_decide", "different_reasons")
    metrics = (
        "refit_correlation_shown",
        "refit_correlation_random",
        "refit_error_shown",
        "refit_error_random",
        "lds",
        "solver_residual",
        "optimum_gap",
        "unfitted_share",
        "suspect_share",
        "plain_loss_overlap",
        "dominated_groups",
        "loss_without.*",
        "decisions_shared",
        "support_shared",
    )
    shares = ("*_share", "refit_correlation_*", "lds", "plain_loss_overlap")

    def hint(self, subject: Subject) -> str | None:
        if subject.train is None or subject.model.network is None or subject.is_regression:
            return None
        return (
            '[methods.influence]\nlayers = "all"  # not only the last\n'
            'retrain = "train.py:fit"  # fit(inputs, labels), to check the scores by retraining'
        )

    def validate(self, context: InfluenceContext) -> None:
        if context.subject.is_regression:
            amounts.validate(context)
            return
        check_coverage(context)
        named_groups(context)
        if context.settings.retrain is not None:
            context.function(context.settings.retrain, "retrain")
        if context.settings.compare is not None:
            context.shared(second_context)

    def unexamined(self, context: InfluenceContext) -> list[str]:
        has_head = context.subject.model.head is not None and not context.subject.is_regression
        looked_for = {
            "dominant_records": has_head and context.test.groups,
            "few_records_decide": has_head and context.chosen_cases(),
            "different_reasons": context.settings.compare,
        }
        return [code for code, is_possible in looked_for.items() if not is_possible]

    def run(self, context: InfluenceContext) -> Result:
        try:
            if context.subject.is_regression:
                return amounts.run(context)
            return _gather(context).result()
        except SolverFailure as failure:
            return Result(
                answer=f"No training cases are ranked. {failure}", checks=[_failed(failure)]
            )

    def explain(self, context: InfluenceContext, case: str, versus: int) -> Explanation:
        try:
            return _explain(context, case, versus)
        except SolverFailure as failure:
            return _unranked(failure)

    def explain_amount(self, context: InfluenceContext, case: str) -> Explanation:
        try:
            return amounts.explain(context, case)
        except SolverFailure as failure:
            return _unranked(failure)


def _unranked(failure: SolverFailure) -> Explanation:
    return Explanation(
        summary=f"No training cases are ranked. {failure}", checks=[_failed(failure)]
    )


def _gather(context: InfluenceContext) -> Chapter:
    estimator, settings = estimator_for(context), context.settings
    chapter = Chapter(**deepcopy(vars(estimator.scope)))
    chapter.procedure["Sign and scale"] = _SIGN
    chosen = context.chosen_cases()
    targets = named_targets(context, list(chosen))
    if chosen:
        _report_decisions(context, chosen, chapter)
    if settings.retrain is not None:
        from auditkit_influence.retraining import report_retraining  # it imports torch

        report_retraining(context, estimator, chapter)
    elif not isinstance(estimator, HeadEstimator):
        chapter.answer.append(_UNCHECKED)
        chapter.limits.append(
            f"{_UNCHECKED} To check them, name a training function in the setting retrain."
        )
    review_labels(context, estimator, chapter)
    if context.subject.model.head is not None:
        head = context.shared(HeadEstimator)
        if head is not estimator:
            chapter.limits.append(
                "Reversed decisions and groups come from refits of the last layer alone."
            )
        if chosen:
            flips.report_reversals(head, as_decided(context, targets), chapter)
        if context.test.groups:
            report_dominance(head, chapter)
        report_groups(head, chapter)
    if settings.compare is not None:
        report_comparison(context, chapter)
    chapter.checks += checks.solver_checks(estimator)
    if estimator.residual is not None:
        chapter.metrics["solver_residual"] = Metric(value=estimator.residual)
    return chapter


def _report_decisions(context: InfluenceContext, chosen: dict[str, str], chapter: Chapter) -> None:
    tracer, estimator = tracer_for(context), estimator_for(context)
    targets, is_network = named_targets(context, list(chosen)), context.subject.model.network
    tracer.expect(targets + as_decided(context, targets))
    traced = decisions.trace(context, tracer, targets)
    checked = traced if tracer is estimator else decisions.trace(context, estimator, targets)
    refit_checks, metrics = checks.refit_checks(
        checked, "refitted the last layer" if is_network else "refitted"
    )
    chapter.checks += refit_checks
    chapter.metrics = metrics | chapter.metrics
    confirms = "confirms" if all(check.passed for check in refit_checks) else "does not confirm"
    listed = (
        "The annex lists the training cases that most helped and harmed "
        f"{count(len(chosen), 'decision')}"
    )
    if tracer is not estimator:
        chapter.answer.append(
            f"{listed}, traced through all layers but not checked by retraining. Refitting "
            f"{confirms} the estimates for the last layer alone."
        )
        covered = tracer.scope.procedure["Parameters covered"]
        chapter.procedure["Cases behind the decisions"] = "By EK-FAC, to first order"
        chapter.procedure["Parameters covered for those"] = covered
        chapter.limits[chapter.limits.index(LAST_LAYER_ONLY)] = (
            "The cases behind the decisions are leads, not checked against retraining. To check "
            'them, set layers to "all" and name a training function in the setting retrain. '
            "Reversed decisions, groups and the checks rest on the last layer alone."
        )
    elif not refit_checks:
        chapter.answer.append(f"{listed}.")
    elif LAST_LAYER_ONLY in chapter.limits:
        chapter.answer.append(
            f"{listed} through the last layer alone, so it can miss cases that acted on earlier "
            f"layers. Refitting that layer {confirms} their influence."
        )
    else:
        chapter.answer.append(f"{listed}. Refitting {confirms} their influence.")
    if refit_checks:
        chapter.exhibits.insert(
            0, checks.refit_curve(checked, " of the last layer" * bool(is_network))
        )
    else:
        chapter.exhibits.insert(0, decisions.concentration_curve(traced))
    chapter.exhibits += decisions.galleries(traced, chosen, context.train)
    chapter.exhibits.append(decisions.influence_table(traced, context.train))


def _explain(context: InfluenceContext, case: str, versus: int) -> Explanation:
    estimator, decision = (
        tracer_for(context),
        as_decided(context, named_targets(context, [case])),
    )
    traced = decisions.trace(context, estimator, replace(decision, against=np.array([versus])))
    own, other = map(context.subject.class_name, (decision.toward[0], versus))
    titles = (f"Pushed toward {own}", f"Pushed toward {other}", decisions.SPECIFIC)
    shelves = decisions.shelves(traced, 0, context.train, titles)
    strongest = int(np.abs(traced.effects[0]).argmax())
    effect = float(traced.effects[0, strongest])
    summary = (
        f"The training case {context.train.case(strongest)} moved this decision most: toward "
        f"{own if effect < 0 else other}, by an estimated {number(abs(effect), 2)} in log-odds."
    )
    if isinstance(estimator, HeadEstimator):
        if LAST_LAYER_ONLY in estimator.scope.limits:
            summary += " That covers the network's last layer only."
        summary += (
            f" {flips.describe_reversal(estimator, flips.reversing_sets(estimator, decision)[0])}"
        )
    else:
        summary += " That estimate is not checked against retraining."
    return Explanation(
        summary=summary,
        exhibits=[Gallery(title=f"Training cases behind {case}", shelves=shelves)]
        if shelves
        else [],
        checks=[
            *estimator.scope.checks,
            *checks.solver_checks(estimator),
            *checks.refit_checks(traced)[0],
        ],
    )


def _failed(failure: SolverFailure) -> Check:
    return Check(name="solver", passed=False, message=str(failure))
