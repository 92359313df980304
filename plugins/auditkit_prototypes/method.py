"""The `prototypes` method: its metrics, finding and wording."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from auditkit import stats, wording
from auditkit.plugin import (
    Bar,
    Bars,
    Check,
    Context,
    Estimate,
    Example,
    Exhibit,
    Explanation,
    Finding,
    Gallery,
    Method,
    Metric,
    Result,
    Shelf,
)
from auditkit_prototypes.accuracy import measure_accuracy
from auditkit_prototypes.bands import in_bands
from auditkit_prototypes.coverage import Errors, compare_errors, place_test_cases
from auditkit_prototypes.galleries import explain_case, full_list, galleries
from auditkit_prototypes.likeness import likeness_check
from auditkit_prototypes.settings import PrototypeSettings
from auditkit_prototypes.summary import Summary, summarise

_UNCOVERED_WORTH_NOTING = 0.01
_UNCOVERED_LISTED = 100
_UNCOVERED_SHOWN = 5
_USABLE_SIMILARITY = (1e-4, 0.999)


class Prototypes(Method[PrototypeSettings]):
    name = "prototypes"
    position = 65
    title = "Prototypes and criticisms"
    question = "Which cases are typical of each class, and which do those typical cases miss?"
    regression_question = "Which cases are typical of low and high amounts, and which are not?"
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
        banding, unit = [], None
        wrong: NDArray[Any]
        if context.subject.is_regression:
            wrong = np.abs(context.amounts(context.test) - context.test.labels)
            unit, context = context.subject.unit, context.shared(in_bands).context
            banding = [
                f"The amounts were cut into {len(context.subject.classes)} bands, which serve as "
                "the classes here."
            ]
        else:
            wrong = context.decisions(context.test) != context.test.labels
        subject, test = context.subject, context.test
        summary, error = context.shared(summarise), "Mean error" if unit else "Error rate"
        accuracy = measure_accuracy(context, summary)
        distances, criticised = place_test_cases(context, summary)
        errors = compare_errors(wrong, criticised, test.labels, test.people)
        is_uncovered = distances > summary.reach
        farthest = np.argsort(-distances, kind="stable")[: is_uncovered.sum()]
        uncovered = [test.case(row) for row in farthest[:_UNCOVERED_LISTED]]

        def metric(estimate: Estimate, label: str | None = None) -> Metric:
            return Metric(**estimate.model_dump(), label=label, sample_size=len(test))

        metrics = {
            "prototypes": Metric(value=len(summary.prototypes)),
            "criticisms": Metric(value=len(summary.criticisms)),
            "mmd_squared": Metric(value=summary.discrepancy),
            "gamma": Metric(value=summary.gamma),
        }
        exhibits: list[Exhibit] = []
        checks, limits = [likeness_check(context, summary)], _limits(context, summary)
        if context.settings.gamma is not None:
            checks.append(_bandwidth_check(summary))
        if accuracy is not None:
            metrics["accuracy"] = Metric(
                **accuracy.curve[-1].model_dump(),
                label="Balanced accuracy of the nearest prototype",
            )
            metrics["random_accuracy"] = Metric(
                value=accuracy.random[:, -1].mean(), label="The same, with cases picked at random"
            )
            exhibits.append(accuracy.exhibit())
            if enough := accuracy.check():
                checks.append(enough)
            else:
                limits.append(
                    "Whether there are enough prototypes could not be tested: on these test cases, "
                    "the class of the nearest case is too close to a guess."
                )
        else:
            checks.append(_unchecked())
        metrics["uncovered_share"] = metric(
            stats.share(is_uncovered, test.people), "Share of test cases unlike every prototype"
        )
        if errors is not None:
            metrics |= {
                "error_near_criticisms": metric(errors.near_criticisms, f"{error} near criticisms"),
                "error_near_prototypes": metric(
                    errors.near_prototypes, f"{error} elsewhere in the same classes"
                ),
                "error_gap": metric(errors.gap),
            }
            exhibits.append(_error_bars(errors, unit))
        exhibits += galleries(subject, summary)
        findings = []
        if is_uncovered.mean() >= _UNCOVERED_WORTH_NOTING:
            findings.append(
                Finding(
                    code="prototypes.uncovered",
                    severity="info",
                    message=f"{len(farthest):,} of {wording.count(len(test), 'test case')} "
                    f"{'is' if len(farthest) == 1 else 'are'} unlike every prototype.",
                    action="Look at these cases: the prototypes say nothing about them. They may "
                    "be a rare kind, new since training, or recorded wrongly.",
                    cases=uncovered,
                )
            )
            examples = [Example(case=case) for case in uncovered[:_UNCOVERED_SHOWN]]
            shelf = Shelf(title="The farthest from any prototype", examples=examples)
            exhibits.append(Gallery(title="Test cases unlike every prototype", shelves=[shelf]))
        return Result(
            answer=" ".join(
                [
                    _overview(summary),
                    *banding,
                    *_remarks(context, summary),
                    _on_errors(errors, unit),
                ]
            ),
            metrics=metrics,
            findings=findings,
            checks=checks,
            exhibits=[*exhibits, full_list(subject, summary)],
            limits=limits,
            procedure=_procedure(context, summary),
        )

    def explain(self, context: Context[PrototypeSettings], case: str, versus: int) -> Explanation:
        data, row = context.subject.locate(case)
        decided = context.subject.task.decide(context.outputs(data).probabilities[[row]])[0]
        return explain_case(context.subject, context.shared(summarise), case, decided, versus)

    def explain_amount(self, context: Context[PrototypeSettings], case: str) -> Explanation:
        banded, (data, row) = context.shared(in_bands), context.subject.locate(case)
        own, other = banded.sides(context.amounts(data)[row])
        subject, summary = banded.context.subject, banded.context.shared(summarise)
        return explain_case(subject, summary, case, own, other, "predicts an amount outside that")


def _unchecked() -> Check:
    return Check(
        name="enough_cases",
        passed=False,
        message="The prototypes could not be tried on other cases: that takes two classes, and "
        "ten test cases of those classes that are not prototypes themselves.",
    )


def _bandwidth_check(summary: Summary) -> Check:
    low, high = _USABLE_SIMILARITY
    return Check(
        name="bandwidth",
        passed=low <= summary.mean_similarity <= high,
        value=summary.mean_similarity,
        message="With the gamma that was set, two cases of a class have a mean similarity of "
        f"{wording.number(max(summary.mean_similarity, 0))}. Outside {low} to {high}, all cases "
        "look equally different, or all the same.",
    )


def _overview(summary: Summary) -> str:
    split = "training" if summary.data.split == "train" else "test"
    return (
        f"The {wording.count(len(summary.data), f'{split} case')} "
        f"{'is' if len(summary.data) == 1 else 'are'} summed up by "
        f"{wording.count(len(summary.prototypes), 'typical case')} (prototypes) and "
        f"{wording.count(len(summary.criticisms), 'exception')} (criticisms)."
    )


def _remarks(context: Context[PrototypeSettings], summary: Summary) -> list[str]:
    settings, remarks = context.settings, []
    if context.subject.train is None:
        remarks.append("No training data was given, so they describe the test data.")
    counts = np.bincount(summary.data.labels[summary.prototypes], minlength=max(summary.pools) + 1)[
        list(summary.pools)
    ]
    if counts.sum() < (settings.total or settings.per_class * len(counts)):
        short = len(counts) if settings.total else int((counts < settings.per_class).sum())
        remarks.append(
            f"There are fewer prototypes than were asked for, because "
            f"{wording.count(short, 'class has', 'classes have')} too few distinct cases."
        )
    if passed_over := int((counts == 0).sum()):
        remarks.append(f"{wording.count(passed_over, 'class', 'classes')} got no prototype.")
    return remarks


def _on_errors(errors: Errors | None, unit: str | None) -> str:
    if errors is None:
        return "Too few test cases lie near a criticism to tell whether the model errs more there."
    low, high = stats.ends(errors.gap)
    if low <= 0 <= high:
        error = "error" if unit else "error rate"
        return f"The model's {error} near criticisms is not clearly different from elsewhere."
    here, there = errors.near_criticisms.value, errors.near_prototypes.value
    compared = f"on {here:.1%} of the test cases there, against {there:.1%}"
    if unit:
        compared = f"by {wording.number(here)} {unit} on average, against {wording.number(there)}"
    return (
        f"The model errs {'more' if low > 0 else 'less'} near criticisms: {compared} "
        "elsewhere in the same classes."
    )


def _error_bars(errors: Errors, unit: str | None) -> Bars:
    return Bars(
        title="Where the model errs",
        caption=f"{wording.count(errors.cases_near_criticisms, 'test case')} are nearer to an "
        "under-represented criticism of their class than to its prototypes. The others are "
        "weighted to the same mix of classes.",
        detail=True,
        axis=f"Mean absolute error ({unit})" if unit else "Share of wrong decisions",
        bars=[
            Bar(label="Near a criticism", **errors.near_criticisms.model_dump()),
            Bar(label="Elsewhere", **errors.near_prototypes.model_dump()),
        ],
    )


def _limits(context: Context[PrototypeSettings], summary: Summary) -> list[str]:
    limits = [
        "Prototypes describe the data. They do not show that the model decides by such likeness.",
        f"Cases are compared by {summary.space.description}. An expert may find other cases alike.",
    ]
    if context.subject.train is None:
        limits.append(
            "The prototypes were tested on the data that they were chosen from, which flatters "
            "them a little."
        )
    if sum(map(len, summary.pools.values())) < len(summary.data):
        limits.append("They were chosen from a sample, which may miss a very rare kind of case.")
    return limits


def _procedure(context: Context[PrototypeSettings], summary: Summary) -> dict[str, str]:
    candidates, total = sum(map(len, summary.pools.values())), len(summary.data)
    source = "from the data" if context.settings.gamma is None else "as set"
    return {
        "Selection": "Greedy, by maximum mean discrepancy within each class (MMD-critic)",
        "Compared by": summary.space.description,
        "Kernel": f"exp(−γ·distance²), with γ = {wording.number(summary.gamma)} {source}",
        "Candidates": f"All {total:,} cases"
        if candidates == total
        else f"A random {candidates:,} of {total:,} cases, at most {context.settings.sample:,} a "
        "class; all cases count toward what a prototype stands for",
        "Unlike every prototype": f"Farther than {wording.number(summary.reach**0.5)} from each, "
        "which is 1.41 times the median distance between two cases of one class",
    }
