import csv
import io

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binom
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from auditkit.errors import InputError
from auditkit_prototypes import summary
from auditkit_prototypes.coverage import compare_errors
from subjects import audit_with, german_credit


def table(points, labels):
    return pd.DataFrame(points).add_prefix("x").assign(y=labels)


def blobs(size, seed):
    labels = np.arange(size) % 2
    return table(np.random.default_rng(seed).normal(size=(size, 4)) + 2 * labels[:, None], labels)


def audit(train, test, model=None, **settings):
    fitted_on = test if train is None else train
    model = model or LogisticRegression().fit(fitted_on.drop(columns="y"), fitted_on["y"])
    return audit_with("prototypes", model, train, test, settings=settings)


def audit_by_label(train, test, **settings):
    """Under a constant model, the groups are the recorded classes."""
    return audit(
        train, test, DummyClassifier().fit(train.drop(columns="y"), train["y"]), **settings
    )


def listed(audit, role="prototype"):
    text = audit.gathered.annex_files["prototypes/prototypes.csv"].decode("utf-8-sig")
    return [row for row in csv.DictReader(io.StringIO(text)) if row["Role"] == role]


def rows_of(audit, role="prototype"):
    return np.array([int(row["Case"].split(":")[1]) for row in listed(audit, role)])


def failed(audit):
    return [check.name for check in audit.evidence["prototypes"].checks if not check.passed]


def test_usps_known_answers(data_folder):
    usps = np.load(data_folder / "usps.npz")
    train_x, test_x = 2 * usps["train_x"] - 1, 2 * usps["test_x"] - 1
    train, test = table(train_x, usps["train_y"]), table(test_x, usps["test_y"])
    model = DummyClassifier().fit(train.drop(columns="y"), train["y"])
    result = audit(train, test, model, space="embedding", gamma=0.026, total=1000)
    rows = rows_of(result)
    assert rows[:10].tolist() == [1504, 4307, 7074, 6136, 3020, 7226, 6084, 1539, 2646, 1345]
    distances = cdist(test_x, train_x[rows])
    for size, error in [(10, 0.409), (110, 0.161), (410, 0.101), (1000, 0.089)]:
        labelled = usps["train_y"][rows[distances[:, :size].argmin(axis=1)]]
        assert np.mean(labelled != usps["test_y"]) == pytest.approx(error, abs=0.0006)
    evidence = result.evidence["prototypes"]
    assert evidence.status == "ok"
    assert evidence.metrics["accuracy"].value == pytest.approx(
        balanced_accuracy_score(usps["test_y"], labelled)
    )


def test_what_each_prototype_stands_for_counts_every_case_despite_sampling():
    train = blobs(1000, 0)
    result = audit_by_label(train, blobs(200, 1), space="embedding", sample=100)
    rows, points, labels = rows_of(result), train.to_numpy()[:, :-1], train["y"].to_numpy()
    distances = cdist(points, points[rows]) + 1e9 * np.not_equal.outer(labels, labels[rows])
    counts = [int(row["Stands for"]) for row in listed(result)]
    assert counts == np.bincount(distances.argmin(axis=1), minlength=20).tolist()
    assert "A random 200 of 1,000" in result.evidence["prototypes"].procedure["Candidates"]


@pytest.mark.parametrize("seed", range(3))
def test_a_hard_task_is_reliable_and_repeatable(data_folder, seed):
    first, second = (
        audit_with("prototypes", *german_credit(data_folder), "credit", run={"seed": seed})
        for _ in range(2)
    )
    assert first.evidence["prototypes"].status == "ok"
    assert first.evidence == second.evidence
    assert first.gathered.annex == second.gathered.annex


@pytest.mark.parametrize("seed", range(10))
def test_labels_that_are_pure_noise_pass_the_checks(seed):
    rng = np.random.default_rng(seed)
    train, test = (
        table(rng.normal(size=(n, 5)), rng.random(n) < 0.2) for n in (600, 20 + 90 * seed)
    )
    assert not failed(audit(train, test))


def test_too_few_prototypes_for_the_classes_shape_fail_and_enough_pass():
    def checkerboard(seed):
        points = np.random.default_rng(seed).uniform(0, 8, (4000, 2))
        return table(points, points.astype(int).sum(axis=1) % 2)

    assert failed(audit_by_label(checkerboard(0), checkerboard(1), per_class=5)) == [
        "enough_prototypes"
    ]
    assert not failed(audit_by_label(checkerboard(0), checkerboard(1), per_class=150))


def noise(size, seed):
    rng = np.random.default_rng(seed)
    return table(rng.normal(size=(size, 5)), rng.random(size) < 0.3)


@pytest.mark.parametrize("cases", [blobs, noise])
@pytest.mark.parametrize(
    "order",
    [lambda c: c.points[:, 0], lambda c: c.to_all, lambda c: -c.to_all],
    ids=["one side", "the loneliest", "all from the centre"],
)
def test_a_broken_selection_fails_however_hard_the_task(monkeypatch, cases, order):
    def choose(clouds, count):
        clouds[0].prototypes = np.argsort(order(clouds[0]))[:count].tolist()

    monkeypatch.setattr(summary, "choose_prototypes", choose)
    assert "closer_than_random" in failed(audit(cases(1000, 0), cases(300, 1)))


def test_a_selection_from_wrong_kernel_sums_fails(monkeypatch):
    def shuffled(*arguments):
        cloud = honest(*arguments)
        cloud.to_all = cloud.to_all[::-1].copy()
        return cloud

    honest = summary._cloud
    monkeypatch.setattr(summary, "_cloud", shuffled)
    assert failed(audit(noise(1000, 0), noise(300, 1))) == ["closer_than_random"]


@pytest.mark.parametrize("settings", [{}, {"per_class": 2}, {"total": 7}])
def test_a_sound_selection_passes_where_most_cases_are_equal(settings):
    rng = np.random.default_rng(0)
    cases = table(1.0 * (rng.random((600, 4)) < 0.1), np.arange(600) % 2)
    assert not failed(audit_by_label(cases, cases, **settings))


def test_a_check_that_guessing_would_pass_is_not_claimed():
    evidence = audit_by_label(noise(1000, 0), noise(300, 1)).evidence["prototypes"]
    assert [check.name for check in evidence.checks] == ["closer_than_random"]
    assert any("enough prototypes could not be tested" in limit for limit in evidence.limits)


@pytest.mark.parametrize("gamma", [1e-9, 1e6])
def test_a_useless_bandwidth_fails(gamma):
    assert "bandwidth" in failed(audit(blobs(200, 0), blobs(200, 1), gamma=gamma))


def with_odd_cluster(size, seed):
    """3% of the cases belong to class 0, but lie far on the other class's side."""
    cases = blobs(size, seed)
    odd = np.arange(0, size * 6 // 100, 2)
    cases.iloc[odd, :4] = cases.iloc[odd, :4] / 5 + 9
    return cases, odd


def test_a_rare_cluster_becomes_a_criticism_where_the_model_errs():
    (train, odd), (test, _) = with_odd_cluster(2000, 0), with_odd_cluster(2000, 1)
    result = audit(train, test, per_class=4)
    assert set(rows_of(result, "criticism")) & set(odd)
    assert result.evidence["prototypes"].metrics["error_gap"].low > 0
    assert "errs more near criticisms" in result.evidence["prototypes"].answer


def test_a_kind_of_case_that_training_lacks_is_uncovered():
    assert not audit(blobs(1000, 0), blobs(1000, 1)).evidence["prototypes"].findings
    test, odd = with_odd_cluster(1000, 1)
    (finding,) = audit(blobs(1000, 0), test).evidence["prototypes"].findings
    assert (finding.code, finding.severity) == ("prototypes.uncovered", "info")
    assert set(finding.cases) == {f"test:{row}" for row in odd}


def test_the_error_gap_is_not_fooled_by_the_mix_of_classes():
    rng, misses = np.random.default_rng(0), 0
    for _ in range(1000):
        labels = rng.integers(2, size=1000)
        wrong, criticised = rng.random((2, 1000)) < np.where(labels, 0.5, 0.05)
        gap = compare_errors(wrong, criticised, labels, None).gap
        misses += not gap.low <= 0 <= gap.high
    assert misses <= binom.ppf(0.99, 1000, 0.05)


def test_more_prototypes_than_a_class_has_cases():
    train = pd.concat([blobs(100, 0).query("y == 0"), blobs(6, 0).query("y == 1")])
    result = audit_by_label(train, blobs(100, 1))
    assert [row["Class"] for row in listed(result)].count("1") == 3
    assert len(set(rows_of(result))) == 13
    assert "1 group has too few distinct cases" in result.evidence["prototypes"].answer


def test_all_cases_identical():
    cases = table(np.ones((40, 3)), np.arange(40) % 2)
    result = audit(cases, cases)
    assert [row["Stands for"] for row in listed(result)] == ["20", "20"]
    assert not listed(result, "criticism")
    evidence = result.evidence["prototypes"]
    assert "2 groups have too few distinct cases" in evidence.answer
    assert (evidence.status, evidence.findings) == ("ok", [])


def test_without_training_data_it_describes_the_test_data():
    result = audit(None, blobs(300, 0))
    assert all(row["Case"].startswith("test:") for row in listed(result))
    assert "describe the test data" in result.evidence["prototypes"].answer
    assert result.evidence["prototypes"].status == "ok"


def test_prototypes_that_cannot_be_tested_are_not_counted():
    assert failed(audit(None, blobs(6, 0))) == ["enough_cases"]


def test_a_thousand_classes_most_without_cases():
    rng = np.random.default_rng(0)
    model = DummyClassifier().fit(
        table(rng.normal(size=(1000, 2)), 0).drop(columns="y"), range(1000)
    )
    train, test = (
        table(rng.normal(size=(len(labels), 2)) + labels[:, None], labels)
        for labels in (np.repeat([3, 500, 900], 30), np.repeat([3, 7, 900], 20))
    )
    result = audit(train, test, model)
    assert {row["Class"] for row in listed(result)} == {"3", "500", "900"}
    assert result.evidence["prototypes"].metrics["accuracy"].value == pytest.approx(1)


def test_two_budgets_are_refused():
    with pytest.raises(InputError, match="per_class or total"):
        audit(blobs(20, 0), blobs(20, 1), per_class=3, total=5)
