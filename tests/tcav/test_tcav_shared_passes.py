"""Discovery takes its layer from the audit's shared passes, and finds what whole passes find."""

import numpy as np
import pytest
import torch
from torch import nn

import auditkit
from auditkit.engine.passes import _in_their_places

PIXELS = np.random.default_rng(0).integers(0, 256, (130, 4, 4, 3), dtype=np.uint8)
PIXELS = PIXELS.repeat(2, axis=1).repeat(2, axis=2)
LABELS = np.arange(130) % 2


class Net(nn.Module):
    def __init__(self, reach=None):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Conv2d(3, 6, 1), nn.Conv2d(6, 6, 1)
        self.grid, self.head = nn.ReLU(inplace=True), nn.Linear(6, 2)
        self.reach, self.cases = reach, 0

    def forward(self, pictures):
        is_real = not pictures.isnan().any()
        self.cases += len(pictures) * is_real
        early = self.first(8 * pictures - 4)
        late = self.grid(self.second(early)).mul_(2).mean((2, 3))
        if self.reach == "around":
            late = late + early.mean((2, 3))
        if self.reach == "hiding NaN":
            late = late + (early > 0).float().mean((2, 3))
        return self.head(late)


def discovered(module, with_train=True):
    config = {
        "system": {"name": "Test"},
        "run": {"only": ["tcav"], "batch_size": 8, "cases": []},
        "methods": {"tcav": {"patterns": 3, "cases": 12, "discovery_layer": "grid"}},
    }
    train = (PIXELS[61:], LABELS[61:]) if with_train else None
    audit = auditkit.evaluate(config, model=module, train=train, test=(PIXELS[:61], LABELS[:61]))
    assert audit.evidence["tcav"].status == "ok"
    return audit.evidence["tcav"], audit.subject.model.module.cases


@pytest.mark.parametrize("with_train", [True, False])
@pytest.mark.parametrize("reach", [None, "around", "hiding NaN"])
def test_the_patterns_are_those_of_whole_passes(reach, with_train, monkeypatch):
    shared, cases = discovered(Net(reach), with_train)
    assert reach or cases < (130 if with_train else 61) + 12
    monkeypatch.setattr("auditkit_tcav.discovery._BYTES_HELD", 0)
    whole = discovered(Net(reach), with_train)[0]
    ours, theirs = ([bar.value for bar in e.exhibits[0].bars] for e in (shared, whole))
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_the_evidence_is_identical_when_the_passes_came_from_elsewhere(monkeypatch):
    shared, few = discovered(Net())
    monkeypatch.setattr("auditkit_tcav.method.announce", lambda _: None)
    alone, more = discovered(Net())
    assert alone == shared
    assert more > few


@pytest.mark.parametrize(("count", "size"), [(61, 8), (64, 8), (5, 8), (40, 1)])
def test_each_row_keeps_its_place_in_a_batch_of_its_own_size(count, size):
    rows = np.sort(np.random.default_rng(0).permutation(count)[: count // 2])
    shards = _in_their_places(rows, count, size)
    assert set(rows) <= set(np.concatenate(shards))
    for shard in shards:
        assert (shard % size == np.arange(len(shard))).all()
        assert len(shard) == min(size, count - shard[0] // size * size)
