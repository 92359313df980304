"""SHAP: share the model's score among the parts of a case."""

from auditkit.attribution import report
from auditkit.attribution.tables import input_columns
from auditkit.plugin import Context, Explanation, Method, Result
from auditkit_shap.additive_solver import additive_solver
from auditkit_shap.sampled_solver import SampledSolver
from auditkit_shap.settings import ShapSettings
from auditkit_shap.solver import Solver

_LIMITS = [
    "The values describe the model, not the world: they do not show what causes the outcome.",
    "A column is hidden by borrowing another case's value, which can make unlikely combinations.",
    "A column with no effect here can still act through other columns that stand in for it.",
]


class Shap(Method[ShapSettings]):
    name = "shap"
    title = "Feature contributions (SHAP)"
    question = "Which parts of a case move the model's decisions, and by how much?"
    family = "attribution"
    settings = ShapSettings
    metrics = ("importance.*",)
    needs = ("table",)

    def run(self, context: Context[ShapSettings]) -> Result:
        subject = context.subject
        report.require_enough_cases(subject.test)
        values = context.shared(_solver).summary()
        importance = report.by_column(input_columns(subject), values.estimates)
        return Result(
            answer=report.importance_answer(subject, importance),
            metrics=report.importance_metrics(subject, importance, values.unit),
            exhibits=report.importance_exhibits(subject, importance, values.unit),
            checks=values.checks,
            limits=_LIMITS,
            procedure=values.procedure
            | {"explained": f"each decision against its runner-up, in {values.unit}"},
        )

    def explain(self, context: Context[ShapSettings], case: str, versus: int) -> Explanation:
        subject = context.subject
        data, row = subject.locate(case)
        decision = subject.task.decide(context.outputs(data).probabilities[[row]])[0]
        contrast = int(decision), versus
        values = context.shared(_solver).decision(data, row, contrast)
        reasons = report.reasons(input_columns(subject), values.estimates)
        basis = f"compared with {values.procedure['background']}"
        return Explanation(
            summary=report.reason_summary(subject, reasons, contrast),
            reasons=reasons,
            unit=values.unit,
            complete=True,
            exhibits=[report.reason_bars(subject, case, reasons, contrast, values.unit, basis)],
            checks=values.checks,
        )


def _solver(context: Context[ShapSettings]) -> Solver:
    return additive_solver(context) or SampledSolver(context)
