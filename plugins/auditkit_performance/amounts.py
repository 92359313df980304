"""How far a regression's predictions are from the recorded amounts."""

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import (
    Curve,
    Estimate,
    Examination,
    Finding,
    Floats,
    Indices,
    Metric,
    Result,
    Series,
    Subject,
    Table,
)
from auditkit_performance.calibration import CASES_A_BIN, bins
from auditkit_performance.skill import skill_at_amounts

LABELS = {
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r_squared": "R² (0 is always predicting the average, 1 is perfect)",
    "bias": "Bias (predicted less recorded, on average)",
}
_BIAS_THAT_MATTERS = 0.2
"""As a share of the amounts' standard deviation."""
_EXTREME_SHARE, _FIT_THAT_MATTERS = 0.01, 0.1


def assess(subject: Subject, predicted: Floats) -> Result:
    recorded, people = subject.test.labels, subject.test.people
    errors, squares = predicted - recorded, subject.regression.loss(predicted, recorded)
    sizes = np.abs(errors)
    mae = stats.mean_size(sizes, people, worst=stats.unseen_extreme(sizes))
    mse = stats.mean_size(squares, people, worst=stats.unseen_extreme(squares)).model_dump()
    rmse = Estimate(**{end: np.sqrt(value) for end, value in mse.items()})
    measured = {"mae": mae, "rmse": rmse, "bias": stats.mean(errors, people)}
    contributions = {"mae": sizes, "rmse": squares / (2 * rmse.value or 1)}
    limits = ["The figures hold for cases like the test cases, and take their amounts as true."]
    plain_errors = np.abs(recorded - np.median(recorded))
    gains = [stats.mean(plain_errors - sizes, people)]
    low, high = stats.ends(mae)
    answer = (
        f"The model is off by {subject.amount(mae.value)} on average over "
        f"{wording.count(len(recorded), 'test case')} (95% interval {wording.number(low)} to "
        f"{wording.number(high)})"
    )
    if np.ptp(recorded):
        fit, contributions["r_squared"] = r_squared(squares, recorded, people)
        measured["r_squared"] = allowing_for_an_extreme(fit, squares, recorded)
        gains.append(fit)
        answer += f", and its R² is {wording.number(fit.value, 2)}"
    else:
        limits.append("R² cannot be measured, because all test cases have the same amount.")
    # The intervals allow for errors that the test lacks, which a comparison of two tests need not.
    noise = {
        name: error
        for name, parts in contributions.items()
        if np.isfinite(error := stats.standard_error(parts - parts.mean(), people)[0])
    }
    figures = Result(
        answer=f"{answer}. Always predicting the median amount would be off by "
        f"{subject.amount(plain_errors.mean())}.",
        metrics={
            name: Metric(
                **measured[name].model_dump(),
                label=label if name == "r_squared" else f"{label}, in {subject.unit}",
                sample_size=len(recorded),
                better=None if name == "bias" else "higher" if name == "r_squared" else "lower",
                standard_error=noise.get(name),
                tolerance=_tolerance(name, measured[name].value),
                measures_skill=name != "bias",
            )
            for name, label in LABELS.items()
            if name in measured
        },
        contributions=contributions,
        exhibits=[_curve(subject, predicted)] if len(recorded) >= 2 * CASES_A_BIN else [],
        limits=limits,
    )
    return (
        figures
        + skill_at_amounts(measured.get("r_squared"), gains, len(recorded))
        + _bias(subject, measured["bias"])
        + _extreme_errors(subject, squares)
    )


def _tolerance(name: str, value: float) -> float:
    return min((1 - value) / 10, 0.02) if name == "r_squared" else abs(value) / 20


def r_squared(squares: Floats, recorded: Floats, people: Indices | None) -> tuple[Estimate, Floats]:
    """With each case's part in its sampling error. The interval is made for log(1 − R²)."""
    deviations = np.square(recorded - recorded.mean())
    left = squares.mean() / deviations.mean()
    parts = squares / (squares.mean() or 1) - deviations / deviations.mean()
    reach = stats.mean(parts, people)
    if reach.low is None or reach.high is None:
        return Estimate(value=1 - left), -left * parts
    low, high = 1 - left * np.exp([reach.high, reach.low])
    return Estimate(value=1 - left, low=low, high=high), -left * parts


def allowing_for_an_extreme(fit: Estimate, squares: Floats, recorded: Floats) -> Estimate:
    """A huge error that the test lacks adds to the amounts' spread only if it is a huge amount."""
    deviations, error = np.square(recorded - recorded.mean()), stats.unseen_extreme(squares)
    spread = min(error, stats.unseen_extreme(deviations))
    least = 1 - (squares.sum() + error) / (deviations.sum() + spread)
    return fit if fit.low is None else fit.model_copy(update={"low": min(fit.low, float(least))})


def _bias(subject: Subject, bias: Estimate) -> Result:
    limit, (low, high) = _BIAS_THAT_MATTERS * subject.regression.spread, stats.ends(bias)
    is_biased = bias.low is not None and abs(bias.value) >= limit and max(low, -high) >= limit / 2
    is_blind = not is_biased and (bias.low is None or high - low > 2 * limit)
    examination = Examination(
        sought="Predictions that lean one way",
        covers=["biased"],
        cases=len(subject.test),
        extent="partial" if is_blind else "full",
        note="The test cases cannot show whether the predictions lean one way." * is_blind,
    )
    finding = Finding(
        code="performance.biased",
        severity="warning",
        message=f"The model's predictions are too {'high' if bias.value > 0 else 'low'} on "
        f"average, by {subject.amount(abs(bias.value))}.",
        action="Unless it was built to aim high or low, find out why, and correct it before "
        "anyone adds its predictions up.",
        metrics=["mae", "rmse"],
    )
    return Result(examined=[examination], findings=[finding] * is_biased)


def _extreme_errors(subject: Subject, squares: Floats) -> Result:
    """The fewest cases that hold half of the squared error, if they decide R²."""
    test, order = subject.test, np.argsort(-squares, stable=True)
    if len(test) * _EXTREME_SHARE < 1 or not np.ptp(test.labels):
        return Result()
    examination = Examination(
        sought="A few errors that outweigh all others", covers=["extreme_errors"], cases=len(test)
    )
    result, totals = Result(examined=[examination]), squares[order].cumsum()
    most = int(len(test) * _EXTREME_SHARE)
    if not totals[-1] or totals[most - 1] < totals[-1] / 2:
        return result
    count = int(np.searchsorted(totals, 0.9 * totals[most - 1])) + 1
    rest = order[count:]
    with_them = 1 - squares.mean() / test.labels.var()
    without = 1 - squares[rest].mean() / (test.labels[rest].var() or test.labels.var())
    if without - with_them < _FIT_THAT_MATTERS:
        return result
    # Beside the RMSE, the cases' names or their exact share would give their amounts away.
    finding = Finding(
        code="performance.extreme_errors",
        severity="warning",
        message="At most 1% of the test cases hold over half of the squared error. Without the "
        f"worst of them, R² would be {wording.number(without, 2)} and not "
        f"{wording.number(with_them, 2)}.",
        action="The annex lists them. Look for codes such as 999 that stand for a missing value, "
        "and name those in [data] missing. If the values are real, the model cannot be trusted "
        "with such cases.",
        metrics=["rmse"],
    )
    table = Table(
        title="The errors that outweigh all others",
        columns=["Case", "Size of the error"],
        rows=[[test.case(row), float(np.sqrt(squares[row]))] for row in order[:count]],
        personal=True,
        export="extreme_errors",
    )
    return result + Result(findings=[finding], exhibits=[table])


def _curve(subject: Subject, predicted: Floats) -> Curve:
    """In bands, because a point for each case would give the cases away."""
    test, runs = subject.test, bins(predicted)
    means = [
        stats.mean(test.labels[rows], None if test.people is None else test.people[rows])
        for rows in runs
    ]
    low, high = np.array([stats.ends(mean) for mean in means]).T.tolist()
    series = Series(
        label="The model",
        x=[predicted[rows].mean() for rows in runs],
        y=[mean.value for mean in means],
        low=low,
        high=high,
        style="both",
    )
    return Curve(
        title="Predicted against recorded amounts",
        caption="Each point is the mean of a band of test cases with similar predictions, with "
        "its 95% interval. Below the diagonal, the model predicts too much. Single cases scatter "
        "more widely.",
        x_axis=f"Predicted ({subject.unit})",
        y_axis="Recorded",
        series=[series],
        diagonal="Right on average",
    )
