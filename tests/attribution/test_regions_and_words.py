import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from attribution_kit import Formula, attribute, effects, failed, normal_table
from auditkit.attribution.images import region_names
from auditkit.errors import InputError

both = pytest.mark.parametrize("method", ["shap", "lime"])
TEXT = {"text": "text"}


@pytest.fixture
def pictures(tmp_path):
    """Grey noise, with a white marker in the second of 3 × 3 regions of the central 12 × 12."""
    pixels = np.random.default_rng(0).integers(90, 110, (24, 16, 20, 3), dtype=np.uint8)
    pixels[::2, 2:6, 8:12] = 255
    np.savez(tmp_path / "test.npz", images=pixels, labels=1 - np.arange(24) % 2)
    return {"test": str(tmp_path / "test.npz")}


def marker_network():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, 1))
    with torch.no_grad():
        network[1].weight.mul_(0.05).view(3, 12, 12)[:, :4, 4:8] = 0.2
        network[1].bias.fill_(-6)
    return network


def look(method, model, pictures, **settings):
    spec = {"preprocess": {"crop": 12}} if isinstance(model, nn.Module) else {}
    options = {"data": pictures, "model_spec": spec, "settings": {"grid": 3} | settings}
    return attribute(method, model, None, None, **options)


@both
def test_the_marker_is_found_on_the_picture_as_the_model_sees_it(method, pictures):
    network = marker_network()
    before = [weights.clone() for weights in network.parameters()]
    evidence, [said] = look(method, network, pictures)
    fill = np.load(pictures["test"])["images"].mean()
    assert said.reasons[0].about == "row 1, column 2"
    assert said.reasons[0].value == pytest.approx(48 * 0.2 * (255 - fill) / 255, rel=0.01)
    assert np.abs(np.delete(effects(said, region_names(3)), 1)).max() < 0.01
    assert evidence.status == "ok"
    assert "randomisation" in [check.name for check in evidence.checks]
    assert evidence.exhibits[0].bars[0].label == "row 1, column 2"
    assert all(map(torch.equal, before, network.parameters()))


@both
def test_a_black_box_is_given_painted_pictures(method, pictures):
    model = Formula(lambda batch: [np.asarray(p)[2:5, 8:12].mean() / 20 - 8 for p in batch])
    assert look(method, model, pictures)[1][0].reasons[0].about == "row 1, column 2"


class Unlearned(nn.Module):
    """Its weights barely matter beside a rule that is fixed in the code."""

    def __init__(self, width):
        super().__init__()
        self.learned = nn.Linear(width, 1)

    def forward(self, inputs):
        flat = inputs.flatten(1)
        return flat @ torch.linspace(-3, 3, flat.shape[1])[:, None] + 1e-3 * self.learned(flat)


@both
def test_values_that_survive_scrambling_are_unreliable(method, pictures):
    assert failed(look(method, Unlearned(3 * 12 * 12), pictures)[0]) == ["randomisation"]
    table, settings = normal_table(60, 6), {"cases": 10, "samples": 400}
    torch.manual_seed(0)
    learned = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
    assert failed(attribute(method, learned, None, table, settings=settings)[0]) == []
    evidence, _ = attribute(method, Unlearned(6), None, table, settings=settings)
    assert (evidence.status, failed(evidence)) == ("unreliable", ["randomisation"])


def test_pictures_have_no_forbidden_columns(pictures):
    with pytest.raises(InputError, match="forbid a concept in tcav"):
        look("shap", marker_network(), pictures, forbidden=["marker"])


def counting_model():
    return Formula(lambda texts: [t.lower().count("free") * 2.0 - t.count("lunch") for t in texts])


@both
def test_words_get_their_effects_and_only_common_ones_are_public(method):
    texts = [f"Free lunch, FREE entry for guest{n}!" for n in range(12)]
    texts += ["free private remark"] * 12 + ["", "?!"]
    table = pd.DataFrame({"text": texts, "y": [0, 1] * 13})
    cases = ["test:0", "test:24"]
    evidence, [said, empty] = attribute(
        method, counting_model(), None, table, cases, data=TEXT, settings={"cases": 26}
    )
    np.testing.assert_allclose(effects(said, ["free", "lunch", "entry"]), [4, -1, 0], atol=1e-3)
    assert [reason.about for reason in said.reasons if reason.low > 0] == ["free"]
    assert empty is None
    assert "importance.free" in evidence.metrics
    assert "guest" not in evidence.model_dump_json()
    assert "remark" not in evidence.model_dump_json()


@both
def test_a_long_text_is_cut_into_passages_within_the_budget(method):
    words = [f"w{n}" for n in range(2000)]
    words[1001] = "free"
    table = pd.DataFrame({"text": [" ".join(words), "lunch"], "y": [1, 0]})
    model = counting_model()
    evidence, [said] = attribute(method, model, None, table, data=TEXT, settings={"samples": 200})
    assert said.reasons[0].about == "w1000 … w1099 (words 1001 to 1100)"
    assert model.runs < 220
    assert "too few" in evidence.answer


@both
def test_a_costly_network_gets_fewer_runs_and_says_so(method, pictures, monkeypatch):
    monkeypatch.setattr("auditkit.attribution.study._operations", lambda *case: 4e10)
    evidence, _ = look(method, marker_network(), pictures, grid=None)
    assert evidence.procedure["model runs"] == "at most 16"
    assert evidence.procedure["parts"].startswith("2 × 2")
    assert evidence.procedure["cases"].startswith("1 chosen, and 0 of 24")
    assert not [name for name in evidence.metrics if name.startswith("importance")]
