"""Whether stated probabilities come true as often as they say."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from auditkit import stats, wording
from auditkit.plugin import Curve, Estimate, Finding, Floats, Indices, Series

MOST_BINS = 10
CASES_A_BIN = 30
# A forest says 0 where it means "under 1 in 100": one such miss must not decide the test.
_SUREST = 1e-6
_LEVEL = 0.01
_LEAST_SURE_ERROR = 0.02
_LEAST_GAIN, _LEAST_GAIN_SHARE = 0.02, 0.1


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

    def curve(self, event: str) -> Curve:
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
            x_axis=f"Stated probability {event}",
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

    @property
    def is_costly(self) -> bool:
        return self.p_value < _LEVEL and self.gain >= max(
            _LEAST_GAIN, _LEAST_GAIN_SHARE * self.loss
        )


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


def miscalibration(forecasts: Forecasts, error: Estimate, tolerance: float) -> list[Finding]:
    """An accurate model has a small average error however overconfident it is: hence two tests."""
    fit = recalibrate(forecasts)
    far_off = error.value >= tolerance and (error.low or 0) >= min(_LEAST_SURE_ERROR, tolerance / 2)
    costly = fit.is_costly and recalibrate(forecasts.with_a_missed_error()).is_costly
    if not (far_off or costly):
        return []
    fault = "do not match what happened"
    if costly and 0 < fit.slope < 2 / 3:
        fault = "are too confident"
    elif costly and fit.slope > 3 / 2:
        fault = "are too cautious"
    return [
        Finding(
            code="performance.miscalibrated",
            severity="warning",
            message=f"The model's probabilities {fault}: on average they are off by "
            f"{wording.number(100 * error.value, 2)} percentage points.",
            action="Recalibrate the model on held-out data before anyone reads its probabilities "
            "as risks, then check the decision threshold again.",
        )
    ]
