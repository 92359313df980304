"""Judge one rule on its metric's interval."""

import math
from collections.abc import Mapping
from typing import Literal

from auditkit import wording
from auditkit.config import Rule
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.judgement import RuleOutcome
from auditkit.evidence.records import Evidence, Metric

STATUS_PHRASES = {
    "unreliable": "failed its self-check",
    "not_applicable": "does not apply",
    "error": "crashed",
}


def judge_rule(rule: Rule, evidence: Mapping[str, Evidence]) -> RuleOutcome:
    method, _, name = rule.metric.partition(".")
    record = evidence.get(method)
    metric = record.metrics.get(name) if record and record.status == "ok" else None
    outcome: Literal["met", "broken", "undecided"] = "undecided"
    if record is None:
        explanation = f"{rule.metric} was not measured, because {method} did not run."
    elif record.status != "ok":
        explanation = f"{rule.metric} cannot be used: {method} {STATUS_PHRASES[record.status]}."
    elif metric is None:
        explanation = f"{rule.metric} could not be measured on this data."
    else:
        outcome, explanation = _compare(rule, metric)
    return RuleOutcome(
        metric=rule.metric,
        min=rule.min,
        max=rule.max,
        outcome=outcome,
        measured=metric and Estimate(value=metric.value, low=metric.low, high=metric.high),
        explanation=explanation,
    )


def _compare(rule: Rule, metric: Metric) -> tuple[Literal["met", "broken", "undecided"], str]:
    low = min(metric.value, math.inf if metric.low is None else metric.low)
    high = max(metric.value, -math.inf if metric.high is None else metric.high)
    least = -math.inf if rule.min is None else rule.min
    most = math.inf if rule.max is None else rule.max
    # Show as many figures as it takes to tell a measurement from the limit beside it.
    gap = min(abs(end - limit) or 1 for end in (low, high) for limit in (least, most))
    digits = min(max(3, math.ceil(math.log10(max(abs(low), abs(high), gap) / gap)) + 1), 8)
    stated = f"{rule.metric} is {wording.estimate(metric, digits)}"
    if high < least:
        return "broken", f"{stated}, below the minimum of {least:g}."
    if low > most:
        return "broken", f"{stated}, above the maximum of {most:g}."
    if least <= low and high <= most:
        return "met", f"{stated}, within the limit."
    straddled = [limit for limit in (least, most) if low <= limit <= high]
    limit = min(straddled, key=lambda limit: abs(limit - metric.value))
    return "undecided", (
        f"{stated}, and that interval includes the limit of {limit:g}."
        f"{_cases_to_settle(metric, limit, low, high)}"
    )


def _cases_to_settle(metric: Metric, limit: float, low: float, high: float) -> str:
    """An interval narrows with the square root of the sample's size."""
    if metric.sample_size is None:
        return ""
    gap = abs(metric.value - limit)
    reach = metric.value - low if limit < metric.value else high - metric.value
    if gap * 100 <= reach:
        return " The value is too near the limit for more cases to settle it."
    more = max(metric.sample_size * ((reach / gap) ** 2 - 1), 1)
    step = 10 ** max(math.floor(math.log10(more)) - 1, 0)
    cases = wording.count(math.ceil(more / step) * step, "more case")
    return f" About {cases} would settle it, if the value holds."
