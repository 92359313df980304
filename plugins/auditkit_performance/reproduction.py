"""Whether the audited model is the one in service."""

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import Examination, Finding, Floats, Metric, Result, Subject

_MOST_STRAYS = 0.001
_CASES_NAMED = 20


def reproduction(subject: Subject, predictions: Floats, tolerance: float) -> Result:
    deployed, people = subject.test.deployed, subject.test.people
    if deployed is None:
        limit = (
            "The model was not compared with the system in service. [data] predictions can name a "
            "column of that system's own predictions."
        )
        return Result(limits=[limit])
    ours = predictions[deployed.rows]
    excess: Floats
    if deployed.amounts is not None:
        leeway = tolerance * subject.regression.spread + _rounding(deployed.amounts, 0)
        excess, what = np.abs(ours[:, 0] - deployed.amounts) - leeway, "predictions"
    elif deployed.decisions is not None:
        margins, cases = subject.task.margins(ours), np.arange(len(ours))
        shortfall = margins.max(axis=1) - margins[cases, deployed.decisions]
        # A case on the very boundary may fall either way on other hardware.
        excess, what = shortfall - _leeway(ours.max(axis=1), tolerance), "decisions"
    else:
        assert deployed.probabilities is not None
        excess, what = _closest_reading(subject, ours, deployed.probabilities, tolerance)
    differing = int((excess > 0).sum())
    share = stats.share(excess <= 0, None if people is None else people[deployed.rows])
    compared = wording.count(len(ours), "test case")
    label = "Share of the deployed system's predictions reproduced"
    examination = Examination(
        sought="A difference from the system in service",
        covers=["not_reproduced", "stray_predictions"],
        cases=len(ours),
    )
    result = Result(
        metrics={"reproduced": Metric(**share.model_dump(), label=label, sample_size=len(ours))},
        examined=[examination],
    )
    if not differing:
        sentence = f"It reproduces the deployed system's {what} on the {compared} compared."
        return result + Result(answer=sentence)
    sentence = (
        f"The audited model differs from the deployed system's {what} on {differing:,} of "
        f"{compared}."
    )
    strays = differing <= _MOST_STRAYS * len(ours)
    worst = np.argsort(-excess, stable=True)[: min(differing, _CASES_NAMED)]
    further = " and units" if subject.is_regression else ", class order and threshold"
    finding = Finding(
        code="performance.stray_predictions" if strays else "performance.not_reproduced",
        severity="info" if strays else "critical",
        message=sentence,
        action="Look up how these cases were recorded."
        if strays
        else f"Compare the weights, preprocessing{further} with those in "
        "service. Until they agree, this dossier may describe another model.",
        cases=[subject.test.case(row) for row in np.sort(deployed.rows[worst])],
    )
    return result + Result(answer=sentence, findings=[finding])


def _leeway(probabilities: Floats, tolerance: float) -> Floats:
    """About the same in log-odds everywhere, so that small risks are compared closely too."""
    return tolerance * np.maximum(4 * probabilities * (1 - probabilities), 0.1)


def _rounding(recorded: Floats, fewest_decimals: int) -> float:
    """The most that was lost in writing these numbers down."""
    fitting = (d for d in range(7) if np.abs(recorded - recorded.round(d)).max() < 1e-7)
    return 0.5 * 10.0 ** -max(next(fitting, 7), fewest_decimals) + 1e-7


def _closest_reading(
    subject: Subject, ours: Floats, theirs: Floats, tolerance: float
) -> tuple[Floats, str]:
    """The column does not say what it is the probability of, so take the reading that fits best."""
    rounding = _rounding(theirs, 1)
    best = int(np.abs(ours - theirs[:, None]).mean(axis=0).argmin())
    decided = ours[np.arange(len(ours)), subject.task.decide(ours)]
    readings = {
        f"probabilities of “{subject.class_name(best)}”": ours[:, best],
        "probabilities of the likeliest class": ours.max(axis=1),
        "probabilities of the class decided": decided,
    }
    what = min(readings, key=lambda name: np.abs(readings[name] - theirs).mean())
    return np.abs(readings[what] - theirs) - _leeway(theirs, tolerance) - rounding, what
