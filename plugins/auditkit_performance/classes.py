"""How well a classifier decides, and ranks, the test cases."""

from typing import Literal

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import (
    Estimate,
    Examination,
    Floats,
    Indices,
    Metric,
    Result,
    Subject,
    Task,
    listing,
)
from auditkit_performance.calibration import calibration
from auditkit_performance.decisions import Decisions
from auditkit_performance.skill import skill_at_classes

LABELS = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "macro_auc": "AUC",
    "log_loss": "Log loss",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "positive_predictive_value": "Positive predictive value",
    "negative_predictive_value": "Negative predictive value",
}
_LEAST_ABSENCE = 0.05
_LARGEST_TOLERANCE = {"auc": 0.01, "macro_auc": 0.01, "accuracy": 0.015}


def assess(subject: Subject, probabilities: Floats, calibration_tolerance: float) -> Result:
    test, task = subject.test, subject.task
    decisions = Decisions(subject, task.decide(probabilities))
    accuracy = stats.share(decisions.made == test.labels, test.people)
    areas = _areas(subject, probabilities)
    measured: dict[str, Estimate | str] = {"accuracy": accuracy}
    measured |= {n: auc if isinstance(auc, str) else auc.estimate() for n, auc in areas.items()}
    measured["log_loss"] = log_loss(task, probabilities, test.labels, test.people)
    if task.positive is not None:
        measured |= decisions.rates(task.positive)
    known = {name: auc for name, auc in areas.items() if isinstance(auc, stats.Auc)}
    commonest, (low, high) = np.bincount(test.labels).max() / len(test), stats.ends(accuracy)
    figures = Result(
        answer=f"The model decides {wording.percent(accuracy.value)} of "
        f"{wording.count(len(test), 'test case')} correctly (95% interval {wording.percent(low)} "
        f"to {wording.percent(high)}). Always choosing the commonest class would get "
        f"{wording.percent(commonest)} right.",
        metrics={
            name: _metric(subject, name, value)
            for name, value in measured.items()
            if isinstance(value, Estimate)
        },
        contributions=decisions.contributions()
        | {"log_loss": task.loss(probabilities, test.labels)}
        | {name: auc.contributions * len(test) for name, auc in known.items()},
        limits=[
            *(
                f"{LABELS[name]} cannot be measured, because {why}."
                for name, why in measured.items()
                if isinstance(why, str) and name != "macro_auc"
            ),
            "The figures hold for cases like the test cases, and take their labels as true. "
            "Accuracy, predictive values and calibration change where the classes are more or less "
            "common.",
        ],
        procedure=_procedure(subject),
    )
    tables = [decisions.confusion(), *(decisions.by_class() if len(task.classes) > 2 else [])]
    return (
        figures
        + skill_at_classes(next(iter(known.values()), None), len(test))
        + decisions.one_decision()
        + decisions.never_decided()
        + _absent_classes(subject)
        + calibration(subject, probabilities, calibration_tolerance)
        + Result(exhibits=tables)
    )


def _areas(subject: Subject, probabilities: Floats) -> dict[str, stats.Auc | str]:
    """Each AUC, or why there is none. `auc` is the positive class's wherever there is one."""
    test, positive, areas = subject.test, subject.task.positive, {}
    one_class = "all test cases have the same class"
    if positive is not None:
        is_so = test.labels == positive
        why = one_class if is_so.any() else f"no test case is “{subject.class_name(positive)}”"
        areas["auc"] = stats.auc(probabilities[:, positive].clip(0, 1), is_so, test.people) or why
    if len(subject.classes) > 2:
        mean = stats.auc(probabilities, test.labels, test.people) or one_class
        areas["auc" if positive is None else "macro_auc"] = mean
    return areas


def log_loss(
    task: Task, probabilities: Floats, labels: Indices, people: Indices | None
) -> Estimate:
    """Rare confident errors drive it, so the interval allows for one that the test missed."""
    losses = task.loss(probabilities, labels).clip(min=0)
    typical_doubt = max(1 - float(np.median(probabilities.max(axis=1))), 1e-15)
    return stats.mean_size(losses, people, worst=-np.log(typical_doubt))


def _metric(subject: Subject, name: str, value: Estimate) -> Metric:
    position = subject.task.positive
    positive = "" if position is None else f"“{subject.class_name(position)}”"
    scale, mean = "(0.5 is guessing, 1 is perfect)", "averaged over the classes"
    of_auc = f"of {positive} against the rest" if positive else mean
    remark = {
        "auc": f"{of_auc} {scale}" if len(subject.classes) > 2 else scale,
        "macro_auc": mean,
        "log_loss": "(lower is better)",
        "sensitivity": f"(share of {positive} found)",
        "specificity": "(share of the others cleared)",
        "positive_predictive_value": f"(share of {positive} decisions right)",
        "negative_predictive_value": "(share of the other decisions right)",
    }.get(name, "")
    better: Literal["higher", "lower"] = "lower" if name == "log_loss" else "higher"
    return Metric(
        **value.model_dump(),
        label=f"{LABELS[name]} {remark}".strip(),
        sample_size=len(subject.test),
        better=better,
        tolerance=_tolerance(name, value.value),
        measures_skill=True,
    )


def _tolerance(name: str, value: float) -> float:
    """Relative to the errors, because a point lost matters more at 99% than at 70%."""
    if name == "log_loss":
        return value / 20
    return min(min(value, 1 - value) / 5, _LARGEST_TOLERANCE.get(name, 1))


def _absent_classes(subject: Subject) -> Result:
    """A mean over the classes that the test has is not the mean over the model's classes."""
    classes, train = len(subject.classes), subject.train
    absent = np.setdiff1d(np.arange(classes), subject.test.labels)
    if classes == 2 or not len(absent):
        return Result()
    share = np.isin(train.labels, absent).mean() if train else len(absent) / classes
    examination = Examination(
        sought="Performance in every class",
        covers=["auc" if subject.task.positive is None else "macro_auc"],
        cases=len(subject.test),
        extent="partial" if share > _LEAST_ABSENCE else "full",
        note=f"The test cases cover {classes - len(absent):,} of the model's {classes:,} classes, "
        f"and say nothing about {listing(map(subject.class_name, absent), 3)}.",
    )
    others = {"sought": "Errors in the classes present", "covers": ["accuracy", "log_loss"]}
    return Result(
        examined=[examination, examination.model_copy(update=others | {"extent": "full"})]
    )


def _procedure(subject: Subject) -> dict[str, str]:
    task = subject.task
    steps = {"Decision": "The likeliest class."}
    if task.positive is not None:
        positive = f"“{subject.class_name(task.positive)}”"
        steps["Positive class"] = positive
        if task.threshold is not None:
            steps["Decision"] = f"{positive} from a probability of {task.threshold:g} up."
    if len(task.classes) > 2:
        steps["Average AUC"] = "Each class against the rest, over the classes with test cases."
    return steps
