"""The `prototypes` method."""

from auditkit.plugin import (
    Context,
    Explanation,
    Method,
    Result,
)
from auditkit_prototypes import report
from auditkit_prototypes.coverage import place_test_cases
from auditkit_prototypes.galleries import explain_case, full_list, galleries
from auditkit_prototypes.groups import form_groups
from auditkit_prototypes.settings import PrototypeSettings
from auditkit_prototypes.summary import summarise


class Prototypes(Method[PrototypeSettings]):
    name = "prototypes"
    position = 65
    title = "Prototypes and criticisms"
    question = "Which cases are typical of each of the model's decisions, and which are not?"
    regression_question = "Which cases are typical of low and high predictions, and which are not?"
    tasks = ("classification", "regression")
    family = "prototypes"
    settings = PrototypeSettings
    findings = ("uncovered",)
    metrics = (
        "prototypes",
        "criticisms",
        "mmd_squared",
        "gamma",
        "accuracy",
        "random_accuracy",
        "uncovered_share",
        "error_near_criticisms",
        "error_near_prototypes",
        "error_gap",
    )
    shares = ("*accuracy", "uncovered_share")

    def run(self, context: Context[PrototypeSettings]) -> Result:
        groups = context.shared(form_groups)
        summary = groups.context.shared(summarise)
        distances, criticised = place_test_cases(groups.context, summary)
        return (
            report.on_selection(groups, summary)
            + report.on_agreement(groups, summary)
            + report.on_errors(context, groups, criticised)
            + Result(exhibits=[*galleries(groups.context.subject, summary, groups.noun)])
            + report.on_coverage(context, distances, summary.reach)
            + Result(exhibits=[full_list(groups.context.subject, summary)])
        )

    def explain(
        self, context: Context[PrototypeSettings], case: str, versus: int
    ) -> Explanation | None:
        return _explain(context, case, versus)

    def explain_amount(self, context: Context[PrototypeSettings], case: str) -> Explanation | None:
        return _explain(context, case, None)


def _explain(
    context: Context[PrototypeSettings], case: str, versus: int | None
) -> Explanation | None:
    if not (groups := context.shared(form_groups)).follows_model:
        return None
    subject = groups.context.subject
    data, row = subject.locate(case)
    if versus is None or groups.edges is not None:
        own, versus = groups.band_and_neighbour(data, row)
    else:
        own = data.labels[row]
    return explain_case(subject, groups.context.shared(summarise), case, own, versus)
