"""Classifiers from timm."""

import math
from typing import Any

from auditkit.plugin import Config, InputError, Network, require_extra
from auditkit_hub.pipelines import image_encoder
from auditkit_hub.repository import Repository


def load_timm(repository: Repository, config: Config) -> Network:
    timm = require_extra("timm", "hub")
    module = timm.create_model(f"local-dir:{repository.folder}", pretrained=True)
    if not module.num_classes:
        raise InputError(f"{repository.name} has no classification head")
    own = timm.data.resolve_model_data_config(module)
    encoder = image_encoder(_steps(own), config, repository.name, timm.data.create_transform(**own))
    identity = repository.identity(timm, module)
    network = Network(module, encoder, identity, output_kind="logits", device=config.run.device)
    network.takes_channels_last = True
    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, list) and len(names) == module.num_classes:
        network.classes = names
    return network


def _steps(own: dict[str, Any]) -> dict[str, Any]:
    channels, height, width = own["input_size"]
    scaled = [math.floor(side / own["crop_pct"]) for side in (height, width)]
    return {
        "resize": scaled if own["crop_mode"] == "squash" else min(scaled),
        "crop": height if height == width else [height, width],
        "interpolation": own["interpolation"],
        "channels": channels,
        "mean": own["mean"],
        "std": own["std"],
    }
