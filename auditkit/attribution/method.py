"""The base of the attribution methods: the same flow for tables, pictures and texts."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from auditkit.attribution import report
from auditkit.attribution.forbidden import try_forbidden, validate_forbidden
from auditkit.attribution.outliers import left_out, ordinary_rows
from auditkit.attribution.randomisation import ROUNDS, randomisation_checks
from auditkit.attribution.scores import AMOUNT, Contrast, closest_contrasts, drift_check
from auditkit.attribution.solver import LEAST_CASES, AttributionSettings, Fitter, TableSolver
from auditkit.attribution.tables import input_columns
from auditkit.engine.context import Context
from auditkit.engine.method import Method
from auditkit.engine.result import Explanation, Result
from auditkit.errors import NotApplicable
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.records import Check
from auditkit.subject.arrays import Floats
from auditkit.subject.data import Dataset
from auditkit.subject.model import Model
from auditkit.subject.subject import Subject

if TYPE_CHECKING:
    from auditkit.attribution.study import Study

AttributionContext = Context[AttributionSettings]

_LIMIT = "The values describe the model, not the world: they do not show what causes the outcome."
_TABLE_LIMITS = [
    "A column is hidden by borrowing another case's value, which can make unlikely combinations.",
    "A column with no effect here can still act through other columns that stand in for it.",
]


class AttributionMethod(Method[AttributionSettings]):
    family = "attribution"
    tasks = ("classification", "regression")
    settings = AttributionSettings
    findings = ("forbidden_feature",)
    fitter: ClassVar[Fitter]
    complete: ClassVar[bool] = False
    """Whether a decision's values add up to the model's score."""
    limits: ClassVar[list[str]] = []

    @abstractmethod
    def table_solver(self, context: AttributionContext) -> TableSolver: ...

    def validate(self, context: AttributionContext) -> None:
        validate_forbidden(context.subject, context.settings.forbidden, self.name)

    def possible_metrics(self, context: AttributionContext) -> list[str]:
        parts = input_columns(context.subject) if context.subject.kind == "table" else ["*"]
        return [
            *(name for name in self.metrics if "*" not in name),
            *(f"importance.{part}" for part in parts),
            *(f"forbidden.{name}" for name in context.settings.forbidden),
        ]

    def run(self, context: AttributionContext) -> Result:
        if context.subject.kind == "table":
            result = self._table_chapter(context)
        else:
            from auditkit.attribution.chapters import chapter

            result = chapter(context.shared(self._study))
        limits = Result(limits=[_LIMIT, *self.limits])
        return limits + result + try_forbidden(context, self.name)

    def explain(self, context: AttributionContext, case: str, versus: int) -> Explanation | None:
        subject = context.subject
        data, row = subject.locate(case)
        decision = subject.task.decide(context.outputs(data).probabilities[[row]])[0]
        contrast = int(decision), versus
        if subject.kind == "table":
            said: Explanation | None = self._table_grounds(context, data, row, contrast)
        else:
            from auditkit.attribution.chapters import grounds

            study = context.shared(self._study)
            said = grounds(study, study.decision(data, row, contrast))
        return said and said.model_copy(update={"complete": self.complete})

    def explain_amount(self, context: AttributionContext, case: str) -> Explanation:
        said = self._table_grounds(context, *context.subject.locate(case), AMOUNT)
        return said.model_copy(update={"complete": self.complete})

    def _study(self, context: AttributionContext) -> "Study":
        from auditkit.attribution.study import Study  # imports torch, which a table can do without

        return Study(context, self.fitter)

    def _table_chapter(self, context: AttributionContext) -> Result:
        subject, test = context.subject, context.test
        if len(test if test.people is None else np.unique(test.people)) < LEAST_CASES:
            raise NotApplicable(
                f"It needs test cases of at least {LEAST_CASES} people: a summary of fewer would "
                "give them away."
            )
        values, columns = context.shared(self.table_solver).summary(), input_columns(subject)
        estimates, noun = _in_own_units(subject, values.estimates), report.answer_noun(subject)
        explained = "each decision against its runner-up"
        explained = "each predicted amount" if subject.is_regression else explained
        sizes = report.never_negative(dict(zip(columns, estimates, strict=True)))
        shown = {column: subject.words.column(column) for column in columns}
        return Result(
            answer=report.importance_answer(sizes, shown, noun),
            metrics=values.metrics | report.importance_metrics(sizes, shown, values.unit),
            exhibits=report.importance_exhibits(sizes, shown, values.unit, "column", noun),
            examined=[report.examination(sizes, "column", values.cases)],
            checks=[*values.checks, *context.shared(self._table_checks)],
            describes_data_only=report.explain_nothing(values.estimates),
            reliance=dict(zip(columns, values.shares, strict=False)),
            limits=[*_TABLE_LIMITS, *left_out(context)],
            procedure=values.procedure | {"explained": f"{explained} ({values.unit})"},
        )

    def _table_grounds(
        self, context: AttributionContext, data: Dataset, row: int, contrast: Contrast
    ) -> Explanation:
        subject, case = context.subject, data.case(row)
        values = context.shared(self.table_solver).decision(data, row, contrast)
        reasons = report.reasons(input_columns(subject), _in_own_units(subject, values.estimates))
        basis = f"compared with {values.procedure['background']}"
        return Explanation(
            summary=report.reason_summary(subject, reasons, contrast),
            reasons=reasons,
            unit=values.unit,
            exhibits=[report.reason_bars(subject, case, reasons, contrast, values.unit, basis)],
            checks=[*values.checks, *context.shared(self._table_checks)],
        )

    def _table_checks(self, context: AttributionContext) -> list[Check]:
        """The tests of the method on this model that hold for all cases alike."""
        model, rng = context.subject.model, context.rng("scramble")
        rows = ordinary_rows(context, context.test, ROUNDS, rng)
        predictions = context.outputs(context.test).predictions[rows]
        again = [model.predictions(context.test.inputs.take(row))[0] for row in rows[:, None]]
        checks = [drift_check(context.subject, float(np.abs(again - predictions).max()))]
        if (network := model.network) is None:
            return checks
        solver = context.shared(self.table_solver)
        contrasts = closest_contrasts(context.subject.goal, predictions).tolist()

        def attribute(model: Model, at: int) -> Floats:
            return solver.rough(model, int(rows[at]), tuple(contrasts[at]))

        originals = [attribute(network, at) for at in range(len(rows))]
        return checks + randomisation_checks(network, originals, attribute, rng)


def _in_own_units(subject: Subject, estimates: list[Estimate]) -> list[Estimate]:
    """Solvers measure amounts in standard deviations."""
    if not subject.is_regression:
        return estimates
    spread = subject.regression.spread
    return [
        Estimate(**{end: size and size * spread for end, size in estimate.model_dump().items()})
        for estimate in estimates
    ]
