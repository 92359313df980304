import pytest
import torch
from torch import nn

from auditkit.plugin import ModelIdentity, Network, operations

WIDTH, TOKENS = 512, 10


class Reader(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.head = body, nn.Linear(WIDTH, 2)

    def forward(self, tokens):
        is_attention = isinstance(self.body, nn.MultiheadAttention)
        read = self.body(*[tokens] * (3 if is_attention else 1))
        return self.head((read[0] if isinstance(read, tuple) else read).mean(1))


def counted(module, batch):
    network = Network(module, lambda batch: batch, ModelIdentity(description="", digest=None))
    network.prepare(batch)
    return operations(network, batch)


def test_convolutions_cost_what_a_count_by_hand_gives():
    layers = [nn.Conv2d(3, 256, 5), nn.Conv2d(256, 256, 5), nn.AdaptiveAvgPool2d(1)]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 2))
    products = 12 * 12 * 256 * 3 * 25 + 8 * 8 * 256 * 256 * 25 + 256 * 2
    moved = 256 * (12 * 12 + 8 * 8 + 2) + 2
    assert counted(module, torch.zeros(3, 3, 16, 16)) == 2 * products + 40 * moved


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(WIDTH, 4, batch_first=True),
        lambda: nn.MultiheadAttention(WIDTH, 4, batch_first=True),
        lambda: nn.LSTM(WIDTH, WIDTH, 2, batch_first=True),
        lambda: nn.GRU(WIDTH, WIDTH, batch_first=True),
    ],
)
def test_fused_layers_cost_a_product_for_each_weight_and_token(make):
    body = make()
    by_hand = 2 * TOKENS * sum(weights.numel() for weights in body.parameters())
    assert counted(Reader(body), torch.ones(2, TOKENS, WIDTH)) == pytest.approx(by_hand, rel=0.1)
    assert torch.backends.mha.get_fastpath_enabled()
