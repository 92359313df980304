"""Shared runs and pieced stems must leave the evidence as good as the plain way's."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torch import nn
from torch.nn import functional

import auditkit
from attribution_kit import Formula, attribute, effects
from auditkit.attribution.draws import draw
from auditkit.attribution.images import Regions, region_names
from auditkit.attribution.routes import Route
from auditkit.engine.executor import Executor
from auditkit.plugin import ImageEncoder, ModelIdentity, Network, Preprocess
from auditkit_lime.surrogate import SurrogateFitter
from auditkit_shap.parts import ShapleyFitter

both = pytest.mark.parametrize("method", ["shap", "lime"])
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 6, 5, 3), dtype=np.uint8)
PIXELS = PIXELS.repeat(6, axis=1).repeat(6, axis=2)


class Net(nn.Module):
    """`first` and `second` see under a region's width, and `third` sees more."""

    def __init__(self, quirk=None):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Conv2d(3, 8, 3, stride=2, padding=1)
        self.second = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(inplace=True))
        self.third = nn.Conv2d(8, 8, 7, stride=2, padding=3)
        self.head, self.quirk, self.cases = nn.Linear(8, 3), quirk, 0

    def forward(self, pictures):
        self.cases += len(pictures)
        if self.quirk == "centred":
            pictures = pictures - pictures.mean((2, 3), keepdim=True)
        early = functional.relu(self.first(8 * pictures - 4), inplace=True)
        late = self.third(self.second(early)).relu().mean((2, 3))
        if self.quirk == "skip":
            late = late + early.mean((2, 3))
        if self.quirk == "input":
            late = late + (pictures > 0.5).float().mean((1, 2, 3))[:, None]
        return 50 * self.head(late)


def prepared(module):
    identity = ModelIdentity(description="net", digest=None)
    network = Network(module, ImageEncoder(Preprocess()), identity)
    network.prepare([Image.fromarray(pixels) for pixels in PIXELS[:2]])
    return network


@pytest.fixture
def costly(monkeypatch):
    monkeypatch.setattr("auditkit.attribution.study._operations", lambda *case: 4e9)


def audit(module, only, **settings):
    config = {
        "system": {"name": "Test"},
        "run": {"only": only, "cases": ["test:0"]},
        "methods": dict.fromkeys(only, {"grid": 4, "samples": 200} | settings),
    }
    done = auditkit.evaluate(config, model=module, test=(PIXELS, np.arange(12) % 3))
    assert not done.gathered.annex.errors
    return done


def values(done, method, field="value"):
    return effects(done.gathered.annex.decisions[0].grounds[method], region_names(4), field)


@pytest.mark.parametrize("grid", [3, 4, 5])
@pytest.mark.parametrize("quirk", [None, "skip", "centred"])
def test_a_pieced_stem_gives_the_scores_of_whole_passes(quirk, grid):
    network = prepared(Net(quirk))
    regions = Regions(network, Image.fromarray(PIXELS[0]), (90, 100, 110), grid)
    stem, keep = regions.stem(), np.random.default_rng(0).random((40, grid**2)) < 0.5
    expected = {None: "second" if grid < 5 else stem and stem.layer, "skip": "first"}.get(quirk)
    assert (stem and stem.layer) == expected
    if stem:
        plain = network.forward(regions.painted(keep))
        np.testing.assert_allclose(Route(network, regions, stem).logits(keep), plain, 1e-5)


@both
@pytest.mark.usefixtures("costly")
@pytest.mark.parametrize("quirk", [None, "input"])
def test_the_values_are_those_of_plain_passes(method, quirk, monkeypatch):
    quick = audit(Net(quirk), [method])
    monkeypatch.setattr("auditkit.attribution.study.Route", lambda *_: None)
    plain = audit(Net(quirk), [method])
    for field in ("value", "high"):
        ours, theirs = (values(done, method, field) for done in (quick, plain))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.usefixtures("costly")
@pytest.mark.parametrize("method", ["shap", "lime", "robustness"])
def test_pictures_are_scored_in_the_networks_own_precision_on_any_processor(method, monkeypatch):
    monkeypatch.setattr("auditkit_robustness.trials._cost", lambda *_: 4e9)
    seen, module = set(), Net()
    module.third.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    config = {"system": {"name": "Test"}, "run": {"only": [method]}}
    test = np.tile(PIXELS, (2, 1, 1, 1)), np.arange(24) % 3
    settings = {} if method == "robustness" else {"grid": 4, "samples": 100, "cases": 10}
    config["methods"] = {method: settings | {"bfloat16": True}}
    evidence = auditkit.evaluate(config, model=module, test=test).evidence[method]
    assert evidence.metrics
    assert seen == {torch.float32}
    assert "bfloat16" not in evidence.model_dump_json()


@pytest.mark.usefixtures("costly")
def test_methods_share_runs_and_give_the_same_evidence_alone():
    together = audit(Net(), ["shap", "lime"])
    alone = {method: audit(Net(), [method]) for method in ("shap", "lime")}
    for method, done in alone.items():
        assert done.evidence[method] == together.evidence[method]
        assert values(done, method).tolist() == values(together, method).tolist()
    runs = [done.subject.model.module.cases for done in (together, *alone.values())]
    assert runs[0] < 0.85 * (runs[1] + runs[2])


@both
def test_an_examined_picture_brings_back_neither_the_data_nor_the_model(method, monkeypatch):
    sizes, here = [], Executor.map

    def weighing(self, function, shards, label):
        found = here(self, function, shards, label)
        sizes.extend(len(pickle.dumps(each)) for each in found)
        return found

    monkeypatch.setattr(Executor, "map", weighing)
    audit(Net(), [method])
    assert len(sizes) > len(PIXELS)
    assert max(sizes) < PIXELS.nbytes / 10


def test_reused_masks_leave_limes_neighbours_independent_coin_tosses():
    seen = []
    for seed in range(200):
        drawn = draw(16, 200, np.random.default_rng(seed))
        SurrogateFitter().fit(lambda keep: seen.append(keep[1:]) or np.zeros(len(keep)), drawn)
    hidden = ~np.concatenate(seen)
    sizes = np.bincount(hidden.sum(axis=1), minlength=17) / len(hidden)
    np.testing.assert_allclose(sizes, stats.binom.pmf(np.arange(17), 16, 0.25), atol=0.006)
    np.testing.assert_allclose(np.cov(hidden.T), np.eye(16) * 3 / 16, atol=0.005)


def rugged(batch):
    """The strongest of many triples of regions wins, as among prototypes."""
    lit = np.array([np.asarray(picture)[..., 0].ravel() > 200 for picture in batch])
    rng = np.random.default_rng(0)
    return (lit[:, rng.integers(25, size=(60, 3))].prod(axis=2) * rng.random(60) ** 4).max(axis=1)


def test_a_survey_that_is_too_noisy_spends_more_on_each_case(monkeypatch):
    test = np.full((30, 5, 5, 3), 255, np.uint8), np.arange(30) % 2
    monkeypatch.setattr("auditkit.attribution.study._UNKNOWN_COST", 5e8)
    monkeypatch.setattr("auditkit.attribution.study.mean_colour", lambda _: (0, 0, 0))

    def noise():
        model, options = Formula(rugged), {"settings": {"grid": 5, "samples": 150}}
        evidence = attribute("shap", model, None, test, **options)[0]
        return evidence.checks[0].value

    adapted = noise()
    monkeypatch.setattr(ShapleyFitter, "shortfall", lambda *_: 1.0)
    assert adapted < 0.5 < noise()
