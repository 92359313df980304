"""A library's image preprocessing, restated as `Preprocess` and checked against the original."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from auditkit.plugin import Config, ImageEncoder, InputError, Preprocess

Pipeline = Callable[[Image.Image], Tensor]

# Widths and heights that leave odd margins around the usual crops.
_TRIAL_SIZES = [(333, 250), (250, 333), (331, 257), (301, 400), (97, 61)]


def image_encoder(
    steps: dict[str, Any], config: Config, name: str, original: Pipeline
) -> ImageEncoder:
    """The keys that `[model.preprocess]` sets replace the model's own; the others stay."""
    given, own = config.model.preprocess, _restated(steps, original)
    if own is None and given is None:
        raise InputError(
            f"the preprocessing of {name} is more than a resize, a centre crop and normalising; "
            "give those in [model.preprocess], or use [model] factory with [model] encode"
        )
    steps = {} if own is None else own.model_dump()
    if given is not None:
        # The model's own crop was chosen for its own resize.
        steps |= {"crop": None} if given.resize else {}
        steps |= given.model_dump(exclude_unset=True)
    return ImageEncoder(Preprocess.model_validate(steps))


def _restated(steps: dict[str, Any], original: Pipeline) -> Preprocess | None:
    """The steps, if they give the same numbers as the library does."""
    try:
        encoder = ImageEncoder(Preprocess.model_validate(steps))
    except ValueError:
        return None
    noise = np.random.default_rng(0)
    for width, height in _TRIAL_SIZES:
        picture = Image.fromarray(noise.integers(0, 256, (height, width, 3), np.uint8))
        picture = picture.convert("L") if encoder.preprocess.channels == 1 else picture
        ours, theirs = encoder([picture])[0], original(picture)
        if ours.shape != theirs.shape or (ours - theirs).abs().max() > 1e-4:
            return None
    return encoder.preprocess
