"""Rules and baselines on groups, with decisions that the tests lay down case by case."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from scipy.stats import fisher_exact

import auditkit
from auditkit.grouping import read_numbers
from subjects import audit_with, german_credit

SPEC = {"columns": ["risk"], "classes": ["0", "1"], "positive": "1"}
NO_GAP = {"finding": "subgroups.gap"}


def risk(table):
    return table["risk"]


def cases(labels, wrong, **groups):
    """The stated probabilities are right where 15% of the decisions are wrong."""
    decided = np.asarray(labels, bool) ^ np.asarray(wrong, bool)
    return pd.DataFrame({"risk": np.where(decided, 0.85, 0.15), "y": np.int64(labels), **groups})


def drawn(rates, seed=0, **groups):
    rng = np.random.default_rng(seed)
    return cases(rng.random(len(rates)) < 0.5, rng.random(len(rates)) < rates, **groups)


def sites(seed=0, **sizes_and_rates):
    sizes, rates = zip(*sizes_and_rates.values(), strict=True)
    return drawn(np.repeat(rates, sizes), seed, site=np.repeat(list(sizes_and_rates), sizes))


def at_most(name, limit):
    return {"metric": f"subgroups.{name}", "max": limit}


def judge(test, *rules, model=risk, spec=SPEC, settings=None, **sections):
    groups = [column for column in test if column not in ("risk", "y")]
    sections |= {"model_spec": spec, "data": {"groups": groups}, "rules": list(rules)}
    return audit_with("subgroups", model, None, test, settings=settings, **sections)


def outcomes(audit):
    return [rule.outcome for rule in audit.judgement.rules]


def record(audit):
    return audit.evidence["subgroups"]


def annex_rows(audit):
    tables = audit.gathered.annex.exhibits["subgroups"]
    return {
        (t.title, row[0]): dict(zip(t.columns, row, strict=True)) for t in tables for row in t.rows
    }


LARGE = {"east": (2000, 0.15), "west": (2000, 0.15)}
GAP_RULES = (NO_GAP, at_most("error_rate_gap", 0.1), at_most("error_rate_gap.site", 0.1))


@pytest.mark.parametrize(
    "small",
    [
        {"skerry": (29, 1)},
        {"skerry": (8, 1)},
        {f"skerry {n}": (12, 0.45) for n in range(12)},
        {f"skerry {n}": (2, 0.6) for n in range(60)},
    ],
    ids=["alone", "rare", "pooled", "rare and pooled"],
)
def test_small_groups_that_fare_badly_break_the_rules(small):
    audit = judge(sites(**LARGE, **small), *GAP_RULES)
    assert outcomes(audit) == ["broken"] * 3
    assert "too small to judge" in record(audit).answer


def test_a_rare_value_that_fares_badly_is_named_in_the_annex_only():
    audit = judge(sites(**LARGE, skerry=(8, 1)), NO_GAP)
    assert "skerry" not in record(audit).model_dump_json() + audit.judgement.model_dump_json()
    row = annex_rows(audit)["Errors by site, for small groups", "skerry"]
    assert (row["Error rate"].value, row["Note"][:11]) == (1, "Gap: errors")


def test_a_small_group_gets_fishers_exact_test():
    """Its errors rise one by one. The warning never comes before the exact test allows it."""
    raised, exact = [], []
    for errors in range(4, 12):
        wrong = np.r_[np.arange(15) < errors, np.arange(1000) % 10 == 0]
        test = cases(np.arange(1015) // 10 % 2, wrong, site=["skerry"] * 15 + ["east"] * 1000)
        raised.append(any("site=skerry" in f.about for f in record(judge(test)).findings))
        exact.append(fisher_exact([[errors, 15 - errors], [100, 900]], "greater").pvalue)
    assert max(np.compress(raised, exact)) < 0.05
    assert min(np.compress(np.logical_not(raised), exact)) > 0.001


def test_a_small_group_of_amounts_that_are_far_off_breaks_the_rules():
    rng, site = np.random.default_rng(0), np.repeat(["east", "west", "skerry"], [500, 500, 15])
    test = pd.DataFrame({"risk": rng.normal(size=1015), "site": site})
    test["y"] = test["risk"] + rng.normal(0, 0.3, 1015) + 2 * (site == "skerry")
    spec = {"columns": ["risk"], "task": "regression"}
    assert outcomes(judge(test, NO_GAP, at_most("bias_gap", 0.5), spec=spec)) == ["broken"] * 2


@pytest.mark.parametrize(("people", "error"), [(9, 6), (9, -6), (3, 6)])
def test_a_few_amounts_that_are_far_off_break_the_rule_on_bias(people, error):
    rng, site = np.random.default_rng(0), np.repeat(["east", "west", "isle"], [500, 500, people])
    test = pd.DataFrame({"risk": rng.normal(size=len(site)), "site": site})
    test["y"] = test["risk"] + rng.normal(0, 0.3, len(site)) + error * (site == "isle")
    spec = {"columns": ["risk"], "task": "regression"}
    assert outcomes(judge(test, NO_GAP, at_most("bias_gap", 0.5), spec=spec)) == ["broken"] * 2


@pytest.mark.parametrize("blank", [None, " ", "?", "Unknown"])
@pytest.mark.parametrize(
    ("others", "unrecorded", "outcome"),
    [
        (LARGE, (1000, 0.15), "undecided"),
        ({"east": (4000, 0.15)}, (100, 0.15), "undecided"),
        (LARGE, (120, 0.15), "met"),
        (LARGE, (1000, 0.5), "broken"),
    ],
    ids=["many", "beside one group", "few", "faring badly"],
)
def test_people_whose_group_is_not_recorded_are_not_cleared(blank, others, unrecorded, outcome):
    test = sites(**others, blank=unrecorded)
    test.loc[test.site == "blank", "site"] = blank
    audit = judge(test, NO_GAP, at_most("error_rate_gap", 0.2))
    assert outcomes(audit) == [outcome] * 2
    assert "“site” is not recorded for" in record(audit).answer


@pytest.mark.parametrize(
    ("trained", "tested", "outcome", "words"),
    [
        (4000, 0, "undecided", "“isle” had training cases but no test cases"),
        (4000, 5, "undecided", "50% of the people in the training data"),
        (40, 0, "met", "“isle” had training cases but no test cases"),
    ],
)
def test_a_group_that_the_test_lacks_is_not_cleared(trained, tested, outcome, words):
    train, test = sites(1, **LARGE, isle=(trained, 0.15)), sites(**LARGE, isle=(tested, 0.15))
    sections = {"model_spec": SPEC, "data": {"groups": ["site"]}, "rules": [NO_GAP]}
    [rule] = audit_with("subgroups", risk, train, test, **sections).judgement.rules
    assert rule.outcome == outcome
    assert words in rule.explanation


def test_a_rule_that_is_met_says_whom_it_leaves_out():
    audit = judge(sites(**LARGE, skerry=(20, 0.15)), *GAP_RULES)
    assert outcomes(audit) == ["met"] * 3
    assert all("“skerry”" in rule.explanation for rule in audit.judgement.rules)
    assert "“skerry”" in record(audit).answer


def test_rules_are_undecided_where_many_people_or_a_whole_column_are_not_judged():
    many = sites(**LARGE, **{f"skerry {n}": (25, 0.15) for n in range(12)})
    assert outcomes(judge(many, *GAP_RULES)) == ["undecided"] * 3
    for column in ("same", [f"case {row}" for row in range(4000)]):
        audit = judge(sites(**LARGE).assign(ward=column), *GAP_RULES)
        assert outcomes(audit) == ["undecided", "undecided", "met"]
        assert "“ward” could not be judged" in record(audit).answer


def from_counts(**counts):
    """Each site's true positives, false negatives, false positives and true negatives."""
    sizes = np.array(list(counts.values()))
    labels, wrong = (
        np.repeat(kind * len(sizes), sizes.ravel()) for kind in ([1, 1, 0, 0], [0, 1, 1, 0])
    )
    return cases(labels, wrong, site=np.repeat(list(counts), sizes.sum(axis=1)))


def test_a_sensitivity_over_a_few_cases_is_tested_and_in_the_annex():
    audit = judge(from_counts(a=(116, 4, 8, 72), b=(2, 4, 9, 85)), NO_GAP)
    assert "“site: b” the false negative rate is higher" in audit.judgement.rules[0].explanation
    assert annex_rows(audit)["Errors by site, in full", "b"]["False negative rate"].value == 4 / 6


def test_a_sensitivity_that_cannot_be_judged_is_not_cleared():
    audit = judge(from_counts(a=(85, 15, 15, 85), b=(6, 2, 1, 25)), NO_GAP)
    assert outcomes(audit) == ["undecided"]
    assert "the false negative rate of “b” rests on too few cases" in record(audit).answer


def test_a_gap_that_leaves_out_blanked_groups_is_not_called_the_widest():
    test = from_counts(
        old=(6, 3, 20, 580), young=(50, 20, 90, 270), p=(70, 30, 50, 750), q=(70, 30, 60, 740)
    )
    audit = judge(test, at_most("false_positive_rate_gap", 0.05))
    assert "widest" not in record(audit).metrics["false_positive_rate_gap"].label.lower()
    assert outcomes(audit) == ["broken"]
    exact = annex_rows(audit)[
        "The widest gaps, with the groups whose figures are blank", "false_positive_rate_gap"
    ]
    assert exact["Widest gap"].value == pytest.approx(90 / 360 - 20 / 600)


def test_an_intersection_that_fares_badly_breaks_the_rule_on_all_columns():
    sex, band = np.tile(["f", "m"], 2000), np.repeat(["young", "old"], 2000)
    test = drawn(np.where((sex == "f") == (band == "old"), 0.5, 0.1), sex=sex, band=band)
    rules = at_most("error_rate_gap", 0.15), at_most("error_rate_gap.sex", 0.15)
    assert outcomes(judge(test, *rules)) == ["broken", "met"]
    [rule] = judge(test, rules[0], settings={"intersections": False}).judgement.rules
    assert "Combinations of two groups were not examined" in rule.explanation


def test_a_sound_model_meets_group_rules_on_german_credit(data_folder):
    model, train, test = german_credit(data_folder)
    sections = {"data": {"groups": ["sex", "age"]}, "model_spec": {"positive": "bad"}}
    rules = [NO_GAP, at_most("error_rate_gap", 0.4)]
    audit = audit_with("subgroups", model, train, test, "credit", rules=rules, **sections)
    assert outcomes(audit) == ["met", "met"]


@pytest.mark.parametrize("bands", [{}, {"age": [25, 62]}])
@pytest.mark.parametrize(("cell", "age"), [("unknown", np.nan), ("90+", 90), ("<18", 17)])
def test_a_word_among_numbers_leaves_the_bands_as_they_are(cell, age, bands):
    ages = np.random.default_rng(0).integers(19, 80, 900).astype(float)
    ages[:12] = age
    test = drawn(np.where(ages >= 62, 0.4, 0.1), age=ages)
    worded = test.assign(age=[cell] * 12 + [f"{each:.0f}" for each in ages[12:]])
    plain, other = (record(judge(each, settings={"bands": bands})) for each in (test, worded))
    rows = [[row[1:] for row in each.exhibits[1].rows] for each in (plain, other)]
    assert rows[0] == rows[1]
    assert plain.findings == other.findings != []


def test_numbers_are_read_as_people_write_them():
    numbers, sides = read_numbers(pd.Series(["1,200", "65 or over", "≤17", "18-24", None, "−3.5"]))
    assert numbers == pytest.approx([1200, 65, 17, np.nan, np.nan, -3.5], nan_ok=True)
    assert list(sides) == [0, np.inf, -np.inf, 0, 0, 0]
    assert list(read_numbers(pd.Series(["1.200,5", "2,25"]))[0]) == [1200.5, 2.25]


def test_a_bound_that_spans_bands_is_a_group_of_its_own():
    test = drawn(np.full(400, 0.15), age=["30+"] * 40 + [str(20 + n % 60) for n in range(360)])
    shown = record(judge(test, settings={"bands": {"age": [50]}})).exhibits[1]
    assert [row[:2] for row in shown.rows] == [["under 50", 180], ["50 or more", 180], ["30+", 40]]


def test_codes_are_not_cut_into_bands():
    site = np.arange(2000) % 20
    test = drawn(np.where(site == 7, 0.5, 0.15), site=site)
    for table, bands in [(test, {"site": []}), (test.astype({"site": str}), {})]:
        assert "site=7" in record(judge(table, settings={"bands": bands})).findings[0].about


@pytest.mark.parametrize("bad", [[107], [100], [107, 108]])
def test_a_bad_code_does_not_hide_in_its_band(bad):
    site = 100 + np.arange(6000) % 60
    audit = judge(drawn(np.where(np.isin(site, bad), 0.55, 0.15), site=site), *GAP_RULES)
    assert outcomes(audit) == ["broken"] * 3
    assert {f"site={code}" for code in bad} <= set(record(audit).findings[0].about)
    assert ("Errors by site, for single values", str(bad[0])) in annex_rows(audit)


def test_a_trend_in_age_is_left_to_the_bands():
    for seed in range(5):
        age = np.random.default_rng(seed + 10).integers(18, 80, 6000)
        test = drawn(age / 200, seed, age=age)
        whole, fractional = (record(judge(each)) for each in (test, test.assign(age=age + 0.001)))
        assert [f.about for f in whole.findings] == [f.about for f in fractional.findings] != []
        assert [e.title for e in whole.exhibits] == [e.title for e in fractional.exhibits]


def refusing(**sizes_and_approved):
    refused = np.concatenate(
        [np.arange(n) >= approved for n, approved in sizes_and_approved.values()]
    )
    wrong, sizes = np.arange(len(refused)) % 7 == 0, [n for n, _ in sizes_and_approved.values()]
    return cases(refused ^ wrong, wrong, site=np.repeat(list(sizes_and_approved), sizes))


FOUR_FIFTHS = (
    {"metric": "subgroups.adverse_impact_ratio", "min": 0.8},
    {"finding": "subgroups.adverse_impact"},
)


@pytest.mark.parametrize(
    ("groups", "outcome"),
    [
        ({"a": (1000, 40), "b": (1000, 220)}, "broken"),
        ({"a": (1000, 820), "b": (1000, 900)}, "met"),
        ({"a": (200, 190), "b": (2000, 1400), "c": (2000, 1400)}, "broken"),
        ({"a": (1000, 800), "b": (1000, 800), "skerry": (20, 2)}, "broken"),
    ],
)
def test_adverse_impact_is_fairlearns_ratio_of_approvals(groups, outcome):
    test = refusing(**groups)
    audit = judge(test, *FOUR_FIFTHS, vocabulary={"refusal": "1"})
    theirs = fair.demographic_parity_ratio(test.y, test.risk < 0.5, sensitive_features=test.site)
    metrics = record(audit).metrics
    for name in ("adverse_impact_ratio", "adverse_impact_ratio.site"):
        assert metrics[name].value == pytest.approx(theirs)
    assert outcomes(audit) == [outcome] * 2
    assert "deciding “1”" in metrics["selection_rate_ratio"].label


def test_adverse_impact_at_an_intersection_alone_is_not_cleared():
    test = refusing(a=(500, 450), b=(500, 200), c=(500, 200), d=(500, 450))
    test = test.assign(sex=test.site.isin(["a", "b"]), site=test.site.isin(["a", "c"]))
    audit = judge(test, *FOUR_FIFTHS, vocabulary={"refusal": "1"})
    assert outcomes(audit) == ["undecided", "broken"]


def test_the_adverse_decision_is_never_guessed():
    audit = judge(refusing(a=(500, 400), b=(500, 400)), *FOUR_FIFTHS)
    assert outcomes(audit) == ["undecided"] * 2
    assert [each.cases for each in record(audit).examinations("adverse_impact")] == [0]
    assert all("[vocabulary] refusal" in rule.explanation for rule in audit.judgement.rules)


def test_selection_is_not_cleared_where_it_was_not_looked_at():
    test = refusing(a=(500, 100), b=(500, 400))
    rules = {"finding": "subgroups.selection_differs"}, FOUR_FIFTHS[0]
    amounts = judge(test, *rules, spec={"columns": ["risk"], "task": "regression"})
    assert outcomes(amounts) == ["undecided"] * 2

    def three_ways(table):
        return np.eye(3)[np.where(table["risk"] > 0.5, 1, 2 * (table["risk"] < 0.1))] * 0.7 + 0.1

    test.loc[:49, ["risk", "y"]] = 0.05, 2
    spec = {"columns": ["risk"], "classes": ["0", "1", "2"]}
    classes = judge(test, *rules, model=three_ways, spec=spec, vocabulary={"refusal": "1"})
    assert outcomes(classes) == ["undecided", "broken"]
    assert record(classes).metrics["adverse_impact_ratio"].value == pytest.approx(100 / 400)


def test_a_minority_that_is_seldom_selected_is_seen():
    test = refusing(a=(2000, 1000), b=(2000, 1000), c=(100, 98))
    assert outcomes(judge(test, {"finding": "subgroups.selection_differs"})) == ["broken"]


def test_rates_of_an_assumed_positive_class_meet_no_rule():
    test = sites(**LARGE).assign(y=lambda table: np.where(table.y, "repaid", "default"))
    rules = at_most("false_negative_rate_gap.site", 0.2), at_most("error_rate_gap", 0.2)
    audit = judge(test, *rules, spec={"columns": ["risk"], "classes": ["default", "repaid"]})
    assert outcomes(audit) == ["undecided", "met"]


@pytest.mark.parametrize("person", [{}, {"person": "who"}])
def test_the_order_of_rows_and_the_names_of_groups_play_no_part(person):
    rng = np.random.default_rng(0)
    test = sites(a=(300, 0.1), b=(300, 0.3), c=(120, 0.2), d=(24, 0.2), e=(4, 0.5))
    test["hobby"], test["who"] = (
        rng.normal(size=748) + 1.2 * (test.site == "a"),
        np.arange(748) // 2,
    )
    other = test.sample(frac=1, random_state=0)
    other["site"] = other.site.map(dict(zip("abcde", "zyxwv", strict=True)))
    spec, data = SPEC | {"columns": ["risk", "hobby"]}, {"groups": ["site"]} | person
    first, second = (
        record(audit_with("subgroups", risk, None, each, model_spec=spec, data=data))
        for each in (test, other)
    )
    assert first.checks == second.checks
    assert [f.code for f in first.findings] == [f.code for f in second.findings]
    for name in (name for name in first.metrics if not name.startswith("group.")):
        assert first.metrics[name].model_dump() == pytest.approx(second.metrics[name].model_dump())


@pytest.fixture
def changes(tmp_path):
    """The effects of the changes from one test set to another."""
    numbers = count()

    def between(*tables):
        groups = [column for column in tables[0] if column not in ("risk", "y")]
        file = {
            "system": {"name": "Test"},
            "model": SPEC,
            "data": {"target": "y", "groups": groups},
            "run": {"only": ["subgroups"]},
        }
        dossiers = [
            auditkit.check(file, tmp_path / str(next(numbers)), model=risk, test=table)
            for table in tables
        ]
        return {c.effect for c in auditkit.diff(*dossiers).changes if c.kind != "subject"}

    return between


def test_a_gap_that_grows_beside_a_wider_one_is_a_regression(changes):
    sex, site = np.tile(["f", "m"], 3000), np.repeat(["a", "b"], [300, 5700])
    before, after = (
        drawn(
            np.where(site == "a", 0.6, np.where(sex == "f", women, 0.1)), seed, sex=sex, site=site
        )
        for seed, women in enumerate([0.16, 0.28])
    )
    assert "worse" in changes(before, after)


@pytest.mark.parametrize("further", [(1000, 0.27), (25, 0.9)])
def test_a_further_group_that_goes_bad_is_a_regression(changes, further):
    known = {"a": (1000, 0.95), "b": (1000, 0.1)}
    before, after = sites(0, **known, c=(further[0], 0.1)), sites(1, **known, c=further)
    assert "worse" in changes(before, after)


def test_a_tiny_group_that_goes_bad_is_a_regression_unless_it_was_already_suspect(changes):
    sound, suspect, bad = (
        from_counts(a=(700, 300, 300, 700), b=(700, 300, 300, 700), isle=(4 - n, n, n, 4 - n))
        for n in (1, 3, 4)
    )
    assert "worse" in changes(sound, bad)
    assert changes(suspect, bad) == {"changed"}


def test_a_code_that_goes_bad_within_its_band_is_a_regression(changes):
    site = np.arange(4000) % 40
    rates = [np.where(site == 7, rate, 0.15) for rate in (0.15, 0.5)]
    assert "worse" in changes(*(drawn(each, seed, site=site) for seed, each in enumerate(rates)))


def test_a_warning_that_chance_raises_is_no_regression(changes):
    before, after = (
        from_counts(a=(850, 150, 150, 850), b=(1000 - n, n, n, 1000 - n)) for n in (175, 195)
    )
    assert [outcomes(judge(each, NO_GAP)) for each in (before, after)] == [["met"], ["broken"]]
    assert changes(before, after) == {"changed"}


def test_a_rule_that_only_copies_of_training_cases_meet_is_undecided():
    fresh = sites(a=(300, 0.4), b=(300, 0.1))
    copies = sites(1, a=(3000, 0), b=(3000, 0.03))
    test = pd.concat([fresh, copies], ignore_index=True)
    test["risk"] += np.random.default_rng(0).uniform(-0.01, 0.01, len(test))
    file = {
        "system": {"name": "Test"},
        "model": SPEC,
        "data": {"target": "y", "groups": ["site"]},
        "rules": [at_most("error_rate_gap", 0.1)],
    }
    for only, outcome in [(["subgroups"], "met"), (["subgroups", "data"], "undecided")]:
        config = file | {"run": {"only": only}}
        audit = auditkit.evaluate(config, model=risk, train=test[600:], test=test)
        assert outcomes(audit) == [outcome]
