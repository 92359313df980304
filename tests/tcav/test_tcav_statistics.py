"""The dual-form algebra against plain float64 calculations, and its behaviour under chance."""

from itertools import combinations

import numpy as np
import pytest
from scipy import special, stats
from sklearn.decomposition import NMF
from sklearn.linear_model import Ridge as PrimalRidge

from auditkit_tcav.factors import factorise
from auditkit_tcav.responses import log_odds
from auditkit_tcav.ridge import PENALTY, Ridge, held_out, permutation_test


def primal(points, labels):
    penalty = PENALTY * ((points - points.mean(axis=0)) ** 2).sum()
    return PrimalRidge(penalty).fit(points, labels).coef_


def sets(rng, inside, outside, width, gap=0.0):
    labels = np.repeat([1.0, 0.0], [inside, outside])
    points = rng.normal(3, 1, (len(labels), width)) * np.geomspace(1, 0.1, width)
    points[:, 0] += gap * labels
    return points, np.arange(len(labels)), labels


@pytest.mark.parametrize("width", [3, 400])
def test_the_vector_is_that_of_a_ridge_classifier(width):
    points, members, labels = sets(np.random.default_rng(0), 15, 40, width, gap=1)
    weights = Ridge(points @ points.T, members, labels).direction()
    vector = primal(points, labels)
    np.testing.assert_allclose(weights @ points, vector / np.linalg.norm(vector), atol=1e-8)


def test_the_p_value_matches_refitting_on_every_relabelling():
    rng = np.random.default_rng(1)
    points, members, labels = sets(rng, 4, 6, 5, gap=1.5)
    pull = np.eye(5)[:1]
    vectors = np.array([primal(points, np.isin(members, c)) for c in combinations(members, 4)])
    cosines = vectors[:, 0] / np.linalg.norm(vectors, axis=1)
    sizes = np.maximum(abs(stats.zscore(cosines)), abs(stats.zscore(vectors[:, 0])))
    ridge = Ridge(points @ points.T, members, labels)
    cosine, single, joint = permutation_test([ridge], [pull @ points.T], 50_000, rng)
    assert cosine.item() == pytest.approx(cosines[0], abs=1e-5)
    assert single.item() == joint.item() == pytest.approx((sizes >= sizes[0]).mean(), abs=0.015)


@pytest.mark.parametrize("studentise", [False, True])
def test_the_correction_holds_chance_results_at_the_stated_level(studentise):
    rng, single, joint = np.random.default_rng(2), [], []
    for _ in range(400):
        layers = [sets(rng, 10, 25, width) for width in (4, 30, 200)]
        ridges = [Ridge(points @ points.T, members, labels) for points, members, labels in layers]
        pulls = [rng.normal(size=(3, points.shape[1])) @ points.T for points, *_ in layers]
        _, own, corrected = permutation_test(ridges, pulls, 199, rng, studentise)
        single.append(own.min() <= 0.05)
        joint.append(corrected.min() <= 0.05)
    assert stats.binomtest(sum(joint), 400, 0.05).pvalue > 0.01
    assert np.mean(single) > 0.25


@pytest.mark.parametrize(("inside", "outside", "width"), [(20, 20, 5), (15, 300, 5000)])
def test_separable_activations_give_a_held_out_accuracy_near_one(inside, outside, width):
    rng = np.random.default_rng(3)
    points, members, labels = sets(rng, inside, outside, width, gap=25)
    assert held_out(points @ points.T, members, labels, rng)[0].value > 0.98


def test_held_out_accuracy_is_at_chance_for_noise_that_a_wide_layer_could_memorise():
    rng, accuracies = np.random.default_rng(4), []
    for _ in range(40):
        points, members, labels = sets(rng, 15, 60, 1000)
        accuracies.append(held_out(points @ points.T, members, labels, rng)[0])
    assert np.mean([accuracy.value for accuracy in accuracies]) == pytest.approx(0.5, abs=0.04)
    assert sum(accuracy.low > 0.5 for accuracy in accuracies) <= 2


def test_the_same_pictures_with_and_without_a_concept_are_separable():
    rng = np.random.default_rng(5)
    plain = rng.normal(size=(30, 2000))
    points, labels = np.vstack([plain + 8 * np.eye(2000)[0], plain]), np.repeat([1.0, 0.0], 30)
    assert held_out(points @ points.T, np.arange(60), labels, rng)[0].value > 0.95


def test_log_odds_stay_exact_where_a_probability_rounds_to_one():
    logits = np.array([[0.0, 900, -3], [1, 1, 0], [0.3, -2, 1]])
    expected = [[z[k] - special.logsumexp(np.delete(z, k)) for k in range(3)] for z in logits]
    np.testing.assert_allclose(log_odds(logits, range(3)), expected, atol=1e-12)


def test_the_factorisation_fits_as_well_as_scikit_learn():
    rng = np.random.default_rng(6)
    patches = rng.gamma(0.3, size=(800, 5)) @ rng.gamma(0.3, size=(5, 30)) + rng.random((800, 30))
    factors = factorise(patches, 5, rng)
    ours = np.linalg.norm(patches - factors.strengths(patches) @ factors.directions)
    assert ours < 1.03 * NMF(5, max_iter=2000, random_state=0).fit(patches).reconstruction_err_
