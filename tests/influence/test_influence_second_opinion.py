"""The second classifier behind the review list, against scikit-learn's refits."""

import numpy as np
import pytest
from influence_kit import blobs, exported, inputs, mlp, table, trained
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

from auditkit_influence import second_opinion
from subjects import audit_with


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_left_out_fits_equal_real_refits(form):
    rng = np.random.default_rng(0)
    cases = rng.normal(size=(60, 6)) * (rng.random((60, 6)) < 0.7)
    cases[:12, 0] = 0
    wanted = np.eye(3)[cases[:, 1:4].argmax(axis=1)]
    gamma = 1 / np.median(pdist(cases[:12], "sqeuclidean"))
    kernel = second_opinion._kernel(form(cases[:12]))(form(cases))
    np.testing.assert_allclose(kernel, rbf_kernel(cases, cases[:12], gamma))

    left_out, predict = second_opinion._ridge(kernel[:50], kernel[:12], wanted[:50])
    features = Nystroem(gamma=gamma, n_components=12).fit(cases[:12]).transform(cases)
    ridge = RidgeCV(second_opinion._PENALTIES).fit(features[:50], wanted[:50])
    np.testing.assert_allclose(predict(kernel[50:]), ridge.predict(features[50:]), atol=1e-8)
    for case in (0, 30):
        kept = np.delete(np.arange(50), case)
        without = RidgeCV([ridge.alpha_]).fit(features[kept], wanted[kept])
        np.testing.assert_allclose(left_out[case], without.predict(features)[case], atol=1e-8)


@pytest.mark.parametrize("is_quick", [True, False])
def test_labels_that_a_network_learnt_by_heart_lead_the_review_list(is_quick, monkeypatch):
    if not is_quick:
        monkeypatch.setattr("auditkit_influence.cost.QUICK", 0)
    cases, _ = blobs(700, 20, spread=0.4)
    train, test, flipped = cases[:300].copy(), cases[300:], np.arange(300) < 30
    train.loc[flipped, "y"] ^= 1
    audit = audit_with("influence", trained(mlp(20, 64), train, 200), train, test)
    plain_loss = audit.gathered.annex_array("influence", "plain_loss")
    assert plain_loss.max() < 0.1
    review = exported(audit, "label_review")[:30]
    found = review["Case"].isin([f"train:{row}" for row in range(30)]).sum()
    assert found >= max(4 * 3, 1.5 * flipped[plain_loss.argsort()[-30:]].sum())
    assert "the network's inputs" in audit.evidence["influence"].procedure["Suspicion"]


def test_cases_beyond_the_fitted_sample_get_an_opinion_too(monkeypatch):
    monkeypatch.setattr(second_opinion, "_MOST_CASES_FITTED", 300)
    features, flipped = np.random.default_rng(0).normal(size=(1000, 2)), np.arange(1000) % 10 == 0
    train = table(features, (np.linalg.norm(features, axis=1) > 1.2) ^ flipped).astype({"y": int})
    model = LogisticRegression().fit(inputs(train), train["y"])
    gathered = audit_with("influence", model, train, train[:50]).gathered
    assert roc_auc_score(flipped, gathered.annex_array("influence", "plain_loss")) < 0.6
    assert roc_auc_score(flipped, gathered.annex_array("influence", "suspicion")) > 0.95
