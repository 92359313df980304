"""A regression's predictions beside the amounts that were recorded for their precedents."""

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import (
    Bar,
    Bars,
    Context,
    Estimate,
    Exhibit,
    Explanation,
    Finding,
    Floats,
    Gallery,
    Indices,
    Metric,
    Result,
)
from auditkit_cases.casebase import Found, build_case_base, retrieve
from auditkit_cases.explanation import NO_PRECEDENT, Presenter
from auditkit_cases.settings import CaseSettings

METRICS = ("gap", "chance_gap", "precedent_mae", "model_mae")
_FAR = 0.5
"""How far beyond every precedent a prediction contradicts them, in standard deviations."""
_LEAST_FOR_A_BAR = 10
_LISTED, _SHOWN = 100, 3


def compare_amounts(
    context: Context[CaseSettings], rows: Indices, found: Found, enough: stats.Flags
) -> Result:
    """`enough` says which test cases have enough precedents to contradict."""
    subject, test = context.subject, context.test
    people = None if test.people is None else test.people[rows]
    predicted, recorded = context.amounts(test)[rows], test.labels[rows]
    theirs = _amounts(context, found)
    reused, errors = np.nanmean(theirs, axis=1), np.abs(predicted - recorded)
    beyond = np.maximum(np.nanmin(theirs, 1) - predicted, predicted - np.nanmax(theirs, 1))
    far = _FAR * subject.regression.spread
    contradicted = enough & (beyond > far)
    gaps = np.abs(predicted - reused)

    def size(values: Floats, label: str) -> Metric:
        estimate = stats.mean_size(values, people).model_dump()
        return Metric(**estimate, label=f"{label}, in {subject.unit}")

    metrics = {
        "gap": size(gaps, "Mean gap between prediction and precedent"),
        "chance_gap": Metric(
            value=_mean_distance(predicted, reused), label="The same with another case's precedents"
        ),
        "precedent_mae": size(np.abs(reused - recorded), "Mean error of following precedent"),
        "model_mae": size(errors, "Mean error of the model on the same cases"),
        "contradicted_share": Metric(
            **stats.share(contradicted, people).model_dump(),
            label="Predictions far from every precedent",
        ),
    }
    exhibits, findings = _error_by_gap(errors, gaps, people, subject.unit), []
    if contradicted.any():
        at = np.flatnonzero(contradicted)[np.argsort(-beyond[contradicted], kind="stable")]
        findings.append(
            Finding(
                code="cases.contradicts_precedent",
                severity="info",
                message=f"In {len(at):,} of {wording.count(len(rows), 'test case')}, the "
                f"prediction lies more than {subject.amount(far)} above or below the amounts of "
                "all the nearest precedents.",
                action="Have an expert compare these cases with their precedents.",
                cases=[test.case(row) for row in rows[at[:_LISTED]]],
            )
        )
        shown = Presenter(context)
        shelves = [
            shown.shelf(
                f"Predicted {subject.amount(predicted[query])}",
                test.case(rows[query]),
                _precedents(found, query)[:4],
            )
            for query in at[:_SHOWN]
        ]
        exhibits.append(
            Gallery(
                title="The predictions farthest from every precedent",
                caption="Each case is followed by its nearest precedents.",
                shelves=shelves,
            )
        )
    gap, chance, theirs_off, ours_off = (subject.amount(metrics[name].value) for name in METRICS)
    return Result(
        answer=f"On {wording.count(len(rows), 'test case')}, the model's prediction is on average "
        f"{gap} from the mean amount of the nearest precedents; another case's precedents would "
        f"give {chance}. The model is off by {ours_off} on these cases, and following precedent "
        f"by {theirs_off}.",
        metrics=metrics,
        findings=findings,
        exhibits=exhibits,
    )


def explain_amount(context: Context[CaseSettings], case: str) -> Explanation:
    subject, shown = context.subject, Presenter(context)
    data, row = subject.locate(case)
    found = retrieve(context, data, np.array([row]), context.settings.precedents)
    if not found.exists.any():
        return Explanation(summary=NO_PRECEDENT)
    theirs, predicted = _amounts(context, found)[found.exists], context.amounts(data)[row]
    least, most = theirs.min(), theirs.max()
    place = "below" if predicted < least else "above" if predicted > most else "within"
    gallery = Gallery(
        title="This case beside its precedents",
        caption=f"Cases are compared by {shown.base.view.description}.",
        shelves=[shown.shelf("The nearest precedents", case, _precedents(found, 0))],
    )
    return Explanation(
        summary=f"The {wording.count(len(theirs), 'nearest precedent')} had amounts from "
        f"{subject.label_name(least)} to {subject.label_name(most)}, and "
        f"{subject.amount(theirs.mean())} on average. The prediction lies {place} that range.",
        exhibits=[gallery],
    )


def _amounts(context: Context[CaseSettings], found: Found) -> Floats:
    """NaN where the case base ran out of precedents."""
    return np.where(found.exists, context.shared(build_case_base).outcomes[found.positions], np.nan)


def _precedents(found: Found, query: int) -> list[tuple[int, float]]:
    positions, distances = (
        part[query][found.exists[query]].tolist() for part in (found.positions, found.distances)
    )
    return list(zip(positions, distances, strict=True))


def _mean_distance(first: Floats, second: Floats) -> float:
    """Over all pairs, without forming them."""
    second = np.sort(second)
    below, sums = np.searchsorted(second, first), np.append(0, second.cumsum())
    totals = first * (2 * below - len(second)) + sums[-1] - 2 * sums[below]
    return float(totals.mean() / len(second))


def _error_by_gap(errors: Floats, gaps: Floats, people: Indices | None, unit: str) -> list[Exhibit]:
    if len(errors) < 3 * _LEAST_FOR_A_BAR:
        return []
    thirds = np.array_split(np.argsort(gaps, kind="stable"), 3)
    sizes: list[Estimate] = [
        stats.mean_size(errors[rows], None if people is None else people[rows]) for rows in thirds
    ]
    names = ("The closest third", "The middle third", "The farthest third")
    return [
        Bars(
            title="How far off the model is, by how close it stays to precedent",
            caption="If the error grows with the gap, predictions far from precedent deserve a "
            "second look.",
            axis=f"Mean absolute error ({unit})",
            bars=[Bar(label=n, **size.model_dump()) for n, size in zip(names, sizes, strict=True)],
        )
    ]
