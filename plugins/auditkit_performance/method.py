"""The `performance` method."""

from typing import Literal

import numpy as np
from pydantic import Field

from auditkit import stats, wording
from auditkit.plugin import (
    Context,
    Estimate,
    Exhibit,
    Floats,
    Indices,
    Method,
    Metric,
    Result,
    Settings,
    Subject,
    Task,
)
from auditkit_performance import amounts
from auditkit_performance.calibration import CASES_A_BIN, Forecasts, miscalibration
from auditkit_performance.decisions import Decisions
from auditkit_performance.repeatability import repeatability
from auditkit_performance.reproduction import reproduce
from auditkit_performance.skill import judge_skill

LABELS = {
    "accuracy": "Accuracy",
    "auc": "AUC (0.5 is guessing, 1 is perfect)",
    "log_loss": "Log loss (lower is better)",
    "calibration_error": "Calibration error (0 is perfect)",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "positive_predictive_value": "Positive predictive value",
    "negative_predictive_value": "Negative predictive value",
    "reproduced": "Share of the deployed system's predictions reproduced",
}
_BETTER: dict[str, Literal["higher", "lower"]] = {
    "accuracy": "higher",
    "auc": "higher",
    "log_loss": "lower",
    "calibration_error": "lower",
    "sensitivity": "higher",
    "specificity": "higher",
}


class PerformanceSettings(Settings):
    calibration_tolerance: float = Field(default=0.05, gt=0, lt=1)
    """The average error in the probabilities that is large enough to warn of."""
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
    metrics = (*LABELS, *amounts.LABELS)
    shares = (
        "accuracy",
        "auc",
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
        "one_decision",
        "stray_predictions",
    )
    uses_train = False

    def unexamined(self, context: Context[PerformanceSettings]) -> list[str]:
        codes = ["not_reproduced", "stray_predictions"] if context.test.deployed is None else []
        is_regression = context.subject.is_regression
        return codes + (["miscalibrated", "one_decision"] if is_regression else ["biased"])

    def run(self, context: Context[PerformanceSettings]) -> Result:
        if context.subject.is_regression:
            return _run_on_amounts(context)
        subject, test, task = context.subject, context.test, context.subject.task
        probabilities = context.outputs(test).probabilities
        decisions = Decisions(subject, context.decisions(test))
        forecasts, event = _forecasts(subject, probabilities)
        if len(task.classes) == 2:
            auc = stats.auc(forecasts.stated, forecasts.happened, test.people)
        else:
            auc = stats.auc(probabilities, test.labels, test.people)
        accuracy = stats.share(decisions.made == test.labels, test.people)
        calibration_error = forecasts.error()
        measured: dict[str, Estimate | str] = {
            "accuracy": accuracy,
            "auc": auc.estimate() if auc else "all test cases have the same class",
            "log_loss": log_loss(task, probabilities, test.labels, test.people),
            "calibration_error": calibration_error,
        }
        if task.positive is not None:
            measured |= decisions.rates(task.positive)

        findings, doubts = judge_skill(auc)
        findings += decisions.one_decision()
        tolerance = context.settings.calibration_tolerance
        findings += miscalibration(forecasts, calibration_error, tolerance)
        exhibits: list[Exhibit] = [forecasts.curve(event)] if len(test) >= 2 * CASES_A_BIN else []
        exhibits.append(decisions.confusion())
        if len(task.classes) > 2:
            exhibits += decisions.by_class()
        commonest = np.bincount(test.labels).max() / len(test)
        reproduction = ""
        if test.deployed is not None:
            outcome = reproduce(subject, probabilities, context.settings.reproduction_tolerance)
            measured["reproduced"], reproduction = outcome.share, f" {outcome.sentence}"
            findings += outcome.findings
        return Result(
            answer=f"The model decides {wording.percent(accuracy.value)} of "
            f"{wording.count(len(test), 'test case')} correctly (95% interval "
            f"{wording.percent(accuracy.low or 0)} to {wording.percent(accuracy.high or 0)}). "
            f"Always choosing the commonest class would get {wording.percent(commonest)} right."
            f"{reproduction}",
            metrics={
                name: Metric(
                    **value.model_dump(),
                    label=_label(subject, name),
                    sample_size=len(test),
                    better=_BETTER.get(name),
                )
                for name, value in measured.items()
                if isinstance(value, Estimate)
            },
            contributions=decisions.contributions()
            | {"log_loss": task.loss(probabilities, test.labels)}
            | ({"auc": auc.contributions * len(test)} if auc else {}),
            findings=findings,
            checks=[repeatability(context)],
            exhibits=exhibits,
            limits=[
                *(
                    f"{LABELS[name].partition(' (')[0]} cannot be measured, because {why}."
                    for name, why in measured.items()
                    if isinstance(why, str)
                ),
                *_limits(subject),
            ],
            procedure=_procedure(subject, event, len(forecasts.bins())),
        )


def _run_on_amounts(context: Context[PerformanceSettings]) -> Result:
    subject, test = context.subject, context.test
    result = amounts.assess(subject, context.amounts(test))
    more: dict[str, object] = {
        "limits": result.limits + _limits_of_the_setup(subject),
        "procedure": _intervals(subject),
        "checks": [repeatability(context)],
    }
    if test.deployed is not None:
        tolerance = context.settings.reproduction_tolerance
        outcome = reproduce(subject, context.outputs(test).predictions, tolerance)
        share = Metric(
            **outcome.share.model_dump(), label=LABELS["reproduced"], sample_size=len(test)
        )
        more["answer"] = f"{result.answer} {outcome.sentence}"
        more["metrics"] = result.metrics | {"reproduced": share}
        more["findings"] = result.findings + outcome.findings
    return result.model_copy(update=more)


def _label(subject: Subject, metric: str) -> str:
    if subject.task.positive is None:
        return LABELS[metric]
    positive = f"“{subject.class_name(subject.task.positive)}”"
    return LABELS[metric] + {
        "sensitivity": f" (share of {positive} found)",
        "specificity": " (share of the others cleared)",
        "positive_predictive_value": f" (share of {positive} decisions right)",
        "negative_predictive_value": " (share of the other decisions right)",
    }.get(metric, "")


def _forecasts(subject: Subject, probabilities: Floats) -> tuple[Forecasts, str]:
    """With two classes, the positive one's probability; with more, the likeliest one's."""
    test, positive = subject.test, subject.task.positive
    if len(subject.task.classes) == 2 and positive is not None:
        stated, happened = probabilities[:, positive], test.labels == positive
        event = f"of “{subject.class_name(positive)}”"
    else:
        stated, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == test.labels
        event = "of the likeliest class"
    return Forecasts(stated.clip(0, 1), happened, test.people), event


def log_loss(
    task: Task, probabilities: Floats, labels: Indices, people: Indices | None
) -> Estimate:
    """Rare confident errors drive it, so the interval allows for one that the test missed."""
    losses = task.loss(probabilities, labels).clip(min=0)
    typical_doubt = max(1 - float(np.median(probabilities.max(axis=1))), 1e-15)
    return stats.mean_size(losses, people, worst=-np.log(typical_doubt))


def _limits(subject: Subject) -> list[str]:
    limits = [
        "The figures hold for cases like the test cases, and take their labels as true. Accuracy, "
        "predictive values and calibration change where the classes are more or less common."
    ]
    classes, present = len(subject.task.classes), len(np.unique(subject.test.labels))
    if present < classes:
        limits.append(
            f"The test cases cover {present:,} of the model's {classes:,} classes, and say "
            "nothing about the others."
        )
    return limits + _limits_of_the_setup(subject)


def _limits_of_the_setup(subject: Subject) -> list[str]:
    limits = []
    if subject.test.deployed is None:
        limits.append(
            "The model was not compared with the system in service. [data] predictions can name a "
            "column of that system's own predictions."
        )
    if subject.test.people is None:
        limits.append(
            "The intervals treat each case as a different person. If people repeat, they are too "
            "narrow: name the column in [data] person."
        )
    return limits


def _procedure(subject: Subject, event: str, bins: int) -> dict[str, str]:
    task = subject.task
    steps = {"Decision": "The likeliest class."}
    if task.positive is not None:
        positive = f"“{subject.class_name(task.positive)}”"
        steps["Positive class"] = positive
        if task.threshold is not None:
            steps["Decision"] = f"{positive} from a probability of {task.threshold:g} up."
    if len(task.classes) > 2:
        steps["AUC"] = "Each class against the rest, averaged over the classes with test cases."
    steps["Calibration"] = f"The probability {event}, in {wording.count(bins, 'band')}."
    return steps | _intervals(subject)


def _intervals(subject: Subject) -> dict[str, str]:
    people = subject.test.identity.people
    unit = f"{wording.count(people, 'person', 'people')}" if people else "the cases"
    return {"Intervals": f"95%, treating {unit} as independent draws."}
