from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records import SKILL, examined, finding, record, verdict, waiver

from auditkit import wording
from auditkit.config import Rule
from auditkit.evidence.records import Metric, Retest

AUC = {"auc": Metric(value=0.8, low=0.7, high=0.9, sample_size=100)}


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"min": 0.7}, "pass"),
        ({"min": 0.75}, "inconclusive"),
        ({"min": 0.9}, "inconclusive"),
        ({"min": 0.91}, "fail"),
        ({"max": 0.9}, "pass"),
        ({"max": 0.85}, "inconclusive"),
        ({"max": 0.69}, "fail"),
        ({"min": 0.6, "max": 0.95}, "pass"),
        ({"min": 0.75, "max": 0.85}, "inconclusive"),
    ],
)
def test_a_rule_is_judged_on_the_interval(limits, expected):
    assert verdict(record(metrics=AUC), [Rule(metric="m.auc", **limits)]).verdict == expected


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=3), st.floats(-1e6, 1e6))
def test_only_a_whole_interval_passes_or_fails(numbers, limit):
    low, value, high = sorted(numbers)
    metrics = {"x": Metric(value=value, low=low, high=high, sample_size=50)}
    result = verdict(record(metrics=metrics), [Rule(metric="m.x", min=limit)]).verdict
    assert result == ("pass" if low >= limit else "fail" if high < limit else "inconclusive")


def test_a_straddled_limit_says_how_many_more_cases_would_settle_it():
    # Halving the interval takes four times the 100 cases.
    metrics = {"x": Metric(value=8, low=6, high=10, sample_size=100)}
    (doubt,) = verdict(record(metrics=metrics), [Rule(metric="m.x", min=7)]).doubts
    assert "About 300 more cases" in doubt


def test_a_near_miss_is_printed_with_enough_figures_to_show_it():
    (failure,) = verdict(
        record(metrics={"x": Metric(value=0.69998)}), [Rule(metric="m.x", min=0.7)]
    ).failures
    assert "0.69998" in failure


def test_rules_that_hold_and_rules_that_break_are_both_listed():
    rules = [Rule(metric="m.auc", min=0.5), Rule(metric="m.auc", min=0.95)]
    assert [r.outcome for r in verdict(record(metrics=AUC), rules).rules[:2]] == ["met", "broken"]


@pytest.mark.parametrize("rule", [Rule(metric="m.auc", min=0.5), Rule(finding="m.bad")])
@pytest.mark.parametrize("evidence", [{}, record(status="unreliable", metrics=AUC)])
def test_a_rule_without_reliable_evidence_is_never_met(rule, evidence):
    assert verdict(evidence, [rule]).verdict == "inconclusive"


def test_a_missing_metric_blocks_a_pass():
    assert verdict(record(), [Rule(metric="m.auc", min=0.5)]).verdict == "inconclusive"


def test_a_critical_finding_fails_if_reliable_and_is_a_doubt_if_not():
    assert verdict(record(findings=[finding("critical")])).verdict == "fail"
    assert verdict(record(findings=[finding("warning")])).verdict == "pass"
    unreliable = record(status="unreliable", findings=[finding("critical")])
    assert verdict(unreliable).verdict == "inconclusive"
    assert verdict(unreliable, waivers=[waiver(finding="m.bad")]).verdict == "pass"
    assert verdict(record(findings=[finding("warning")]), [Rule(finding="m.bad")]).verdict == "fail"


@pytest.mark.parametrize(
    ("evidence", "required"),
    [
        (record(status="error"), []),
        (record(status="not_applicable"), ["m"]),
        (record(status="unreliable"), ["m"]),
        ({}, ["m"]),
        (record(doubts=["The forbidden column was not tested."]), []),
        (record("performance", "unreliable"), []),
        (record("data", "unreliable"), []),
        (record("data", "not_applicable"), []),
    ],
)
def test_gaps_in_the_evidence_block_a_pass(evidence, required):
    assert verdict(evidence, required=required).verdict == "inconclusive"


def test_families_are_counted_once_and_only_when_reliable():
    two = record("a", family="x") | record("b", family="x") | record("c", family="y")
    assert verdict(two | record("d", "unreliable", "z"), min_methods=3).verdict == "inconclusive"
    assert verdict(two | record("d", family="z"), min_methods=3).verdict == "pass"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], "inconclusive"),
        ([Rule(metric="m.auc", min=0.5)], "inconclusive"),
        ([Rule(finding="m.bad")], "inconclusive"),
        ([Rule(metric="skill.auc", max=0.99)], "inconclusive"),
        ([Rule(metric="skill.auc", min=0.5, proposed=True)], "inconclusive"),
        ([Rule(metric="skill.auc", min=0.99, proposed=True)], "inconclusive"),
        ([Rule(metric="skill.auc", min=0.5)], "pass"),
    ],
)
def test_someone_must_have_said_what_good_enough_is(rules, expected):
    evidence = SKILL | record(metrics=AUC, examined=[examined("bad")])
    assert verdict(evidence, rules, with_skill=False).verdict == expected


@pytest.mark.parametrize(
    ("extents", "finding_rule", "easy_rule", "hard_rule"),
    [
        ([], "undecided", "met", "broken"),
        (["full"], "met", "met", "broken"),
        (["full", "partial"], "undecided", "undecided", "broken"),
        (["none", "full"], "undecided", "undecided", "undecided"),
    ],
)
def test_rules_read_what_was_examined(extents, finding_rule, easy_rule, hard_rule):
    looks = [examined("bad", "auc", extent=extent, note="Isles left out.") for extent in extents]
    rules = [Rule(finding="m.bad"), Rule(metric="m.auc", min=0.5), Rule(metric="m.auc", min=0.95)]
    outcomes = verdict(record(metrics=AUC, examined=looks), rules).rules[:3]
    assert [rule.outcome for rule in outcomes] == [finding_rule, easy_rule, hard_rule]
    assert [rule.explanation.endswith("Isles left out.") for rule in outcomes[:2]] == [
        bool(extents)
    ] * 2


def test_a_waived_finding_does_not_cover_what_was_not_examined():
    evidence = record(findings=[finding("warning")], examined=[examined("bad", extent="partial")])
    judged = verdict(evidence, [Rule(finding="m.bad")], waivers=[waiver(finding="m.bad")])
    assert judged.verdict == "inconclusive"


@pytest.mark.parametrize("least", [0.5, 0.95])
def test_a_waived_metric_does_not_cover_what_was_not_examined(least):
    evidence = record(metrics=AUC, examined=[examined("auc", extent="partial")])
    judged = verdict(evidence, [Rule(metric="m.auc", min=least)], waivers=[waiver(metric="m.auc")])
    assert judged.verdict == "inconclusive"


def test_a_pass_says_how_many_warnings_nobody_has_answered():
    evidence = record(findings=[finding("warning", ["age"]), finding("warning", ["sex"])])
    judged = verdict(evidence, waivers=[waiver(finding="m.bad", about=["age"])])
    assert (judged.verdict, judged.headline) == ("pass", "pass with warnings")
    assert judged.summary.endswith("nobody has answered 1 warning and 1 fault is waived.")
    assert verdict(evidence, waivers=[waiver(finding="m.bad")]).headline == "pass"


@pytest.mark.parametrize(
    ("honest", "left_out", "expected", "figure"),
    [(0.8, 50, "met", True), (0.4, 50, "undecided", True), (0.4, 3, "undecided", False)],
)
def test_a_rule_must_hold_without_the_cases_that_spoil_the_test(honest, left_out, expected, figure):
    again = record("skill", metrics={"auc": Metric(value=honest)})
    spoiled = record(findings=[finding("warning", spoils_test=True)])
    options = {"retest": lambda *_: Retest(left_out=left_out, kept=100, evidence=again)}
    (rule,) = verdict(spoiled, **options).rules
    assert (rule.outcome, f"{honest}00" in rule.explanation.partition("spoil")[2]) == (
        expected,
        figure,
    )
    assert verdict(spoiled, waivers=[waiver(finding="m.bad")], **options).verdict == "pass"


def test_a_waiver_holds_through_its_last_day():
    evidence = record(findings=[finding("critical")])
    waived = verdict(evidence, waivers=[waiver(finding="m.bad")])
    assert (waived.verdict, waived.waivers[0].waived) == ("pass", ["Bad."])
    assert "waived" in waived.summary
    expired = verdict(evidence, waivers=[waiver(date(2027, 2, 28), finding="m.bad")])
    assert (expired.verdict, expired.waivers[0].state) == ("fail", "expired")


def test_a_waiver_for_one_column_hides_no_other():
    waivers = [waiver(finding="m.bad", about=["age"])]
    for about, expected in [(["age"], "pass"), (["age", "sex"], "fail"), ([], "fail")]:
        evidence = record(findings=[finding("critical", about)])
        assert verdict(evidence, waivers=waivers).verdict == expected


def test_a_waiver_that_is_too_narrow_is_told_what_it_lacks():
    evidence = record(findings=[finding("critical", ["age", "sex"])])
    waivers = [waiver(finding="m.bad", about=["age"])]
    failures = verdict(evidence, [Rule(finding="m.bad")], waivers=waivers).failures
    assert [failure.endswith('about = ["age", "sex"].') for failure in failures] == [True, True]


def test_a_misspelt_column_in_a_rule_gets_a_suggestion():
    evidence = record(metrics={"importance.income": Metric(value=0)})
    (doubt,) = verdict(evidence, [Rule(metric="m.importance.incom", max=1)]).doubts
    assert doubt.endswith("Did you mean 'm.importance.income'?")


def test_a_waiver_excuses_a_broken_rule_but_not_a_missing_measurement():
    rules, waivers = [Rule(metric="m.auc", min=0.95)], [waiver(metric="m.auc")]
    assert verdict(record(metrics=AUC), rules, waivers=waivers).rules[0].outcome == "waived"
    assert verdict(record(), rules, waivers=waivers).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.76, "0.760"),
        (0.9996, "0.9996"),
        (1 - 1e-15, "1.00"),
        (-12.345, "−12.3"),
        (12345, "12,345"),
        (0.0, "0"),
    ],
)
def test_numbers_are_written_without_overclaiming(value, text):
    assert wording.number(value) == text
