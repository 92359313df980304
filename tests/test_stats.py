import numpy as np
import pytest
from scipy import special
from scipy import stats as reference
from sklearn.metrics import roc_auc_score

from auditkit import stats

RUNS = 400
# Two standard errors of the simulation below the promised 95%.
LEAST_COVERAGE = 0.93


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def noise(rng, people, repeated):
    """Standard normal draws. A person's draws correlate at 0.7, and some people come often."""
    if not repeated:
        return rng.normal(size=people), None
    who = np.repeat(np.arange(people), rng.geometric(0.25, people))
    return 0.7**0.5 * rng.normal(size=people)[who] + 0.3**0.5 * rng.normal(size=len(who)), who


@pytest.mark.parametrize(("hits", "cases"), [(0, 1), (0, 40), (1, 40), (40, 40), (7, 100_000)])
@pytest.mark.parametrize("named", [False, True])
def test_a_share_of_different_people_is_clopper_pearson(hits, cases, named):
    estimate = stats.share(np.arange(cases) < hits, np.arange(cases) if named else None)
    exact = reference.binomtest(hits, cases).proportion_ci()
    assert (estimate.low, estimate.high) == pytest.approx(exact, rel=1e-5)


def test_copies_of_a_person_add_nothing():
    hits = np.arange(30) < 24
    copied = stats.share(np.repeat(hits, 5), np.repeat(np.arange(30), 5))
    assert copied.model_dump() == pytest.approx(stats.share(hits).model_dump())


def test_a_mean_is_students():
    values = np.random.default_rng(0).normal(size=12)
    expected = reference.ttest_1samp(values, 0).confidence_interval()
    assert (stats.mean(values).low, stats.mean(values).high) == pytest.approx(expected)


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize(("people", "rate"), [(20, 0.5), (40, 0.97), (300, 0.8)])
def test_shares_cover(people, rate, repeated):
    rng = np.random.default_rng(0)
    draws = [noise(rng, people, repeated) for _ in range(RUNS)]
    estimates = [stats.share(values < special.ndtri(rate), who) for values, who in draws]
    assert np.mean([covers(estimate, rate) for estimate in estimates]) >= LEAST_COVERAGE


def test_auc_with_ties_and_its_variance_equal_the_pairwise_definition():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.3
    scores = np.round(rng.normal(size=200) + labels)
    wins = (np.sign(scores[labels, None] - scores[~labels]) + 1) / 2
    delong = sum(wins.mean(axis).var() / wins.shape[1 - axis] for axis in (0, 1))
    measured = stats.auc(scores, labels)
    assert measured.value == pytest.approx(roc_auc_score(labels, scores))
    assert measured.spread == pytest.approx(delong)


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize(("people", "area"), [(30, 0.5), (40, 0.98), (400, 0.8)])
def test_auc_covers(people, area, repeated):
    rng, covered = np.random.default_rng(0), []
    for _ in range(RUNS):
        values, who = noise(rng, people, repeated)
        labels = (np.arange(people) if who is None else who) % 4 == 0
        scores = values + labels * 2**0.5 * special.ndtri(area)
        covered.append(covers(stats.auc(scores, labels, who).estimate(), area))
    assert np.mean(covered) >= LEAST_COVERAGE
    assert people < 400 or np.mean(covered) < 0.99


def test_holm_steps_down_and_favours_weight():
    p_values = np.array([0.04, 0.01, 0.03, 0.005])
    assert stats.holm(p_values) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert stats.holm(np.array([0.03, 0.5]), np.array([3, 1])) == pytest.approx([0.04, 0.5])
