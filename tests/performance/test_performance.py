import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin

from auditkit.evidence.store import contributions_file, read_array
from subjects import audit_with, german_credit


class Stated(ClassifierMixin, BaseEstimator):
    """A model whose inputs are its probabilities."""

    def fit(self, inputs, labels=None):
        self.classes_ = np.arange(inputs.shape[1])
        self.feature_names_in_ = inputs.columns.to_numpy()
        self.n_features_in_ = inputs.shape[1]
        return self

    def predict_proba(self, inputs):
        return inputs.to_numpy()

    def predict(self, inputs):
        return inputs.to_numpy().argmax(axis=1)


def audit_of(probabilities, labels, extra=None, **sections):
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    inputs = pd.DataFrame(probabilities).add_prefix("p")
    test = inputs.assign(y=np.asarray(labels, int), **extra or {})
    rules = [{"metric": "performance.accuracy", "min": 0.1}]
    sections = {"policy": {"min_methods": 0}, "rules": rules} | sections
    return audit_with("performance", Stated().fit(inputs), None, test, **sections)


def codes(audit):
    return {finding.code for finding in audit.evidence["performance"].findings}


def test_credit_figures_equal_scikit_learns(data_folder):
    model, train, test = german_credit(data_folder)
    rule = {"positive": "bad", "threshold": 0.3}
    record = audit_with("performance", model, train, test, "credit", model_spec=rule).evidence
    risk, bad = model.predict_proba(test)[:, 0], test["credit"] == "bad"
    refused = risk >= 0.3
    expected = {
        "accuracy": metrics.accuracy_score(bad, refused),
        "auc": metrics.roc_auc_score(bad, risk),
        "log_loss": metrics.log_loss(bad, risk),
        "sensitivity": metrics.recall_score(bad, refused),
        "specificity": metrics.recall_score(~bad, ~refused),
        "positive_predictive_value": metrics.precision_score(bad, refused),
        "negative_predictive_value": metrics.precision_score(~bad, ~refused),
    }
    for name, value in expected.items():
        metric = record["performance"].metrics[name]
        assert metric.value == pytest.approx(value)
        assert metric.low < value < metric.high
    grid = [row[1:] for row in record["performance"].exhibits[1].rows]
    assert grid == metrics.confusion_matrix(~bad, ~refused).tolist()
    assert not record["performance"].findings


def test_contributions_carry_each_metrics_sampling_error():
    rng = np.random.default_rng(3)
    risk = rng.random(2000)
    audit = audit_of(risk, rng.random(2000) < risk)
    for name in set(audit.evidence["performance"].metrics) - {"calibration_error"}:
        stored = audit.gathered.files[contributions_file("performance", name)]
        metric, error = (
            audit.evidence["performance"].metrics[name],
            read_array(stored).std() / 2000**0.5,
        )
        assert 2 * 1.96 * error == pytest.approx(metric.high - metric.low, rel=0.08)


def test_a_thousand_classes_most_without_cases():
    rng = np.random.default_rng(0)
    labels = rng.integers(30, size=600) * 7
    logits = rng.normal(size=(600, 1000))
    logits[np.arange(600), labels] += 4
    probabilities = special.softmax(logits, axis=1)
    record = audit_of(probabilities, labels).evidence["performance"]
    areas = [metrics.roc_auc_score(labels == c, probabilities[:, c]) for c in np.unique(labels)]
    assert record.metrics["auc"].value == pytest.approx(np.mean(areas))
    assert "sensitivity" not in record.metrics
    name, cases, found, _ = record.exhibits[-1].rows[0]
    recalls = metrics.recall_score(
        labels, logits.argmax(axis=1), labels=np.unique(labels), average=None
    )
    assert (cases, found.value) == ((labels == int(name)).sum(), pytest.approx(recalls.min()))


def test_a_perfect_score_on_forty_cases_keeps_wide_intervals():
    labels = np.arange(40) % 2
    audit = audit_of(np.where(labels, 0.999, 0.001), labels)
    measured = audit.evidence["performance"].metrics
    assert measured["accuracy"].low == pytest.approx(0.025 ** (1 / 40))
    assert measured["auc"].low == pytest.approx(0.025 ** (1 / 20))
    assert measured["log_loss"].high > 0.5
    assert measured["calibration_error"].high > 0.08
    assert audit.verdict == "pass"


def test_a_lone_cases_label_is_not_given_away():
    audits = [audit_of(np.array([0.1]), [label]) for label in (0, 1)]
    first, second = (a.evidence["performance"].model_dump(exclude={"data_digests"}) for a in audits)
    assert (first, audits[0].verdict) == (second, "inconclusive")


def test_undefined_metrics_are_left_out_with_a_reason():
    audit = audit_of(np.full(50, 0.1), np.zeros(50))
    record = audit.evidence["performance"]
    assert not {"auc", "sensitivity", "positive_predictive_value"} & set(record.metrics)
    assert "Sensitivity cannot be measured, because no test case is “1”." in record.limits
    assert audit.verdict == "inconclusive"


@pytest.mark.parametrize(("cases", "verdict"), [(12, "inconclusive"), (400, "fail")])
def test_a_coin_flip_cannot_pass(cases, verdict):
    rng = np.random.default_rng(1)
    assert audit_of(rng.random(cases), np.arange(cases) % 2).verdict == verdict


@pytest.mark.parametrize("threshold", [0.02, 0.5])
def test_a_useful_ranking_of_a_rare_class_has_skill_at_any_threshold(threshold):
    rng = np.random.default_rng(2)
    risk = special.expit(rng.normal(-3.5, 0.8, 5000)).clip(max=0.4)
    audit = audit_of(
        risk, rng.random(5000) < risk, model_spec={"positive": 1, "threshold": threshold}
    )
    assert audit.verdict == "pass"
    assert codes(audit) == ({"performance.one_decision"} if threshold == 0.5 else set())


def test_swapped_classes_are_worse_than_guessing():
    labels = np.arange(100) % 2
    finding = audit_of(np.where(labels, 0.2, 0.8), labels).evidence["performance"].findings[0]
    assert (finding.code, finding.severity) == ("performance.no_skill", "critical")
    assert "worse than guessing" in finding.message


class Shaky(Stated):
    def predict_proba(self, inputs):
        self.calls = getattr(self, "calls", 0) + 1
        return np.random.default_rng(self.calls).dirichlet([1, 1], len(inputs))


class ScaledByBatch(Stated):
    def predict_proba(self, inputs):
        return special.softmax(((inputs - inputs.mean()) / inputs.std(ddof=0)).fillna(0), axis=1)


@pytest.mark.parametrize("kind", [Stated, Shaky, ScaledByBatch])
def test_the_check_fails_where_a_prediction_is_not_the_cases_own(kind):
    stated = np.random.default_rng(0).dirichlet([1, 1], 200)
    inputs = pd.DataFrame(stated).add_prefix("p")
    test = inputs.assign(y=stated.argmax(axis=1))
    record = audit_with("performance", kind().fit(inputs), None, test).evidence["performance"]
    assert [check.passed for check in record.checks] == [kind is Stated]
    assert record.status == ("ok" if kind is Stated else "unreliable")


@pytest.mark.parametrize(("factor", "is_raised"), [(1, False), (1 / 3, True), (1.8, True)])
@pytest.mark.parametrize("rate", [0.01, 0.03])
def test_calibration_is_judged_against_how_rare_the_event_is(rate, factor, is_raised):
    rng = np.random.default_rng(4)
    risk = special.expit(rng.normal(special.logit(rate) - 0.4, 1, 40_000))
    happened = rng.random(len(risk)) < risk
    audit = audit_of((factor * risk).clip(max=1), happened)
    assert ("performance.miscalibrated" in codes(audit)) == is_raised
    if is_raised:
        assert (
            f"there were {happened.sum():,}." in audit.evidence["performance"].findings[-1].message
        )


def three_classes(cases, seed):
    """The first class is rare, and much harder to tell than the other two."""
    rng = np.random.default_rng(seed)
    apart, faint = rng.normal(size=(2, cases))
    truth = special.softmax(np.column_stack([0.7 * faint - 1.5, 3 * apart, -3 * apart]), axis=1)
    return truth, (rng.random(cases)[:, None] > truth.cumsum(axis=1)).sum(axis=1)


def test_among_three_classes_the_auc_is_the_positive_ones():
    truth, labels = three_classes(2000, 5)
    found = audit_of(truth, labels, model_spec={"positive": 0}).evidence["performance"].metrics
    assert found["auc"].value == pytest.approx(metrics.roc_auc_score(labels == 0, truth[:, 0]))
    mean = metrics.roc_auc_score(labels, truth, multi_class="ovr")
    assert found["macro_auc"].value == pytest.approx(mean)
    assert "of “0” against the rest" in found["auc"].label
    unmarked = audit_of(truth, labels).evidence["performance"].metrics["auc"]
    assert (unmarked.value, "averaged" in unmarked.label) == (pytest.approx(mean), True)


def test_a_rare_positive_class_among_three_is_calibrated_by_itself():
    truth, labels = three_classes(20_000, 6)
    assert "performance.miscalibrated" not in codes(
        audit_of(truth, labels, model_spec={"positive": 0})
    )
    stated = truth * [0.3, 1, 1]
    stated /= stated.sum(axis=1, keepdims=True)
    assert "performance.miscalibrated" in codes(
        audit_of(stated, labels, model_spec={"positive": 0})
    )


@pytest.mark.parametrize(("cases", "outcome"), [(60, "undecided"), (3000, "met")])
def test_a_rule_on_calibration_needs_enough_cases_to_have_seen_a_fault(cases, outcome):
    rng = np.random.default_rng(7)
    risk = rng.random(cases)
    rules = [{"finding": "performance.miscalibrated"}]
    assert (
        audit_of(risk, rng.random(cases) < risk, rules=rules).judgement.rules[0].outcome == outcome
    )


def test_a_class_that_the_test_lacks_leaves_the_mean_auc_undecided():
    truth, labels = three_classes(1000, 8)
    rules = [{"metric": f"performance.{name}", "min": 0.6} for name in ("auc", "accuracy")]
    outcomes = audit_of(truth[labels > 0], labels[labels > 0], rules=rules).judgement.rules
    assert [rule.outcome for rule in outcomes] == ["undecided", "met"]
    assert all(rule.explanation.endswith("say nothing about '0'.") for rule in outcomes)


def test_a_class_that_is_never_decided_is_named():
    truth, labels = three_classes(1000, 9)
    stated = truth * [0.05, 1, 1]
    record = audit_of(stated / stated.sum(axis=1, keepdims=True), labels).evidence["performance"]
    [finding] = [f for f in record.findings if f.code == "performance.never_decided"]
    assert (finding.about, f"all {(labels == 0).sum()} such" in finding.message) == (["0"], True)
