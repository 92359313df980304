"""Whether stated probabilities come true as often as they say."""

from dataclasses import dataclass

import numpy as np
from scipy import special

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
)

MOST_BINS = 10
CASES_A_BIN = 30
# A forest says 0 where it means "under 1 in 100": one such miss must not decide the test.
_SUREST = 1e-6
_LEVEL = 0.01
_LEAST_SURE_ERROR = 0.02
_LEAST_GAIN, _LEAST_GAIN_SHARE = 0.02, 0.1
_RARE_BELOW = 1 / 6
_LEAST_EVENTS_QUOTED = 10


def bins(stated: Floats) -> list[Indices]:
    """Runs of about equal size. Equal predictions stay together."""
    count = int(np.clip(len(stated) // CASES_A_BIN, 1, MOST_BINS))
    order = np.argsort(stated, kind="stable")
    ranked, cuts = stated[order], [0]
    aims = ranked[np.arange(1, count) * len(order) // count]
    for cut in np.sort([np.searchsorted(ranked, aims, side) for side in ("left", "right")], None):
        if min(cut - cuts[-1], len(order) - cut) >= CASES_A_BIN / 2:
            cuts.append(cut)
    return np.split(order, cuts[1:])


@dataclass(frozen=True, eq=False)
class Forecasts:
    """A stated probability for each case, and whether the event happened."""

    stated: Floats
    happened: stats.Flags
    people: Indices | None
    event: str = ""
    """Such as "“default”"."""

    @property
    def scale(self) -> float:
        """What floors are multiplied by: 2 points are nothing at even odds, and much at 3%."""
        rate = (self.stated.mean() + self.happened.mean()) / 2
        return float(min(min(rate, 1 - rate) / _RARE_BELOW, 1))

    @property
    def noise(self) -> float:
        """The standard error of the share of events, were the probabilities right."""
        size = stats.effective_people(len(self.stated), self.people)
        return float(np.sqrt((self.stated * (1 - self.stated)).mean() / size))

    def bins(self) -> list[Indices]:
        return bins(self.stated)

    def people_of(self, rows: Indices) -> Indices | None:
        return None if self.people is None else self.people[rows]

    def with_a_missed_error(self) -> "Forecasts":
        """Add one person on whom the model errs with its median confidence.

        A model seems too cautious whenever the test happens to lack its rare confident errors.
        """
        typical = self.stated[np.argsort(np.abs(self.stated - 0.5))[len(self.stated) // 2]]
        return Forecasts(
            np.append(self.stated, typical),
            np.append(self.happened, typical < 0.5),
            None if self.people is None else np.append(self.people, self.people.max() + 1),
        )

    def error(self) -> Estimate:
        """The mean distance, over the bins, between what was stated and what happened.

        Noise alone makes it positive, so the lower end takes off what noise could have added.
        """
        cases = len(self.stated)
        misses = (self.happened - self.stated) / cases
        value, signed, spreads = 0.0, np.zeros(cases), []
        for rows in self.bins():
            gap, centred = misses[rows].sum(), misses[rows] - misses[rows].mean()
            value += abs(gap)
            signed[rows] = np.sign(gap) * centred
            if_right = (self.stated[rows] * (1 - self.stated[rows])).sum() / cases**2
            spreads.append(max(stats.variance(centred, self.people_of(rows)), if_right))
        spread = max(stats.variance(signed, self.people), sum(spreads))
        noise = np.sqrt(2 / np.pi) * np.sqrt(spreads).sum() + 1.96 * np.sqrt(spread / 2)
        value = min(value, 1.0)
        reach = stats.bounded(value, spread, stats.effective_people(cases, self.people)).high
        high = min(max(reach or 0, value + 1.96 * np.sqrt(spread)), 1)
        return Estimate(value=value, low=max(value - noise, 0), high=high)

    def curve(self) -> Curve:
        bins = self.bins()
        shares = [stats.share(self.happened[rows], self.people_of(rows)) for rows in bins]
        series = Series(
            label="The model",
            x=[self.stated[rows].mean() for rows in bins],
            y=[share.value for share in shares],
            low=[share.low or 0.0 for share in shares],
            high=[share.high or 0.0 for share in shares],
            style="both",
        )
        return Curve(
            title="Stated probabilities against what happened",
            caption="Each point is a band of test cases with similar probabilities, with its 95% "
            "interval. Below the diagonal, the model states too high a probability.",
            x_axis=f"Stated probability of {self.event}",
            y_axis="Share of cases where it was so",
            series=[series],
            diagonal="Perfect calibration",
        )


@dataclass(frozen=True)
class Recalibration:
    """The best straight-line correction of the log-odds (Cox)."""

    slope: float
    loss: float
    gain: float
    """The log loss that the correction saves."""
    p_value: float

    def is_costly(self, scale: float) -> bool:
        least = max(_LEAST_GAIN * scale, _LEAST_GAIN_SHARE * self.loss)
        return self.p_value < _LEVEL and self.gain >= least


def recalibrate(forecasts: Forecasts) -> Recalibration:
    odds = special.logit(np.clip(forecasts.stated, _SUREST, 1 - _SUREST))
    design, happened = np.column_stack([np.ones_like(odds), odds]), forecasts.happened

    def loss(line: Floats) -> float:
        return float(np.logaddexp(0, np.where(happened, -1, 1) * (design @ line)).mean())

    line: Floats = np.zeros(2)
    for _ in range(25):
        fitted = special.expit(design @ line)
        curvature = (design.T * fitted * (1 - fitted)) @ design
        step = np.linalg.lstsq(curvature, design.T @ (happened - fitted), rcond=1e-10)[0]
        line = line + step
        if np.abs(step).max() < 1e-6:
            break
    before = loss(np.array([0.0, 1.0]))
    gain = max(before - loss(line), 0)
    # Repeated people inflate the likelihood ratio by the design effect (Rao and Scott).
    scores = design.T * (happened - special.expit(design @ line))
    inflation = max(
        1, *(stats.variance(s, forecasts.people) / (stats.variance(s) or 1) for s in scores)
    )
    p_value = float(special.chdtrc(2, 2 * len(odds) * gain / inflation))
    return Recalibration(float(line[1]), before, gain, p_value)


def calibration(subject: Subject, probabilities: Floats, tolerance: float) -> Result:
    main, *others = _forecasts(subject, probabilities)
    error, cases = main.error(), len(main.stated)
    fault = miscalibration(main, error, tolerance)
    fault = fault or next((miscalibration(each, each.error(), tolerance) for each in others), None)
    is_noisy = any(2 * each.noise > tolerance * each.scale for each in (main, *others))
    is_blind = not fault and (is_noisy or error.value >= tolerance * main.scale)
    examination = Examination(
        sought="Probabilities that do not come true",
        covers=["miscalibrated"],
        cases=cases,
        extent="partial" if is_blind else "full",
        note="The test cases are too few to show whether the probabilities hold." * is_blind,
    )
    label, bands = "Calibration error (0 is perfect)", wording.count(len(main.bins()), "band")
    metric = Metric(**error.model_dump(), label=label, sample_size=cases, better="lower")
    return Result(
        metrics={"calibration_error": metric},
        findings=[fault] if fault else [],
        examined=[examination],
        exhibits=[main.curve()] if cases >= 2 * CASES_A_BIN else [],
        procedure={"Calibration": f"The probability of {main.event}, in {bands}."},
    )


def _forecasts(subject: Subject, probabilities: Floats) -> list[Forecasts]:
    """With more than two classes, the likeliest one's probability hides a rare class's own."""
    test, positive, stated = subject.test, subject.task.positive, probabilities.clip(0, 1)

    def of_class(at: int) -> Forecasts:
        name = f"“{subject.class_name(at)}”"
        return Forecasts(stated[:, at], test.labels == at, test.people, name)

    if len(subject.classes) == 2 and positive is not None:
        return [of_class(positive)]
    is_right = probabilities.argmax(axis=1) == test.labels
    likeliest = Forecasts(stated.max(axis=1), is_right, test.people, "the likeliest class")
    return [likeliest, *([] if positive is None else [of_class(positive)])]


def miscalibration(forecasts: Forecasts, error: Estimate, tolerance: float) -> Finding | None:
    """An accurate model has a small average error however overconfident it is: hence two tests."""
    fit, scale = recalibrate(forecasts), forecasts.scale
    sure = scale * min(_LEAST_SURE_ERROR, tolerance / 2)
    far_off = error.value >= scale * tolerance and (error.low or 0) > sure
    costly = fit.is_costly(scale) and recalibrate(forecasts.with_a_missed_error()).is_costly(scale)
    if not (far_off or costly):
        return None
    fault = "do not match what happened"
    if costly and 0 < fit.slope < 2 / 3:
        fault = "are too confident"
    elif costly and fit.slope > 3 / 2:
        fault = "are too cautious"
    return Finding(
        code="performance.miscalibrated",
        severity="warning",
        message=f"The model's probabilities {fault}: on average, those of {forecasts.event} are "
        f"off by {wording.number(100 * error.value, 2)} percentage points.{_in_total(forecasts)}",
        action="Recalibrate the model on held-out data before anyone reads its probabilities "
        "as risks, then check the decision threshold again.",
        metrics=["calibration_error", "log_loss"],
    )


def _in_total(forecasts: Forecasts) -> str:
    """For a rare event, counts say more than percentage points."""
    expected, seen = round(forecasts.stated.sum()), int(forecasts.happened.sum())
    is_rare = _LEAST_EVENTS_QUOTED <= seen < _RARE_BELOW * len(forecasts.stated)
    return f" They add up to {expected:,} such cases, and there were {seen:,}." * is_rare
