import numpy as np
import pandas as pd
import pytest
from data_audits import audit_of, found, named, split
from scipy import special
from scipy import stats as reference
from sklearn.datasets import load_breast_cancer

from auditkit.errors import InputError
from auditkit.similarity.row_matches import match_rows
from auditkit_data.shifts import Splits

SEEDS = range(20)


@pytest.fixture(scope="module")
def credit(data_folder):
    table = pd.read_csv(data_folder / "german_credit.csv")
    return table.drop(columns="applicant").rename(columns={"credit": "y"})


@pytest.fixture(scope="module")
def coarse_census(data_folder):
    """Without its sampling weight, many different people have equal rows."""
    table = pd.read_csv(data_folder / "adult/train.csv", skipinitialspace=True, nrows=10_000)
    return table.drop(columns="fnlwgt").rename(columns={"income": "y"})


def test_clean_twins_are_quiet(credit):
    audits = [audit_of(*split(credit, seed)) for seed in SEEDS]
    assert sum(bool(audit.evidence["data"].findings) for audit in audits) <= 1


COPIES = {
    "exact": lambda rows, rng: rows,
    "one column edited": lambda rows, rng: rows.assign(amount=rows["amount"] + 500),
    "jittered": lambda rows, rng: rows.assign(
        **{name: rows[name] + rng.normal(0, 0.05, len(rows)) for name in ("amount", "age")}
    ),
}


@pytest.mark.parametrize("kind", COPIES)
def test_five_percent_of_test_cases_in_training_are_found(credit, kind):
    for seed in SEEDS if kind == "exact" else range(3):
        train, test = split(credit, seed)
        copies = COPIES[kind](test[:15], np.random.default_rng(seed))
        (finding,) = found(audit_of(pd.concat([train, copies]), test), "data.overlap")
        assert {f"test:{row}" for row in range(15)} <= set(finding.cases)
        assert len(finding.cases) <= 17


def test_equal_rows_in_coarse_data_are_overlap_only_beyond_chance(coarse_census):
    train, test = split(coarse_census)
    inputs = list(train.columns.drop("y"))
    assert len(test.merge(train[inputs].drop_duplicates())) > 0.05 * len(test)
    assert not audit_of(train, test).evidence["data"].findings
    (finding,) = found(audit_of(pd.concat([train, test[:150]]), test), "data.overlap")
    assert "among the training cases themselves" in finding.message


@pytest.mark.parametrize("seed", range(6))
def test_matches_equal_those_from_comparing_every_pair(seed):
    rng, size, trained = np.random.default_rng(seed), 400, 280
    cells = np.hstack([rng.normal(size=(size, 2)), rng.integers(-1, 2 + seed, (size, 5))])
    cells = cells[rng.integers(size, size=size)]
    cells[rng.random(cells.shape) < 0.05] *= -1  # which also makes −0
    cells[::3, :2] += rng.uniform(-0.07, 0.07, (134, 2))
    frame = pd.DataFrame(cells).add_prefix("x")
    frame["x2"] = frame["x2"].mask(frame["x2"] == 1)
    frame["x3"] = pd.Categorical(frame["x3"].mask(frame["x3"] == 1) + 0.0)
    matches = match_rows(frame, trained)

    differ = cells[:, None] != cells
    gaps = np.abs(cells[:, None, :2] - cells[:, :2]) / cells[:, :2].std(axis=0)
    alike = (differ.sum(axis=2) <= 1) | ((gaps < 0.05).all(axis=2) & ~differ[..., 2:].any(axis=2))
    np.fill_diagonal(alike, False)
    equal = ~differ.any(axis=2)
    np.testing.assert_array_equal(matches.identity[:, None] == matches.identity, equal)
    matched = (matches.near[:trained] >= 0) | (equal[:trained, :trained].sum(axis=1) > 1)
    np.testing.assert_array_equal(matched, alike[:trained, :trained].any(axis=1))
    new = trained + np.flatnonzero(~equal[trained:, :trained].any(axis=1))
    near = matches.near[new]
    np.testing.assert_array_equal(near >= 0, alike[new, :trained].any(axis=1))
    assert alike[new, near][near >= 0].all()
    assert 0 < (near >= 0).mean() < 1
    np.testing.assert_array_equal(matches.distinctive, ~(differ.sum(axis=2) == 1).any(axis=1))


def test_oversampling_before_the_split_is_overlap(credit):
    balanced = pd.concat([credit, credit[credit["y"] == "bad"]])
    train, test = split(balanced)
    shared = test.index.isin(train.index).mean()
    record = audit_of(train, test).evidence["data"]
    assert record.metrics["overlap"].value == pytest.approx(shared, abs=0.01)


def test_one_person_in_both_splits(credit):
    train, test = split(credit.assign(who=np.arange(1000) % 800))
    audit = audit_of(train, test, person="who")
    shared = test["who"].isin(train["who"]).mean()
    assert audit.evidence["data"].metrics["person_overlap"].value == pytest.approx(shared)
    assert named(audit, "data.overlap") == {"person"}


def test_conflicting_labels_are_named_and_kept_in_the_annex(credit):
    train, test = split(credit)
    relabelled = train[:4].assign(y=train["y"][:4].map({"good": "bad", "bad": "good"}))
    audit = audit_of(pd.concat([train, relabelled]), test)
    (finding,) = found(audit, "data.label_conflict")
    assert set(finding.cases) == {f"train:{row + at}" for row in range(4) for at in (0, 700)}
    assert "data/conflicts.csv" in audit.gathered.annex_files


def leaked(table, seed, area=0.99):
    noise = np.random.default_rng(seed).normal(size=len(table))
    return table.assign(arrears=noise + 2**0.5 * special.ndtri(area) * (table["y"] == "bad"))


def test_a_leak_at_auc_099_and_half_a_deviation_of_drift_are_named(credit):
    leaks = drifts = 0
    for seed in SEEDS:
        train, test = split(leaked(credit, seed), seed)
        column = ["age", "amount", "duration_months", "installment_rate"][seed % 4]
        audit = audit_of(train, test.assign(**{column: test[column] + credit[column].std() / 2}))
        leaks += named(audit, "data.target_leak") == {"arrears"}
        drifts += column in named(audit, "data.drift")
    assert min(leaks, drifts) >= 19


@pytest.mark.parametrize("form", ["category", "missing", "training only"])
def test_other_forms_of_leak(credit, form):
    bad = credit["y"] == "bad"
    column = (
        np.where(bad, "written off", "open") if form == "category" else np.where(bad, 1, np.nan)
    )
    train, test = split(credit.assign(arrears=column))
    audit = audit_of(train, test.assign(arrears=np.nan) if form == "training only" else test)
    assert named(audit, "data.target_leak") == {"arrears"}
    assert audit.verdict == "fail"


def test_an_input_known_beforehand_is_no_leak(credit):
    splits = split(leaked(credit, 0))
    assert not found(audit_of(*splits, {"known_beforehand": ["arrears"]}), "data.target_leak")
    with pytest.raises(InputError, match="did you mean 'arrears'"):
        audit_of(*splits, {"known_beforehand": ["arears"]})


def test_an_easy_task_is_no_leak():
    """Several honest measurements reach an AUC of 0.97 here."""
    table = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "y"})
    for seed in range(5):
        train, test = split(table, seed)
        assert not found(audit_of(train, test), "data.target_leak")


def shift(column, trained, sizes):
    return Splits(trained, sizes).compare(column, 2, 0).overall


def test_distances_and_tests_equal_scipys():
    rng = np.random.default_rng(0)
    before, after = rng.normal(size=3000), rng.normal(0.1, size=2000)
    measured = shift(pd.Series([*before, *after]), 3000, (3000, 2000))
    expected = reference.ks_2samp(before, after, method="asymp")
    assert measured.distance == pytest.approx(expected.statistic)
    assert measured.p_value == pytest.approx(expected.pvalue, rel=0.1)
    for sign in (1, -1):
        tied = sign * np.round([*before, *after])
        expected = reference.ks_2samp(tied[:3000], tied[3000:])
        measured = shift(pd.Series(tied), 3000, (3000, 2000))
        assert measured.distance == pytest.approx(expected.statistic)
        assert ("higher" in measured.how) == (sign > 0)
    kinds = pd.Series([*before, *after]).clip(-1, 1).round().astype(str)
    counts = pd.crosstab(np.arange(5000) < 3000, kinds)
    expected = reference.chi2_contingency(counts)
    assert shift(kinds, 3000, (3000, 2000)).p_value == pytest.approx(expected.pvalue)


def test_drift_in_missing_values_and_in_the_classes(credit):
    train, test = split(credit)
    test = pd.concat([test[test["y"] == "bad"], test[test["y"] == "good"][:60]])
    audit = audit_of(train, test.assign(age=test["age"].mask(np.arange(len(test)) % 2 == 0)))
    assert {"age", "(class)"} <= named(audit, "data.drift")
    assert "is missing more often" in found(audit, "data.drift")[0].message


def test_no_value_reaches_the_evidence(credit):
    train, test = split(credit.assign(amount=credit["amount"] + 0.4321))
    record = audit_of(pd.concat([train, test[:15]]), test).evidence["data"].model_dump_json()
    assert not any(str(value) in record for value in [*test["purpose"], *test["amount"]])


@pytest.mark.parametrize(("trained", "tested"), [(0, 300), (0, 3), (1, 3), (5, 1)])
def test_tiny_data_and_no_training_data(credit, trained, tested):
    table = credit.assign(empty=np.nan, constant=1, day=pd.date_range("2020", periods=1000))
    audit = audit_of(table[:trained] if trained else None, table[trained : trained + tested])
    assert audit.evidence["data"].status == "ok"
    assert not audit.evidence["data"].findings


def test_an_input_that_gives_away_one_class_of_three_is_a_leak():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=900), "y": rng.choice(["no", "late", "soon"], 900)})
    table["flag"] = (table["y"] == "soon").astype(int)
    [leak] = found(audit_of(*split(table)), "data.target_leak")
    assert "“flag” alone tells “soon” from the other classes with an AUC of 1.0" in leak.message
    assert not found(audit_of(*split(table), {"known_beforehand": ["flag"]}), "data.target_leak")
    easy = table.assign(size=table["x"] + 9 * table["flag"])
    assert not found(audit_of(*split(easy)), "data.target_leak")


def test_rare_categories_that_are_all_spelt_anew_are_drift():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": rng.integers(2, size=900), "person": np.arange(900) // 3})
    for name, count in {"district": 80, "street": 600}.items():
        table[name] = [f"D{code}" for code in rng.integers(count, size=300).repeat(3)]
    train, test = table[:600], table[600:]
    assert not found(audit_of(train, test, person="person"), "data.drift")
    respelt = test.assign(district=test["district"].str.lower())
    assert named(audit_of(train, respelt, person="person"), "data.drift") == {"district"}


def test_coarse_training_rows_given_again_as_test_data_are_overlap():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(3, size=(900, 3)), columns=["a", "b", "y"])
    assert audit_of(table, table).evidence["data"].metrics["overlap"].value == 1
    table["id"] = range(900)
    mixed = audit_of(table[:700], table[600:].sample(frac=1, random_state=0), id="id")
    assert mixed.evidence["data"].metrics["overlap"].value == pytest.approx(1 / 3)
    renumbered = table[600:].assign(id=range(300))
    assert not found(audit_of(table[:600], renumbered, id="id"), "data.overlap")
