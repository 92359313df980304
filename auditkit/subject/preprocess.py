"""From pictures to the tensor that a network takes."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from auditkit.config import Preprocess
from auditkit.errors import InputError
from auditkit.subject.threads import on_all_cores

_PIXELS_WORTH_A_THREAD = 96 * 96
_MOST_PIXELS_AFTER_RESIZING = 100_000_000


class ImageEncoder:
    """Gives the same numbers as torchvision's Resize, CenterCrop, ToTensor and Normalize."""

    def __init__(self, preprocess: Preprocess) -> None:
        self.preprocess = preprocess

    def __call__(self, images: Sequence[Image.Image], channels_last: bool = False) -> Tensor:
        return self.encode_view(self._framed(images), channels_last)

    def view(self, images: Sequence[Image.Image]) -> list[Image.Image]:
        """New RGB pictures, resized and cropped."""
        return [image.convert("RGB") for image in self._framed(images)]

    def encode_view(self, images: Sequence[Image.Image], channels_last: bool = False) -> Tensor:
        """Scale and normalise pictures that are already resized and cropped.

        `channels_last` chooses the memory format. The shape and the numbers are the same.
        """
        if len(sizes := {image.size for image in images}) > 1:
            shown = " and ".join(f"{height} × {width}" for width, height in sorted(sizes)[:2])
            raise InputError(
                f"the pictures differ in size ({shown}); give the size that the model was "
                "trained on, as in [model.preprocess] resize = [224, 224]"
            )
        steps, (width, height) = self.preprocess, images[0].size
        mean, std = (
            np.broadcast_to(np.array(each, np.float32), steps.channels)
            for each in (steps.mean, steps.std)
        )
        shape: tuple[int, ...]
        if channels_last:
            content = b"".join(self._in_mode(image).tobytes() for image in images)
            shape, mean, std = (
                (-1, width * steps.channels),
                np.tile(mean, width),
                np.tile(std, width),
            )
        else:
            content = b"".join(self._planes(image) for image in images)
            shape, mean, std = (-1, steps.channels, height * width), mean[:, None], std[:, None]
        # In numpy: torch's threads would go on spinning, on the cores that the next resize needs.
        values = np.divide(np.frombuffer(content, np.uint8), np.float32(255), dtype=np.float32)
        values = values.reshape(shape)
        if mean.any() or (std != 1).any():
            values -= mean
            values /= std
        if channels_last:
            return torch.from_numpy(values).view(-1, height, width, steps.channels).movedim(3, 1)
        return torch.from_numpy(values).view(-1, steps.channels, height, width)

    def _frame(self, image: Image.Image) -> Image.Image:
        steps = self.preprocess
        size = image.size if steps.resize is None else _resized(image.size, steps.resize)
        height, width = size[::-1] if steps.crop is None else _pair(steps.crop)
        left, top = self._offset(size[0] - width), self._offset(size[1] - height)
        resampling = Image.Resampling[steps.interpolation.upper()]
        if image.width > image.height and size[0] > width:
            # Pillow resizes across, then down: the second pass can skip what is cropped anyway.
            image = image.resize((size[0], image.height), resampling)
            image = image.crop((left, 0, left + width, image.height))
            size, left = (width, size[1]), 0
        image = image.resize(size, resampling)
        return image if steps.crop is None else image.crop((left, top, left + width, top + height))

    def describe(self) -> str:
        """The steps, for readers of the dossier."""
        steps, parts = self.preprocess, []
        if isinstance(steps.resize, int):
            parts.append(f"shorter side resized to {steps.resize} ({steps.interpolation})")
        elif steps.resize is not None:
            parts.append("resized to {} × {} ({})".format(*steps.resize, steps.interpolation))
        if steps.crop is not None:
            parts.append("centre cropped to {} × {}".format(*_pair(steps.crop)))
        return "; ".join([*(parts or ["each picture at its own size"]), self._describe_values()])

    def _describe_values(self) -> str:
        steps = self.preprocess
        text = f"{'grey' if steps.channels == 1 else 'RGB'} from 0 to 1"
        if set(steps.mean) == {0} and set(steps.std) == {1}:
            return text
        mean, std = (", ".join(f"{v:g}" for v in values) for values in (steps.mean, steps.std))
        return f"{text}, less {mean}, divided by {std}"

    def _offset(self, spare: int) -> int:
        if spare < 0:  # padded with black, the odd pixel at the end
            return -(-spare // 2)
        return spare // 2 if self.preprocess.crop_rounding == "down" else round(spare / 2)

    def _framed(self, images: Sequence[Image.Image]) -> list[Image.Image]:
        images = [self._in_mode(image) for image in images]
        if self.preprocess.resize is None or _mean_area(images) < _PIXELS_WORTH_A_THREAD:
            return [self._frame(image) for image in images]
        return on_all_cores(self._frame, images)

    def _in_mode(self, image: Image.Image) -> Image.Image:
        mode = "L" if self.preprocess.channels == 1 else "RGB"
        return image if image.mode == mode else image.convert(mode)

    def _planes(self, image: Image.Image) -> bytes:
        image = self._in_mode(image)
        return b"".join(image.tobytes("raw", band) for band in image.getbands())


def _pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _mean_area(images: Sequence[Image.Image]) -> float:
    return sum(image.width * image.height for image in images) / max(len(images), 1)


def _resized(size: tuple[int, int], wanted: int | tuple[int, int]) -> tuple[int, int]:
    """Pillow's (width, height), from a shorter side or from (height, width)."""
    if not isinstance(wanted, int):
        return wanted[1], wanted[0]
    longer = int(wanted * max(size) / min(size))
    if wanted * longer > _MOST_PIXELS_AFTER_RESIZING:
        raise InputError(
            f"a picture of {size[1]} × {size[0]} is too thin to have its shorter side "
            f"resized to {wanted}"
        )
    return (wanted, longer) if size[0] <= size[1] else (longer, wanted)
