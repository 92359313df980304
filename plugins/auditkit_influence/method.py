"""The influence method: which training cases shaped the model's decisions?"""

from auditkit.plugin import Check, Explanation, Method, Metric, Result, Subject
from auditkit_influence import amounts, checks, flips, report
from auditkit_influence.choice import check_coverage, estimator_for, tracer_for
from auditkit_influence.comparison import report_comparison, second_context
from auditkit_influence.dominance import report_dominance
from auditkit_influence.estimator import SolverFailure
from auditkit_influence.groups import named_groups, report_groups
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.labels import review_labels
from auditkit_influence.provenance import provenance
from auditkit_influence.settings import InfluenceContext, InfluenceSettings
from auditkit_influence.targets import as_decided, named_targets

_SIGN = (
    "I(z, t) = −∇L(t)ᵀ H⁻¹ ∇L(z) is below zero where the training case z helped. Leaving z out "
    "changes the loss at t by about −I/n"
)
_UNCHECKED = "The scores through the layers are not checked against retraining."
_LAST_LAYER_ONLY = (
    "Only the network's last layer is covered. What a training case did to the layers before it is "
    'not measured, and poisoned records often hide there. The setting layers = "all" covers them.'
)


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
        "group_error.*",
        "loss_without.*",
        "decisions_shared",
        "support_shared",
    )
    shares = ("*_share", "refit_correlation_*", "lds", "plain_loss_overlap", "group_error.*")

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

    def run(self, context: InfluenceContext) -> Result:
        try:
            if context.subject.is_regression:
                return amounts.run(context)
            return _gather(context)
        except SolverFailure as failure:
            return Result(
                answer=f"No training cases are ranked. {failure}",
                checks=[_failed(failure)],
                examined=[],
            )

    def explain(self, context: InfluenceContext, case: str, versus: int) -> Explanation:
        try:
            return report.explain(context, case, versus)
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


def _gather(context: InfluenceContext) -> Result:
    estimator, chosen = estimator_for(context), context.chosen_cases()
    result = Result(examined=[], answer="" if chosen else provenance(context).doubt)
    if chosen:
        result += report.report_decisions(context, chosen)
    result += estimator.scope + Result(procedure={"Sign and scale": _SIGN})
    result += _report_retraining(context) + review_labels(context, estimator)
    if context.subject.model.head is not None:
        result += _report_refits(context, list(chosen))
    if context.settings.compare is not None:
        result += report_comparison(context)
    result += Result(checks=checks.solver_checks(estimator))
    if estimator.residual is not None:
        result += Result(metrics={"solver_residual": Metric(value=estimator.residual)})
    return result


def _report_retraining(context: InfluenceContext) -> Result:
    """It checks the scores that are shown."""
    tracer = tracer_for(context)
    if context.settings.retrain is not None:
        from auditkit_influence.retraining import report_retraining  # it imports torch

        return report_retraining(context, tracer)
    if isinstance(tracer, HeadEstimator):
        return Result()
    remedy = "To check them, name a training function in the setting retrain."
    return Result(answer=_UNCHECKED, limits=[f"{_UNCHECKED} {remedy}"])


def _report_refits(context: InfluenceContext, cases: list[str]) -> Result:
    head, result = context.shared(HeadEstimator), Result()
    if head.left_out:
        others = "Reversed decisions and groups come from refits of the last layer alone."
        result += Result(limits=[_LAST_LAYER_ONLY if head is tracer_for(context) else others])
    if cases:
        result += flips.report_reversals(head, as_decided(context, named_targets(context, cases)))
    if context.test.groups:
        result += report_dominance(head)
    return result + report_groups(head)


def _failed(failure: SolverFailure) -> Check:
    return Check(name="solver", passed=False, message=str(failure))
