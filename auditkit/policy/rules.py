"""Judge one rule. A metric is judged on its interval, and both kinds on what was examined."""

import math
from collections.abc import Mapping
from copy import deepcopy
from difflib import get_close_matches

from auditkit import wording
from auditkit.config import Rule
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.judgement import Outcome, RuleOutcome
from auditkit.evidence.records import Evidence, Metric, Retest
from auditkit.policy.waivers import Waivers

STATUS_PHRASES = {
    "unreliable": "failed its self-check",
    "not_applicable": "does not apply",
    "error": "did not finish",
}
# With fewer, the difference between two figures would give those cases' results away.
_LEAST_CASES_QUOTED = 10
_UNCONFIRMED = "Nobody has confirmed this rule: check its limit, and remove `proposed = true`."


def judge_rule(rule: Rule, evidence: Mapping[str, Evidence], waivers: Waivers) -> RuleOutcome:
    subject, (method, name) = rule.metric or rule.finding or "", parts_of(rule)
    record, measured = evidence.get(method), None
    outcome: Outcome = "undecided"
    if record is None:
        explanation = f"{subject} was not examined, because {method} did not run."
    elif record.status != "ok":
        explanation = f"{subject} cannot be judged: {method} {STATUS_PHRASES[record.status]}."
    elif rule.finding:
        outcome, explanation = _look_for(rule.finding, record, waivers)
    elif (metric := record.metrics.get(name)) is None:
        explanation = f"{subject} could not be measured on this data.{_notes(record, name)}"
        # The end of a name, such as a layer or a word, may be unknown before the run.
        if "." in name and (near := get_close_matches(name, record.metrics, n=1)):
            explanation += f" Did you mean '{method}.{near[0]}'?"
    elif record.extent(name) == "none":
        explanation = f"{subject} cannot be judged.{_notes(record, name)}"
    else:
        measured = Estimate(value=metric.value, low=metric.low, high=metric.high)
        outcome, explanation = _compare(rule, metric)
        is_waived = outcome != "met" and waivers.excuse("metric", subject, [], explanation)
        outcome = "waived" if is_waived else outcome
        if outcome != "broken" and record.extent(name) == "partial":
            outcome = "undecided"
            explanation = f"{subject} is {wording.estimate(metric)}, but only in part of the data."
        explanation += _notes(record, name) * (outcome != "broken")
    if rule.proposed:
        outcome, explanation = "undecided", f"{explanation} {_UNCONFIRMED}"
    return RuleOutcome(
        rule=in_words(rule), outcome=outcome, measured=measured, explanation=explanation
    )


def judge_again(rule: Rule, first: RuleOutcome, retest: Retest, waivers: Waivers) -> RuleOutcome:
    """A rule that is met on a spoiled test must also hold without the affected cases."""
    subject = rule.metric or rule.finding
    if rule.metric and first.outcome == "waived":
        return first
    if not retest.evidence:
        outcome: Outcome = "undecided"
        explanation = f"{subject} cannot be judged, because a fault spoils the whole test."
    else:
        # A copy, so that the waivers list no figures of the retest.
        again = judge_rule(rule, retest.evidence, deepcopy(waivers))
        holds = again.outcome == "met" or (rule.finding and again.outcome == "waived")
        outcome = first.outcome if holds else "undecided"
        without = f"without the {wording.count(retest.left_out, 'case')} that spoil the test"
        figure = ""
        if again.measured and min(retest.left_out, retest.kept) >= _LEAST_CASES_QUOTED:
            figure = f", where it is {wording.estimate(again.measured)}"
        explanation = f"{first.explanation} It also holds {without}{figure}."
        if not holds:
            explanation = f"The rule “{first.rule}” is not shown to hold {without}{figure}."
    if outcome == "undecided" and rule.metric:
        outcome = "waived" if waivers.excuse("metric", rule.metric, [], explanation) else outcome
    return first.model_copy(update={"outcome": outcome, "explanation": explanation})


def parts_of(rule: Rule) -> tuple[str, str]:
    """The method that it concerns, and that method's own name for the metric or finding."""
    method, _, name = (rule.metric or rule.finding or "").partition(".")
    return method, name


def demands_skill(rule: Rule, evidence: Mapping[str, Evidence]) -> bool:
    """Whether it says how well the model must perform. An upper limit on the AUC does not."""
    method, name = parts_of(rule)
    metric = evidence[method].metrics.get(name) if rule.metric and method in evidence else None
    if metric is None or not metric.measures_skill:
        return False
    return (rule.max if metric.better == "lower" else rule.min) is not None


def in_words(rule: Rule) -> str:
    if rule.finding:
        return f"no {rule.finding}"
    limits = [("at least", rule.min), ("at most", rule.max)]
    return f"{rule.metric} " + " and ".join(f"{w} {n:g}" for w, n in limits if n is not None)


def _notes(record: Evidence, name: str) -> str:
    """Whom or what the examinations behind a finding or metric leave out."""
    notes = dict.fromkeys(each.note for each in record.examinations(name) if each.note)
    return "".join(f" {note}" for note in notes)


def _look_for(code: str, record: Evidence, waivers: Waivers) -> tuple[Outcome, str]:
    raised = [finding for finding in record.findings if finding.code == code]
    if standing := [f for f in raised if not waivers.excuse("finding", code, f.about, f.message)]:
        first = standing[0]
        return "broken", f"A rule forbids {code}: {first.message}{waivers.shortfall(first)}"
    name = code.partition(".")[2]
    notes = _notes(record, name)
    if code in record.unexamined or not record.examinations(name):
        why = notes or " The audit lacks the data or the setting."
        return "undecided", f"{code} was not looked for.{why}"
    if record.extent(name) != "full":
        return "undecided", f"{code} cannot be ruled out.{notes}"
    if raised:
        return "waived", f"{code} was raised, and is waived.{notes}"
    return "met", f"{code} was looked for, and not found.{notes}"


def _compare(rule: Rule, metric: Metric) -> tuple[Outcome, str]:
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
        return (
            "met",
            f"{stated}: the rule asks for{in_words(rule).removeprefix(str(rule.metric))}.",
        )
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
    return f" About {cases}, from other people, would settle it, if the value holds."
