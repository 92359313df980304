import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from auditkit.plugin import ImageEncoder, ModelIdentity, Network, Preprocess


class Viewing(nn.Module):
    def forward(self, maps):
        return maps.view(len(maps), -1)


@pytest.mark.parametrize(("flatten", "expected"), [(nn.Flatten(), True), (Viewing(), False)])
def test_channels_go_last_only_where_the_module_allows_it(flatten, expected):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 4, 16, stride=16), flatten, nn.Linear(64, 3))
    pixels = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
    pictures = [Image.fromarray(picture) for picture in pixels]
    network = Network(
        module, ImageEncoder(Preprocess()), ModelIdentity(description="", digest=None)
    )
    network.prepare(pictures)
    assert network.takes_channels_last is expected
    plain = module(torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255)
    np.testing.assert_allclose(network.outputs(pictures).logits, plain, atol=1e-5)
