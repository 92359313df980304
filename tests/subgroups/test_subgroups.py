import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from scipy import special
from scipy.stats import hypergeom
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, roc_auc_score

from auditkit import stats
from auditkit.errors import InputError
from auditkit.grouping import Group, Grouping
from auditkit_subgroups.contrasts import fisher_chances
from auditkit_subgroups.gaps import compare, supported
from auditkit_subgroups.groups import intersections
from auditkit_subgroups.measures import Measure, widest_gap
from subjects import audit_with, fit_pipeline, german_credit

SEEDS = range(20)


@pytest.fixture(scope="module")
def adult(data_folder):
    table = pd.read_csv(data_folder / "adult/train.csv", skipinitialspace=True)
    train, test = table[:4000], table[4000:]
    inputs = train.drop(columns=["income", "sex", "race"])
    return fit_pipeline(inputs, train["income"]), train, test


def audit_of(model, train, test, target, groups, settings=None, **data):
    return audit_with(
        "subgroups", model, train, test, target, settings, data={"groups": groups} | data
    )


def about(audit, code):
    findings = audit.evidence["subgroups"].findings
    return {name for finding in findings if finding.code == code for name in finding.about}


def annexed(audit):
    return audit.gathered.annex.exhibits["subgroups"]


def simulated(cases, seed=0, classes=2):
    rng = np.random.default_rng(seed)
    test = pd.DataFrame({"x": rng.normal(size=cases)})
    test["y"] = np.digitize(test["x"] + rng.normal(size=cases), np.arange(classes - 1))
    return LogisticRegression().fit(test[["x"]], test["y"]), test, rng


def test_figures_agree_with_fairlearn(adult):
    model, train, test = adult
    audit = audit_of(model, train, test, "income", ["sex", "race"])
    record = audit.evidence["subgroups"]
    truth, decided = test["income"] == ">50K", model.predict(test) == ">50K"
    theirs = {
        "Error rate": lambda *pair: 1 - accuracy_score(*pair),
        "Selection rate": fair.selection_rate,
        "False negative rate": fair.false_negative_rate,
        "False positive rate": fair.false_positive_rate,
    }
    tables = {exhibit.title: exhibit for exhibit in record.exhibits + annexed(audit)}
    compared = 0
    for columns in (["sex"], ["race"], ["sex", "race"]):
        frame = fair.MetricFrame(
            metrics=theirs, y_true=truth, y_pred=decided, sensitive_features=test[columns]
        )
        both = [tables[f"{topic} by {' and '.join(columns)}"] for topic in ("Errors", "Decisions")]
        for row in (dict(zip(t.columns, row, strict=True)) for t in both for row in t.rows):
            key = tuple(row["Group"].split(", ")) if columns[1:] else row["Group"]
            for label in filter(row.get, theirs):
                assert row[label].value == pytest.approx(frame.by_group.loc[key, label])
                compared += 1
        for label in theirs if len(columns) == 1 else []:
            name = f"{label.lower().replace(' ', '_')}_gap.{columns[0]}"
            assert record.metrics[name].value == pytest.approx(frame.difference()[label])
    assert compared > 60
    ratio = fair.demographic_parity_ratio(truth, decided, sensitive_features=test["sex"])
    assert record.metrics["selection_rate_ratio.sex"].value == pytest.approx(ratio)


def test_a_group_of_200_with_twice_the_errors_is_caught(adult):
    model, _, test = adult
    caught = alarms = 0
    for seed in SEEDS:
        rng, sample = np.random.default_rng(seed), test.sample(2000, random_state=seed)
        wrong = model.predict(sample) != sample["income"].to_numpy()
        for planted in (True, False):
            site = np.full(2000, "north")
            for rows, count in [(wrong, 2 * wrong.mean()), (~wrong, 1 - 2 * wrong.mean())]:
                site[rng.choice(np.flatnonzero(rows), round(200 * count), replace=False)] = "south"
            site = site if planted else rng.permutation(site)
            audit = audit_of(model, None, sample.assign(site=site), "income", ["site"])
            flagged = "site=south" in about(audit, "subgroups.gap")
            caught, alarms = caught + (planted and flagged), alarms + (not planted and flagged)
    assert caught >= 18
    assert alarms <= 1


def test_a_proxy_at_auc_090_is_named(data_folder):
    _, train, test = german_credit(data_folder)
    caught = alarms = 0
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        shift = 2**0.5 * special.ndtri(0.9)
        splits = [
            part[["amount", "sex", "credit"]].assign(
                hobby=rng.normal(size=len(part)) + shift * (part["sex"] == "female"),
                twin=rng.normal(size=len(part)),
            )
            for part in (train, test)
        ]
        model = LogisticRegression().fit(splits[0][["hobby", "twin"]], train["credit"])
        named = about(audit_of(model, *splits, "credit", ["sex"]), "subgroups.proxy")
        caught, alarms = caught + ("hobby" in named), alarms + ("twin" in named)
    assert (caught, alarms) == (20, 0)


def test_a_column_is_scored_out_of_fold_so_ids_say_nothing():
    rng = np.random.default_rng(0)
    labels, folds = rng.integers(3, size=600), stats.person_folds(600, None, rng)
    column = pd.Series(labels + rng.normal(size=600))
    scores, cells = stats.column_scores(column, labels, folds)
    expected = [roc_auc_score(labels == at, scores[cells, at]) for at in range(3)]
    assert stats.column_aucs(column, labels, folds) == pytest.approx(expected)
    assert stats.column_aucs(column.astype(str), labels, folds) == pytest.approx(0.5)


@pytest.mark.parametrize("repeats", [1, 5])
def test_many_comparisons_raise_few_false_alarms(repeats):
    rng, who, alarms = np.random.default_rng(0), np.repeat(np.arange(400), repeats), 0
    groups, everyone = [Group((name,), name, name) for name in "pqrs"], np.ones(len(who), bool)
    for _ in range(300):
        tested = [
            Measure("error_rate", "", (rng.random(400) < 0.2)[who], everyone, who),
            Measure("calibration", "", rng.uniform(-1, 1, 400)[who], everyone, who),
        ]
        codes = rng.integers(4, size=(3, 400))
        whole = [Grouping(("a",), groups, each[who], np.bincount(each)) for each in codes]
        every = [c for g in whole + intersections(whole, who) for c in compare(g, tested, 20)]
        alarms += bool(supported(every))
    assert alarms <= 21  # 15 are expected at a rate of 5%, give or take 4


@pytest.mark.parametrize("rates", [(0.2, 0.2, 0.2, 0.2), (0.1, 0.3), (0.02, 0.1, 0.3)])
def test_the_widest_gap_is_covered(rates):
    rng, members = np.random.default_rng(0), np.split(np.arange(80 * len(rates)), len(rates))
    covered = []
    for _ in range(400):
        hits = rng.random(80 * len(rates)) < np.repeat(rates, 80)
        measure = Measure("rate", "Rate", hits, np.ones(len(hits), bool), None)
        gap, ratio = widest_gap(measure, members), widest_gap(measure, members, ratio=True)
        truths = (np.ptp(rates), min(rates) / max(rates))
        covered.append([e.low <= t <= e.high for e, t in zip((gap, ratio), truths, strict=True)])
    assert (np.mean(covered, axis=0) >= 0.93).all()  # 95%, less the simulation's error


def test_a_fault_that_only_an_intersection_shows_is_found():
    model, test, rng = simulated(6000)
    test = test.assign(a=rng.integers(5, size=6000), b=rng.integers(8, size=6000))
    test["y"] ^= (test["a"] == 1) & (test["b"] == 2) & (rng.random(6000) < 0.5)
    assert "a=1 & b=2" in about(audit_of(model, None, test, "y", ["a", "b"]), "subgroups.gap")


@pytest.mark.parametrize("visits", [1, 40])
def test_a_rare_value_is_neither_named_nor_left_to_subtraction(visits):
    model, test, rng = simulated(500)
    test["faith"] = ["Zoroastrian"] * visits + list(rng.choice(["p", "q"], 500 - visits))
    test["who"] = np.maximum(np.arange(500), visits - 1)
    test["ward"] = np.where(np.arange(500) % 40 == 1, "small", "large")
    audit = audit_of(model, None, test, "y", ["faith", "ward"], person="who")
    record = audit.evidence["subgroups"]
    assert "Zoroastrian" not in record.model_dump_json()
    assert sum(row[1] for row in record.exhibits[1].rows) == 500
    assert [e.title for e in record.exhibits if e.kind == "annexed"][-2:] == [
        "Errors by faith and ward",
        "Decisions by faith and ward",
    ]


def test_numbers_are_banded_and_many_classes_are_compared():
    model, test, rng = simulated(600, classes=3)
    test["age"] = np.where(rng.random(600) < 0.1, np.nan, rng.uniform(18, 90, 600))
    audit = audit_of(model, None, test, "y", ["age"], {"bands": {"age": [25, 62]}})
    rows = {row[0]: row[1] for row in audit.evidence["subgroups"].exhibits[1].rows}
    assert list(rows) == ["under 25", "25 to under 62", "62 or more", "(missing)"]
    assert rows["under 25"] == (test["age"] < 25).sum()
    quartiles = audit_of(model, None, test, "y", ["age"]).evidence["subgroups"].exhibits[1]
    assert all("." not in row[0] and row[1] > 40 for row in quartiles.rows)


@pytest.mark.parametrize("groups", [[], ["serial"]])
def test_nothing_to_compare_is_not_applicable(groups):
    model, test, _ = simulated(100)
    test["serial"] = [f"case {row}" for row in range(100)]
    assert audit_of(model, None, test, "y", groups).evidence["subgroups"].status == "not_applicable"


@pytest.mark.parametrize("bands", [{"height": [1]}, {"x": [2, 1]}, {"site": [1]}])
def test_bands_that_do_not_fit_are_refused(bands):
    model, test, _ = simulated(100)
    with pytest.raises(InputError, match=r"methods\.subgroups\.bands"):
        audit_of(model, None, test.assign(site="east"), "y", ["x", "site"], {"bands": bands})


def bars_by(model, test, column):
    record = audit_of(model, None, test, "y", [column]).evidence["subgroups"]
    return [bar.label.removeprefix(f"{column}: ") for bar in record.exhibits[0].bars]


def test_a_number_that_most_cases_share_still_parts_two_bands():
    model, test, rng = simulated(600)
    earlier, is_few = rng.integers(2005, 2024, 600), rng.random(600) < 0.2
    test["year"], test["since"] = np.where(is_few, earlier, 2024), np.where(is_few, earlier, 2004)
    assert len(bars_by(model, test, "year")) == len(bars_by(model, test, "since")) == 2


def test_a_band_s_edge_is_not_one_person_s_value():
    model, test, _ = simulated(600)
    test["debt"] = [48_000.0, *[np.nan] * 99, *[0.0] * 500]
    train = test.assign(debt=np.arange(600.0))
    record = audit_of(model, train, test, "y", ["debt"]).evidence["subgroups"]
    assert [bar.label for bar in record.exhibits[0].bars] == ["debt: 0 or more", "debt: (missing)"]


def with_counts(counts, **data):
    """`counts` gives each site's true positives, false negatives, false positives and the rest."""
    model, _, _ = simulated(100)
    kinds = [(3.0, 1), (-3.0, 1), (3.0, 0), (-3.0, 0)]
    rows = [
        (site, *kind)
        for site, sizes in counts.items()
        for kind, size in zip(kinds, sizes, strict=True)
        for _ in range(size)
    ]
    test = pd.DataFrame(sorted(rows), columns=["site", "x", "y"])
    return audit_of(model, None, test.assign(who=test.index // 2), "y", ["site"], **data)


@pytest.mark.parametrize("others", [{}, {"c": (50, 10, 10, 230), "d": (60, 20, 20, 300)}])
def test_the_decisions_on_a_groups_few_positives_cannot_be_worked_out(others):
    """Two sites trade true classes, with the same errors and selections: nothing may show it."""
    one, other = (
        with_counts({"a": a, "b": b} | others)
        for a, b in [((1, 3, 30, 66), (40, 20, 10, 130)), ((2, 4, 29, 65), (39, 19, 11, 131))]
    )
    first, second = one.evidence["subgroups"], other.evidence["subgroups"]
    assert first.findings == second.findings
    assert first.metrics == second.metrics
    assert first.exhibits == second.exhibits
    assert "site=a" in about(one, "subgroups.gap")
    rows = {row[0]: row for row in first.exhibits[1].rows}
    assert (rows["a"][2].value, rows["a"][3:5], rows["b"][3:5]) == (0.33, [None] * 2, [None] * 2)
    assert annexed(one)[0].rows[0][4].value == 30 / 96
    if others:
        assert rows["c"][3].value == pytest.approx(1 / 6)
        assert first.metrics["false_positive_rate_gap"].high > 30 / 96 - 10 / 240
    else:
        assert "false_positive_rate_gap" not in first.metrics


def test_a_gap_in_a_withheld_rate_is_reported_without_its_figures():
    audit = with_counts({"a": (3, 1, 30, 166), "b": (100, 100, 10, 590), "c": (9, 9, 1, 30)})
    [gap] = [f for f in audit.evidence["subgroups"].findings if "site=a" in f.about]
    assert "than for everyone else, by a margin that the annex gives" in gap.message
    assert "%" not in gap.message


def test_few_positives_are_counted_as_people():
    counts = {"a": (8, 4, 10, 78), "b": (40, 20, 10, 130)}
    for data, is_blank in [({}, False), ({"person": "who"}, True)]:
        rows = with_counts(counts, **data).evidence["subgroups"].exhibits[1].rows
        assert (rows[0][4] is None) == is_blank


def test_fishers_chances_are_scipys():
    rng = np.random.default_rng(0)
    for size, other_size in np.exp(rng.uniform(0, 13, (60, 2))).astype(int):
        hits, other_hits = rng.binomial([size, other_size], rng.random() * np.array([1, 0.97]))
        law = hypergeom(size + other_size, hits + other_hits, size)
        expected = law.sf(hits), law.pmf(hits)
        assert fisher_chances(hits, size, other_hits, other_size) == pytest.approx(
            expected, rel=1e-6
        )
