"""Inference with explanations against the bare backbone: ResNet-18, 224 pixels, 2,000 prototypes.

The peer is CaBRNet's classifier with the same weights, which does not say where the matches lie.
It pins old versions of other packages, so install it with `pip install --no-deps cabrnet loguru`.
Random weights are used, as the time hardly depends on them.
"""

import time

import numpy as np
import timm
import torch
from cabrnet.archs.protopnet.decision import ProtoPNetClassifier

from auditkit_protopnet import ProtoPNet
from auditkit_protopnet.backbones import TimmFeatures

torch.manual_seed(0)
backbone = TimmFeatures(timm.create_model("resnet18"))
model = ProtoPNet(backbone, [512, 128, 128], sorted(list(range(200)) * 10), 200).eval()
peer = ProtoPNetClassifier({"name": "ProtoPNetSimilarity"}, 200, 128, 10).eval()
peer.requires_grad_(False)
peer.prototypes.copy_(model.prototype_vectors.detach()[..., None, None])


def ours(maps):
    matches = model.match(maps)
    model.contributions(matches, matches.logits.argmax(1))
    return matches.logits


def cabrnet(maps):
    return peer(model.add_on_layers(maps))[0]


@torch.inference_mode()
def split_times(head, pictures):
    """Both parts of one pass, so that the head meets the caches as the backbone leaves them."""
    started = time.perf_counter()
    maps = backbone(pictures)
    middle = time.perf_counter()
    head(maps)
    return 1000 * (middle - started), 1000 * (time.perf_counter() - middle)


print("| Batch | Backbone, ms | Ours adds, ms | CaBRNet adds, ms | Logits differ by |")
print("|--:|--:|--:|--:|--:|")
for batch, repeats in [(1, 300), (8, 12), (32, 5)]:
    pictures = torch.randn(batch, 3, 224, 224)
    with torch.inference_mode():
        maps = backbone(pictures)
        difference = (ours(maps) / cabrnet(maps) - 1).abs().max()
    (bare, added), (_, theirs) = (
        np.median([split_times(head, pictures) for _ in range(repeats)], 0)
        for head in (ours, cabrnet)
    )
    cells = [f"{extra:.2f} ({extra / bare:.1%})" for extra in (added, theirs)]
    print(f"| {batch} | {bare:.1f} | {cells[0]} | {cells[1]} | {difference:.0e} |")
