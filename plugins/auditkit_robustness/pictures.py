"""Noise, blur, contrast and compression in pictures."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from auditkit.plugin import Batch
from auditkit_robustness.change import Change, Seeds

_NOISE = 0.02
_CONTRAST = 0.8
_QUALITY = 75

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


def picture_changes() -> list[Change]:
    edits: list[tuple[str, str, str, Edit]] = [
        ("noise", "Noise", f"Random error of {_NOISE:.0%} of the range in each pixel", _noisy),
        (
            "blur",
            "Blur",
            "Gaussian, 1/224 of the picture's side and at least half a pixel",
            _blurred,
        ),
        ("contrast", "Lower contrast", f"Contrast cut to {_CONTRAST:.0%}", _faded),
        ("compression", "Compression", f"Saved as JPEG at quality {_QUALITY}", _compressed),
    ]
    return [Change(name, label, text, partial(_each, edit)) for name, label, text, edit in edits]


def _each(edit: Edit, pictures: Batch, seeds: Seeds) -> Batch:
    return list(map(edit, pictures, map(np.random.default_rng, seeds)))


def _noisy(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(picture)
    # A grey scan never has coloured noise.
    is_grey = all(np.array_equal(pixels[..., 0], pixels[..., band]) for band in (1, 2))
    noise = rng.standard_normal((*pixels.shape[:2], 1 if is_grey else 3), np.float32)
    noise *= 255 * _NOISE
    noisy = pixels + noise
    return Image.fromarray(np.rint(noisy, out=noisy).clip(0, 255, out=noisy).astype(np.uint8))


def _blurred(picture: Image.Image, _: np.random.Generator) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(max(min(picture.size) / 224, 0.5)))


def _faded(picture: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageEnhance.Contrast(picture).enhance(_CONTRAST)


def _compressed(picture: Image.Image, _: np.random.Generator) -> Image.Image:
    saved = io.BytesIO()
    # Saving sets attributes on the picture, which other threads are reading.
    picture.copy().save(saved, "JPEG", quality=_QUALITY)
    return Image.open(saved).convert("RGB")
