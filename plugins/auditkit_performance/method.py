"""The `performance` method."""

from pydantic import Field

from auditkit import wording
from auditkit.plugin import Context, Method, NotApplicable, Result, Settings, Subject
from auditkit_performance import amounts, classes
from auditkit_performance.decisions import LEAST_CASES_SHOWN
from auditkit_performance.repeatability import repeatability
from auditkit_performance.reproduction import reproduction


class PerformanceSettings(Settings):
    calibration_tolerance: float = Field(default=0.05, gt=0, lt=1)
    """The average error in the probabilities that is large enough to warn of.

    It shrinks in proportion for an event that befalls fewer than one case in six.
    """
    reproduction_tolerance: float = Field(default=0.01, ge=0, lt=1)
    """How far a deployed probability near 0.5 may be from the model's. Less toward 0 and 1.

    For an amount, it is a share of the amounts' standard deviation.
    """


class Performance(Method[PerformanceSettings]):
    name = "performance"
    position = 10
    title = "Performance"
    question = "How often is the model right, and can its probabilities be taken at face value?"
    settings = PerformanceSettings
    regression_question = "How far off are the model's predictions, and do they lean one way?"
    tasks = ("classification", "regression")
    metrics = (*classes.LABELS, *amounts.LABELS, "calibration_error", "reproduced")
    shares = (
        "accuracy",
        "*auc",
        "calibration_error",
        "sensitivity",
        "specificity",
        "*_value",
        "reproduced",
    )
    findings = (
        "no_skill",
        "not_reproduced",
        "miscalibrated",
        "biased",
        "extreme_errors",
        "one_decision",
        "never_decided",
        "stray_predictions",
    )
    of_positive = ("sensitivity", "specificity", "*_predictive_value")
    scores_decisions = True
    uses_train = False

    def validate(self, context: Context[PerformanceSettings]) -> None:
        if len(context.test) < LEAST_CASES_SHOWN:
            raise NotApplicable(
                f"It needs {LEAST_CASES_SHOWN} test cases: figures on fewer would give them away."
            )

    def run(self, context: Context[PerformanceSettings]) -> Result:
        subject, settings = context.subject, context.settings
        predictions = context.outputs(context.test).predictions
        if subject.is_regression:
            result = amounts.assess(subject, context.amounts(context.test))
        else:
            result = classes.assess(subject, predictions, settings.calibration_tolerance)
        return (
            result
            + reproduction(subject, predictions, settings.reproduction_tolerance)
            + _intervals(subject)
            + Result(checks=[repeatability(context)])
        )


def _intervals(subject: Subject) -> Result:
    people = subject.test.identity.people
    unit = f"{wording.count(people, 'person', 'people')}" if people else "the cases"
    limit = (
        "The intervals treat each case as a different person. If people repeat, they are too "
        "narrow: name the column in [data] person."
    )
    return Result(
        procedure={"Intervals": f"95%, treating {unit} as independent draws."},
        limits=[] if people else [limit],
    )
