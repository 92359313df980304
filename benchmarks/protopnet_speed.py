"""Inference with explanations against the bare backbone: ResNet-18, 224 pixels, 2,000 prototypes.

The reference is the paper's formulation (two convolutions and pooling), which gives no winners.
Random weights are used, as the time hardly depends on them.
"""

import statistics
import time

import timm
import torch
from torch.nn import functional

from auditkit_protopnet import ProtoPNet
from auditkit_protopnet.backbones import TimmFeatures

torch.manual_seed(0)
torch.set_grad_enabled(False)
backbone = TimmFeatures(timm.create_model("resnet18"))
model = ProtoPNet(backbone, [512, 128, 128], sorted(list(range(200)) * 10), 200).eval()
vectors = model.prototype_vectors[..., None, None]
ones = torch.ones_like(vectors)


def ours(maps):
    matches = model.match(maps)
    model.contributions(matches, matches.logits.argmax(1))
    return matches.logits


def reference(maps):
    latent = model.add_on_layers(maps)
    squares = functional.conv2d(latent**2, ones) + vectors.square().sum(1)
    distances = (squares - 2 * functional.conv2d(latent, vectors)).relu()
    least = -functional.max_pool2d(-distances, distances.shape[2:]).flatten(1)
    return model.last_layer(torch.log((least + 1) / (least + 1e-4)))


def split_times(head, pictures):
    """Both parts of one pass, so that the head meets the caches as the backbone leaves them."""
    started = time.perf_counter()
    maps = backbone(pictures)
    middle = time.perf_counter()
    head(maps)
    return 1000 * (middle - started), 1000 * (time.perf_counter() - middle)


print("| Batch | Backbone, ms | Ours adds, ms | Reference adds, ms |\n|--:|--:|--:|--:|")
for batch, repeats in [(1, 60), (8, 15), (32, 7)]:
    pictures = torch.randn(batch, 3, 224, 224)
    maps = backbone(pictures)
    torch.testing.assert_close(ours(maps), reference(maps), rtol=1e-4, atol=1e-3)
    runs = [split_times(ours, pictures) + split_times(reference, pictures) for _ in range(repeats)]
    bare, added, _, theirs = map(statistics.median, zip(*runs, strict=True))
    cells = [f"{extra:.2f} ({extra / bare:.1%})" for extra in (added, theirs)]
    print(f"| {batch} | {bare:.1f} | {cells[0]} | {cells[1]} |")
