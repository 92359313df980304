"""A library's image preprocessing, restated as `Preprocess` and checked against the original."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from auditkit.plugin import Config, ImageEncoder, InputError, Preprocess

# Widths and heights that leave odd margins around the usual crops.
_TRIAL_SIZES = [(333, 250), (250, 333), (331, 257), (301, 400), (97, 61)]


def image_encoder(
    steps: dict[str, Any], config: Config, name: str, original: Callable[[Image.Image], Tensor]
) -> ImageEncoder:
    """The keys that `[model.preprocess]` sets replace the model's own; the others stay."""
    given = config.model.preprocess
    overrides = {} if given is None else given.model_dump(exclude_unset=True)
    try:
        encoder = ImageEncoder(Preprocess.model_validate(steps | overrides))
    except ValueError:
        encoder = None
    if encoder is None or (not overrides and not _agree(encoder, original)):
        raise InputError(
            f"the preprocessing of {name} is more than a resize, a centre crop and normalising; "
            "give those in [model.preprocess], or use [model] factory with [model] encode"
        )
    return encoder


def _agree(encoder: ImageEncoder, original: Callable[[Image.Image], Tensor]) -> bool:
    noise = np.random.default_rng(0)
    for width, height in _TRIAL_SIZES:
        picture = Image.fromarray(noise.integers(0, 256, (height, width, 3), np.uint8))
        picture = picture.convert("L") if encoder.preprocess.channels == 1 else picture
        ours, theirs = encoder([picture])[0], original(picture)
        if ours.shape != theirs.shape or (ours - theirs).abs().max() > 1e-4:
            return False
    return True
