"""The parts of the chapter: their metrics, checks, finding and wording."""

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import (
    Bar,
    Bars,
    Check,
    Context,
    Estimate,
    Examination,
    Example,
    Finding,
    Floats,
    Gallery,
    Metric,
    Result,
    Shelf,
)
from auditkit_prototypes.accuracy import for_checks, measure_accuracy
from auditkit_prototypes.coverage import Errors, compare_errors
from auditkit_prototypes.groups import Groups
from auditkit_prototypes.likeness import likeness_check
from auditkit_prototypes.settings import PrototypeSettings
from auditkit_prototypes.summary import Summary

_UNCOVERED_WORTH_NOTING = 0.01
_UNCOVERED_LISTED = 100
_UNCOVERED_SHOWN = 5
_USABLE_SIMILARITY = (1e-4, 0.999)


def on_selection(groups: Groups, summary: Summary) -> Result:
    context = groups.context
    checks = [likeness_check(context, summary)]
    if context.settings.gamma is not None:
        checks.append(_bandwidth_check(summary))
    return Result(
        answer=" ".join([_overview(summary), groups.account, *_remarks(context, summary)]),
        metrics={
            "prototypes": Metric(value=len(summary.prototypes)),
            "criticisms": Metric(value=len(summary.criticisms)),
            "mmd_squared": Metric(value=summary.discrepancy),
            "gamma": Metric(value=summary.gamma),
        },
        checks=checks,
        describes_data_only=not groups.follows_model,
        limits=_limits(context, summary),
        procedure=_procedure(context, summary),
    )


def on_agreement(groups: Groups, summary: Summary) -> Result:
    """Whether the nearest prototype tells a case's group."""
    context, result = groups.context, Result()
    if accuracy := measure_accuracy(context, summary, context.test):
        label = "Balanced accuracy of the nearest prototype"
        label += ", against the model's answers" if groups.follows_model else ""
        result = Result(
            metrics={
                "accuracy": Metric(**accuracy.curve[-1].model_dump(), label=label),
                "random_accuracy": Metric(
                    value=accuracy.random[:, -1].mean(),
                    label="The same, with cases picked at random",
                ),
            },
            exhibits=[accuracy.exhibit()],
        )
    if (accuracy := for_checks(context, summary, accuracy)) is None:
        return result + Result(checks=[_unchecked()])
    if groups.follows_model:
        result += Result(checks=[accuracy.agreement_check()])
    if enough := accuracy.sufficiency_check():
        return result + Result(checks=[enough])
    limit = (
        "Whether there are enough prototypes could not be tested: the group of the nearest case is "
        "too close to a guess."
    )
    return result + Result(limits=[limit])


def on_errors(
    context: Context[PrototypeSettings], groups: Groups, criticised: stats.Flags
) -> Result:
    subject, test = context.subject, context.test
    unit = subject.unit if subject.is_regression else None
    if unit:
        wrong = np.abs(context.amounts(test) - test.labels)
    else:
        wrong = context.decisions(test) != test.labels
    errors = compare_errors(wrong, criticised, groups.context.test.labels, test.people)
    if errors is None:
        return Result(
            answer="Too few test cases lie near a criticism to tell whether the model errs more "
            "there."
        )
    error = "Mean error" if unit else "Error rate"
    measured = {
        "error_near_criticisms": (errors.near_criticisms, f"{error} near criticisms"),
        "error_near_prototypes": (errors.near_prototypes, f"{error} elsewhere in the same groups"),
        "error_gap": (errors.gap, None),
    }
    examination = Examination(
        sought="More errors near the criticisms", covers=list(measured), cases=len(test)
    )
    return Result(
        answer=_compare(errors, unit),
        metrics={name: _metric(context, *pair) for name, pair in measured.items()},
        examined=[examination],
        exhibits=[_error_bars(errors, unit)],
    )


def on_coverage(context: Context[PrototypeSettings], distances: Floats, reach: float) -> Result:
    test, is_uncovered = context.test, distances > reach
    share, sought = stats.share(is_uncovered, test.people), "Test cases unlike every prototype"
    result = Result(
        metrics={"uncovered_share": _metric(context, share, f"Share of {sought.lower()}")},
        examined=[
            Examination(sought=sought, covers=["uncovered", "uncovered_share"], cases=len(test))
        ],
    )
    if share.value < _UNCOVERED_WORTH_NOTING:
        return result
    farthest = np.argsort(-distances, kind="stable")[: is_uncovered.sum()]
    cases = [test.case(row) for row in farthest[:_UNCOVERED_LISTED]]
    finding = Finding(
        code="prototypes.uncovered",
        severity="info",
        message=f"{len(farthest):,} of {wording.count(len(test), 'test case')} "
        f"{'is' if len(farthest) == 1 else 'are'} unlike every prototype.",
        action="Look at these cases: the prototypes say nothing about them. They may be a rare "
        "kind, new since training, or recorded wrongly.",
        cases=cases,
        metrics=["uncovered_share"],
    )
    examples = [Example(case=case) for case in cases[:_UNCOVERED_SHOWN]]
    shelf = Shelf(title="The farthest from any prototype", examples=examples)
    return result + Result(findings=[finding], exhibits=[Gallery(title=sought, shelves=[shelf])])


def _metric(context: Context[PrototypeSettings], estimate: Estimate, label: str | None) -> Metric:
    return Metric(**estimate.model_dump(), label=label, sample_size=len(context.test))


def _unchecked() -> Check:
    return Check(
        name="enough_cases",
        passed=False,
        message="The prototypes could not be tried on other cases: that takes two groups, and "
        "ten cases of those groups that are not prototypes themselves.",
    )


def _bandwidth_check(summary: Summary) -> Check:
    low, high = _USABLE_SIMILARITY
    return Check(
        name="bandwidth",
        passed=low <= summary.mean_similarity <= high,
        value=summary.mean_similarity,
        message="With the gamma that was set, two cases of a group have a mean similarity of "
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
            f"{wording.count(short, 'group has', 'groups have')} too few distinct cases."
        )
    if passed_over := int((counts == 0).sum()):
        remarks.append(f"{wording.count(passed_over, 'group')} got no prototype.")
    return remarks


def _compare(errors: Errors, unit: str | None) -> str:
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
        "elsewhere in the same groups."
    )


def _error_bars(errors: Errors, unit: str | None) -> Bars:
    return Bars(
        title="Where the model errs",
        caption=f"{wording.count(errors.cases_near_criticisms, 'test case')} are nearer to an "
        "under-represented criticism of their group than to its prototypes. The others are "
        "weighted to the same mix of groups.",
        detail=True,
        axis=f"Mean absolute error ({unit})" if unit else "Share of wrong decisions",
        bars=[
            Bar(label="Near a criticism", **errors.near_criticisms.model_dump()),
            Bar(label="Elsewhere", **errors.near_prototypes.model_dump()),
        ],
    )


def _limits(context: Context[PrototypeSettings], summary: Summary) -> list[str]:
    limits = [
        "Prototypes sum up groups of cases. They do not show that the model decides by likeness.",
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
        "Selection": "Greedy, by maximum mean discrepancy within each group (MMD-critic)",
        "Compared by": summary.space.description,
        "Kernel": f"exp(−γ·distance²), with γ = {wording.number(summary.gamma)} {source}",
        "Candidates": f"All {total:,} cases"
        if candidates == total
        else f"A random {candidates:,} of {total:,} cases, at most {context.settings.sample:,} a "
        "group; all cases count toward what a prototype stands for",
        "Unlike every prototype": f"Farther than {wording.number(summary.reach**0.5)} from each, "
        "which is 1.41 times the median distance between two cases of one group",
    }
