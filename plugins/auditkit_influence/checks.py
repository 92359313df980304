"""The method's tests of itself: the solver's residual, and estimates against real refits."""

import numpy as np

from auditkit.plugin import Check, Curve, Floats, Metric, Result, Series
from auditkit.wording import count, number
from auditkit_influence.decisions import Effects
from auditkit_influence.estimator import LARGEST_RESIDUAL, Estimator
from auditkit_influence.provenance import provenance
from auditkit_influence.settings import InfluenceContext

_KINDS = {"shown": "Leading", "random": "Random"}
_LEAST_CORRELATION = 0.9
_NEGLIGIBLE_CHANGE = 1e-7
_LARGEST_ERROR = 0.5
# These leave out a case's leverage, and so understate the size of a change by design.
_LARGEST_FIRST_ORDER_ERROR = 0.75


def solver_checks(estimator: Estimator) -> list[Check]:
    if (residual := estimator.residual) is None:
        return []
    return [
        Check(
            name="solver",
            passed=residual <= LARGEST_RESIDUAL,
            message=f"The solver's relative error is {number(residual, 2)} (at most "
            f"{LARGEST_RESIDUAL} is allowed).",
            value=residual,
            limit=LARGEST_RESIDUAL,
        )
    ]


def against_refits(traced: Effects, refitted: str = "refitted") -> Result:
    """The correlation tests the large changes, and the typical error tests the scale."""
    checks, metrics = [], {}
    allowed = _LARGEST_FIRST_ORDER_ERROR if traced.is_first_order else _LARGEST_ERROR
    removed = {
        "shown": "each of the leading cases",
        "random": f"each of {count(len(traced.random), 'random case')}",
    }
    for kind, pair in traced.pairs().items():
        estimated, real = (side / traced.unit_size for side in pair)
        error = float(np.median(np.abs(estimated - real) / np.abs(real).clip(_NEGLIGIBLE_CHANGE)))
        correlation = _correlation(estimated, real)
        metrics[f"refit_error_{kind}"] = Metric(value=error)
        results = [f"typically differ by {error:.1%} (at most {allowed:.0%} is allowed)"]
        if correlation is not None:
            label = f"Correlation with refitting, {_KINDS[kind].lower()} cases"
            metrics[f"refit_correlation_{kind}"] = Metric(value=correlation, label=label)
            results.append(f"correlate at {number(correlation)} (at least {_LEAST_CORRELATION})")
        checks.append(
            Check(
                name=f"refits_{kind}",
                passed=error <= allowed
                and (correlation is None or correlation >= _LEAST_CORRELATION),
                message=f"We {refitted} without {removed[kind]}. Estimated and real changes "
                f"{' and '.join(results)}.",
                value=correlation,
                limit=_LEAST_CORRELATION,
            )
        )
    return Result(checks=checks, metrics=metrics)


def outcome(checked: Result, context: InfluenceContext, left_out: str | None) -> str:
    """Refits test the arithmetic on any data. They confirm influence only of a whole, exact fit."""
    agree = all(check.passed for check in checked.checks)
    if left_out:
        verb = "agree" if agree else "do not agree"
        return f"The estimates for the last layer alone {verb} with refits of that layer."
    if not agree:
        return "Refitting does not confirm the estimates."
    if provenance(context).doubt:
        return "The estimates agree with refits on the given cases."
    return "Refitting confirms their influence."


def _correlation(estimated: Floats, real: Floats) -> float | None:
    """None where the real changes are all alike, so that there is nothing to rank."""
    if real.std() <= max(_NEGLIGIBLE_CHANGE, 0.01 * np.abs(real).mean()):
        return None
    return float(np.corrcoef(estimated, real)[0, 1]) if estimated.std() else 0.0


def refit_curve(traced: Effects, of: str = "") -> Curve:
    return Curve(
        title=f"Estimated influence against real refits{of}",
        caption="Each point is one training case and one decision. A point on the line was "
        "estimated exactly.",
        x_axis=f"Estimated change in {traced.unit} without the case",
        y_axis="Change after refitting",
        series=[
            Series(label=f"{_KINDS[kind]} cases", x=x.tolist(), y=y.tolist(), style="points")
            for kind, (x, y) in traced.pairs().items()
        ],
        diagonal="Perfect estimate",
    )
