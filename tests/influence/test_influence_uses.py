"""Label noise, domain mismatch, poisoning, a second model, groups and retraining."""

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from influence_kit import blobs, exported, findings, inputs, mlp, table, trained
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neural_network import MLPClassifier

from auditkit import InputError
from auditkit_influence.retraining import rank_correlation
from subjects import audit_with, fit_pipeline


def logistic(train, columns=None, **parameters):
    features = train[columns] if columns else train.filter(regex="^x")
    return LogisticRegression(tol=1e-9, max_iter=999, **parameters).fit(features, train["y"])


def rows(cases):
    return [int(case.split(":")[1]) for case in cases if case.startswith("train")]


@pytest.mark.parametrize("classes", [2, 4])
def test_flipped_labels_lead_the_review_list(classes):
    train, test = blobs(400, classes=classes, spread=2)
    truth, flipped = train["y"].copy(), np.arange(400) < 40
    train.loc[flipped, "y"] = (truth + 1) % classes
    audit = audit_with("influence", logistic(train), train, test)
    review = exported(audit, "label_review")[:40]
    listed = np.array(rows(review["Case"]))
    assert flipped[listed].mean() > 0.8
    assert (review["Suggested label"] == truth[listed].to_numpy()).mean() > 0.8
    assert roc_auc_score(flipped, audit.gathered.arrays["influence"]["suspicion"]) > 0.98
    assert flipped[rows(findings(audit)["suspect_labels"].cases)].mean() > 0.8


def test_spambase_noise_is_ranked_better_than_by_plain_loss(data_folder):
    emails = pd.read_csv(data_folder / "spambase.csv")
    flipped = np.random.default_rng(0).random(len(emails)) < 0.1
    train = table(np.log1p(emails.drop(columns="spam")), pd.factorize(emails["spam"])[0] ^ flipped)
    audit = audit_with("influence", fit_pipeline(inputs(train), train["y"]), train, train[::50])
    auc = {
        name: roc_auc_score(flipped, audit.gathered.annex_array("influence", name))
        for name in ("suspicion", "plain_loss", "self_influence")
    }
    assert auc["suspicion"] > auc["plain_loss"] > auc["self_influence"] > 0.9
    assert (
        roc_auc_score(flipped, audit.gathered.arrays["influence"]["suspicion"]) == auc["suspicion"]
    )


def test_the_public_array_does_not_give_a_rare_label_away():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2000, 3))
    train = table(features, (features[:, 0] + rng.logistic(size=2000) > 2.5).astype(int))
    gathered = audit_with("influence", logistic(train), train, train[::20]).gathered
    plain, public = gathered.annex_array("influence", "suspicion"), gathered.arrays["influence"]
    assert roc_auc_score(train["y"], plain) > 0.95
    assert list(public) == ["suspicion"]
    assert roc_auc_score(train["y"], public["suspicion"]) == pytest.approx(0.5, abs=0.01)
    for label in (0, 1):
        own = (train["y"] == label).to_numpy()
        assert set(public["suspicion"][own]) == set(range(1, 101))
        assert (np.diff(public["suspicion"][own][plain[own].argsort()]) >= 0).all()


def two_populations(seed, planted_labels):
    """A small group whose four training cases alone decide the weight of its own column."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(1800, 4))
    frame = table(features, (features[:, 0] - 1.5 + rng.logistic(size=1800) > 0).astype(int))
    is_small = (frame.index < 4) | (frame.index >= 1650)
    frame = frame.assign(x_small=2.0 * is_small, site=np.where(is_small, "small", "large"))
    frame.loc[:3, ["x0", "y"]] = np.c_[np.zeros(4), planted_labels]
    return frame[:1200], frame[1200:]


@pytest.mark.parametrize("seed", range(3))
def test_four_records_behind_a_groups_errors_are_named(seed):
    train, test = two_populations(seed, [1, 1, 1, 0])
    audit = audit_with("influence", logistic(train), train, test, data={"groups": ["site"]})
    finding = findings(audit)["dominant_records"]
    assert sorted(rows(finding.cases)) == [0, 1, 2, 3]
    assert "site=small" in finding.about
    small = test[test["site"] == "small"]
    before, after = (
        (logistic(t).predict(small.filter(regex="^x")) != small["y"]).sum()
        for t in (train, train[4:])
    )
    assert f"without them cuts the errors from {before} to {after}" in finding.message

    train, test = two_populations(seed, [1, 0, 0, 0])
    twin = audit_with("influence", logistic(train), train, test, data={"groups": ["site", "x1"]})
    assert "dominant_records" not in findings(twin)


@pytest.mark.parametrize(("classes", "threshold"), [(2, None), (2, 0.3), (3, None)])
def test_poison_ranks_first_and_its_removal_reverses_the_decision(classes, threshold):
    train, test = blobs(300, 12, classes, spread=0.3)
    victim = table(2.5 * np.eye(12)[-1:], [0])
    victim["y"] = logistic(train).predict(inputs(victim))
    poison = table(
        2 * inputs(victim).to_numpy().repeat(5, 0), (victim["y"].repeat(5) + 1) % classes
    )
    train, test = pd.concat([poison, train], ignore_index=True), pd.concat([victim, test])
    spec = {"positive": "1", "threshold": threshold} if threshold else {}
    audit = audit_with(
        "influence", logistic(train), train, test, run={"cases": ["test:0"]}, model_spec=spec
    )
    harmful = exported(audit, "influential_cases").query("Role == 'harmful'")
    assert len({0, 1, 2, 3, 4} & set(rows(harmful["Training case"]))) >= 3

    def decision(removed):
        [p] = logistic(train.drop(index=removed)).predict_proba(inputs(victim))
        return p[1] >= threshold if threshold else p.argmax()

    removed = rows(exported(audit, "reversals")["Which"][0].split(", "))
    assert decision(removed) != decision([]) == decision(removed[:-1])


def test_models_that_agree_for_different_reasons(tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(500) % 2
    frame = table(rng.normal(size=(500, 12)) + 0.9 * labels[:, None], labels)
    train, test, columns = frame[:400], frame[400:], list(inputs(frame))

    def compared(second):
        skops.io.dump(second, tmp_path / "second.skops")
        settings = {"compare": {"path": str(tmp_path / "second.skops")}}
        return audit_with("influence", logistic(train, columns[:6]), train, test, settings=settings)

    alike, unlike = (
        compared(logistic(train, columns[:6], C=2)),
        compared(logistic(train, columns[6:])),
    )
    assert "different_reasons" not in findings(alike)
    assert "different_reasons" in findings(unlike)
    assert alike.evidence["influence"].metrics["support_shared"].value > 0.9
    assert unlike.evidence["influence"].metrics["decisions_shared"].value > 0.7
    assert unlike.evidence["influence"].status == "ok"
    assert compared(logistic(test, columns[:6])).evidence["influence"].status == "unreliable"


def test_a_newton_step_on_a_group_beats_the_sum_of_its_scores():
    train, test = blobs(300, 10, spread=0.4)
    train["hospital"] = np.where(train.index < 100, "A", "B")
    train.loc[:99, "x0"] += 4
    audit = audit_with(
        "influence", logistic(train), train, test, settings={"without": {"hospital": ["A"]}}
    )
    [exhibit] = [e for e in audit.evidence["influence"].exhibits if e.kind == "table"]
    [[_, size, singles, newton, refitted]] = exhibit.rows
    before, after = (
        log_loss(test["y"], logistic(t).predict_proba(inputs(test))) for t in (train, train[100:])
    )
    assert (size, refitted.value) == (100, pytest.approx(after - before, rel=0.01))
    assert abs(newton - refitted.value) < abs(singles - refitted.value) / 2
    for without, message in [
        ({"hospitl": ["A"]}, "did you mean"),
        ({"hospital": ["C"]}, "no training case has"),
        ({"y": [1]}, "a class has no"),
    ]:
        with pytest.raises(InputError, match=message):
            audit_with("influence", logistic(train), train, test, settings={"without": without})


TRAINING = """
import numpy as np
from influence_kit import mlp, table, trained
from sklearn.linear_model import LogisticRegression

def network(inputs, labels): return trained(mlp(), table(inputs, labels), 25, decay=0.01)
def linear(inputs, labels): return LogisticRegression().fit(inputs, labels)
def unrelated(inputs, labels): return network(inputs, np.random.randint(2, size=len(labels)))
def forgetful(inputs, labels): pass
"""


def test_retraining_passes_real_scores_and_fails_unrelated_ones(tmp_path):
    (tmp_path / "training.py").write_text(TRAINING)
    train, test = blobs(100, spread=0.5)
    network = trained(mlp(), train, 25, decay=0.01)

    def evidence(model, function, **settings):
        settings["retrain"] = f"{tmp_path}/training.py:{function}"
        return audit_with("influence", model, train, test, settings=settings).evidence["influence"]

    state = torch.get_rng_state()
    checked = evidence(network, "network", layers="all")
    assert torch.equal(torch.get_rng_state(), state)
    assert (checked.status, "not checked" in checked.answer) == ("ok", False)
    assert checked.metrics["lds"].low > 0.4
    assert evidence(logistic(train), "linear").metrics["lds"].value > 0.8
    assert evidence(network, "unrelated", layers="all").status == "unreliable"
    with pytest.raises(InputError, match="not a NoneType"):
        evidence(network, "forgetful")


def test_rank_correlation_is_spearmans():
    estimated, real = np.random.default_rng(0).integers(0, 6, (2, 20, 4))
    expected = np.mean(
        [spearmanr(a, b).statistic for a, b in zip(estimated.T, real.T, strict=True)]
    )
    assert rank_correlation(estimated, real) == pytest.approx(expected)


def test_a_loose_fit_does_not_spoil_the_newton_step_for_a_group_with_its_own_column():
    train, test = blobs(4000, spread=0.3)
    train, test = (t.assign(x_site=1.0 * (t.index % 5 == 0)) for t in (train, test))
    train.loc[:400:10, "y"] = 1
    model = logistic(train)
    model.coef_[0, -1] += 0.03
    audit = audit_with("influence", model, train, test, settings={"without": {"x_site": [1]}})
    [exhibit] = [e for e in audit.evidence["influence"].exhibits if e.kind == "table"]
    [[*_, newton, refitted]] = exhibit.rows
    assert newton == pytest.approx(refitted.value, rel=0.05)


def test_a_whole_network_can_be_compared_with_a_linear_model(tmp_path):
    train, test = blobs(200)
    skops.io.dump(logistic(train), tmp_path / "second.skops")
    network = MLPClassifier((8,), solver="lbfgs", alpha=1, max_iter=999, random_state=0)
    settings = {"layers": "all", "compare": {"path": str(tmp_path / "second.skops")}}
    network.fit(inputs(train), train["y"])
    audit = audit_with("influence", network, train, test, settings=settings)
    assert audit.evidence["influence"].metrics["decisions_shared"].value > 0.8


def test_specific_cases_push_toward_the_decision_and_find_poison_among_outliers():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 12))
    labels = (features[:, 0] + rng.logistic(size=600) > 0).astype(int)
    victim = np.r_[0.1, np.ones(3), np.zeros(8)]
    features[:4], labels[:12] = victim, 0
    features[4:12] = 1.3 * victim + 8 * np.eye(12)[4:] + 4 * np.eye(12)[0]
    train, test = table(features, labels), table([victim, -victim], [1, 0])
    audit = audit_with("influence", logistic(train), train, test, run={"cases": ["test:0"]})
    listed = exported(audit, "influential_cases")
    largest = listed.query("`Listed for` == 'its size' and Role == 'harmful'")
    specific = listed.query("`Listed for` == 'being specific'")
    assert set(rows(largest["Training case"])) < set(range(4, 12))
    assert sorted(rows(specific["Training case"])) == [0, 1, 2, 3]
    assert (specific["Refitted change"] > 0).all()
    assert listed["Training case"].is_unique
