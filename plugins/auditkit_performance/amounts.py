"""How far a regression's predictions are from the recorded amounts."""

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import (
    Curve,
    Estimate,
    Finding,
    Floats,
    Indices,
    Metric,
    Result,
    Series,
    Subject,
)
from auditkit_performance.calibration import CASES_A_BIN, bins

LABELS = {
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r_squared": "R² (0 is always predicting the average, 1 is perfect)",
    "bias": "Bias (predicted less recorded, on average)",
}
_NEGLIGIBLE, _USEFUL = 0.01, 0.1
_BIAS_THAT_MATTERS = 0.2
"""As a share of the amounts' standard deviation."""


def assess(subject: Subject, predicted: Floats) -> Result:
    recorded, people = subject.test.labels, subject.test.people
    errors, squares = predicted - recorded, subject.regression.loss(predicted, recorded)
    mae, bias = stats.mean_size(np.abs(errors), people), stats.mean(errors, people)
    mse = stats.mean_size(squares, people).model_dump()
    rmse = Estimate(**{end: np.sqrt(value) for end, value in mse.items()})
    measured = {"mae": mae, "rmse": rmse, "bias": bias}
    contributions = {"mae": np.abs(errors), "rmse": squares / (2 * rmse.value or 1)}
    limits = ["The figures hold for cases like the test cases, and take their amounts as true."]
    plain_errors = np.abs(recorded - np.median(recorded))
    if np.ptp(recorded):
        measured["r_squared"], contributions["r_squared"] = r_squared(squares, recorded, people)
        gain = stats.mean(plain_errors - np.abs(errors), people)
        findings, doubts = _judge_skill(measured["r_squared"], gain)
    else:
        limits.append("R² cannot be measured, because all test cases have the same amount.")
        findings = []
        doubts = ["All test cases have the same amount, so they cannot show the model's skill."]
    low, high = stats.ends(mae)
    return Result(
        answer=f"The model is off by {subject.amount(mae.value)} on average over "
        f"{wording.count(len(recorded), 'test case')} (95% interval {wording.number(low)} to "
        f"{wording.number(high)}). Always predicting the median amount would be off by "
        f"{subject.amount(plain_errors.mean())}.",
        metrics={
            name: Metric(
                **measured[name].model_dump(),
                label=label if name == "r_squared" else f"{label}, in {subject.unit}",
                sample_size=len(recorded),
                better=None if name == "bias" else "higher" if name == "r_squared" else "lower",
            )
            for name, label in LABELS.items()
            if name in measured
        },
        contributions=contributions,
        findings=findings + _biased(subject, bias),
        exhibits=[_curve(subject, predicted)] if len(recorded) >= 2 * CASES_A_BIN else [],
        limits=limits,
    )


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


def _judge_skill(fit: Estimate, gain: Estimate) -> tuple[list[Finding], list[str]]:
    """A model that aims at the median may lose in R², so a gain in absolute error counts too."""
    stated = f"its R² is {wording.estimate(fit)}, where always predicting the average gives 0"
    doubt = f"The test cases are too few to be sure that the model beats a fixed guess: {stated}."
    if fit.low is None or fit.high is None:
        return [], [doubt]
    if (gain.low or 0) > 0 and fit.low <= 0:
        return [], []
    if fit.high < 0:
        message = f"The model does worse than a fixed guess on the test cases: {stated}."
    elif fit.high < _NEGLIGIBLE or (fit.low <= 0 and fit.high < _USEFUL):
        message = f"The model does little or no better than a fixed guess: {stated}."
    else:
        return [], [doubt] if fit.low <= 0 else []
    action = (
        "Do not use the model. Check that the weights, the preprocessing and the target's units "
        "are the right ones; if they are, train it again."
    )
    return [
        Finding(code="performance.no_skill", severity="critical", message=message, action=action)
    ], []


def _biased(subject: Subject, bias: Estimate) -> list[Finding]:
    limit = _BIAS_THAT_MATTERS * subject.regression.spread
    if bias.low is None or bias.high is None or abs(bias.value) < limit:
        return []
    if max(bias.low, -bias.high) < limit / 2:
        return []
    return [
        Finding(
            code="performance.biased",
            severity="warning",
            message=f"The model's predictions are too {'high' if bias.value > 0 else 'low'} on "
            f"average, by {subject.amount(abs(bias.value))}.",
            action="Unless it was built to aim high or low, find out why, and correct it before "
            "anyone adds its predictions up.",
        )
    ]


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
