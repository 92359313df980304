"""A picture as a grid of regions, each of which can be painted over in a plain colour."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from auditkit.attribution.scores import Scorer
from auditkit.attribution.stems import Stem, find_stem
from auditkit.attribution.tables import Masks
from auditkit.evidence.exhibits import Estimate
from auditkit.subject.arrays import Floats
from auditkit.subject.model import Model
from auditkit.subject.preprocess import ImageEncoder

Colour = tuple[int, ...]

_PIXELS_IN_A_BLOCK = 1 << 20
_PICTURE_SIDE = 320
_TOWARD, _AGAINST = (230, 97, 0), (0, 114, 178)


def mean_colour(images: Sequence[Image.Image]) -> Colour:
    dots = [np.asarray(image.resize((1, 1), Image.Resampling.BOX))[0, 0] for image in images]
    return tuple(np.mean(dots, axis=0).round().astype(int).tolist())


def region_names(grid: int) -> list[str]:
    return [f"row {row + 1}, column {column + 1}" for row in range(grid) for column in range(grid)]


class Regions:
    """For a network, the grid lies on the picture as it sees it, after resizing and cropping."""

    def __init__(self, model: Model, image: Image.Image, fill: Colour, grid: int) -> None:
        network = model.network
        self.names, self.grid = region_names(grid), grid
        self.shown = image if network is None else network.view([image])[0]
        pair = [self.shown, Image.new("RGB", self.shown.size, fill)]
        self._network, self._pixels = network, [np.asarray(picture) for picture in pair]
        # Our own encoder treats each pixel alone, so painting can follow it and skip its cost.
        self._tensors: Tensor | None = None
        if network is not None and isinstance(network.encoder, ImageEncoder):
            self._tensors = cast(Tensor, network.encode_view(pair))
        width, height = self.shown.size
        self._rows = np.arange(height) * grid // height
        self._columns = np.arange(width) * grid // width
        self._block = min(model.batch_size, max(_PIXELS_IN_A_BLOCK // (width * height), 1))

    @property
    def input_shape(self) -> tuple[int, ...]:
        """That of one painted picture. Empty where `painted` cannot be used."""
        return () if self._tensors is None else tuple(self._tensors.shape[1:])

    def blocks(self, keep: Masks, times: int = 1) -> Iterator[Masks]:
        """Of `times` the usual size."""
        size = times * self._block
        return (keep[start : start + size] for start in range(0, len(keep), size))

    def scores(self, scorer: Scorer, keep: Masks) -> Floats:
        return np.concatenate([self._score(scorer, block) for block in self.blocks(keep)])

    def painted(self, keep: Masks) -> Tensor:
        """The network's input."""
        assert self._network is not None
        assert self._tensors is not None
        kept = torch.from_numpy(self._spread(keep)).to(self._tensors.device)
        return cast(Tensor, self._network.laid_out(torch.where(kept[:, None], *self._tensors)))

    def stem(self) -> Stem | None:
        assert self._network is not None
        assert self._tensors is not None
        diagonal = self._spread(np.eye(self.grid**2, dtype=bool)[:: self.grid + 1])
        blank = self._tensors[1]  # the same for every case
        return find_stem(self._network, blank, torch.from_numpy(diagonal).to(blank.device))

    def picture(self, effects: Sequence[Estimate]) -> Image.Image:
        """Tint the regions whose effect is beyond its sampling error."""
        scale = _PICTURE_SIDE / max(self.shown.size)
        width, height = (max(round(side * scale), self.grid) for side in self.shown.size)
        picture = self.shown.convert("L").convert("RGB").resize((width, height))
        draw, largest = ImageDraw.Draw(picture, "RGBA"), max(abs(e.value) for e in effects)
        for at, effect in enumerate(effects):
            if (effect.low or 0) > 0 or (effect.high or 0) < 0:
                row, column = divmod(at, self.grid)
                left, right = (width * edge // self.grid for edge in (column, column + 1))
                top, bottom = (height * edge // self.grid for edge in (row, row + 1))
                colour = _TOWARD if effect.value > 0 else _AGAINST
                strength = round(160 * abs(effect.value) / largest)
                draw.rectangle((left, top, right - 1, bottom - 1), (*colour, strength))
        return picture

    def _spread(self, keep: Masks) -> Masks:
        """From regions to pixels."""
        cells = keep.reshape(-1, self.grid, self.grid)
        return cells.take(self._columns, axis=2).take(self._rows, axis=1)

    def _score(self, scorer: Scorer, keep: Masks) -> Floats:
        network = scorer.model.network
        if network is None or self._tensors is None:
            mixed = (np.where(kept[..., None], *self._pixels) for kept in self._spread(keep))
            return scorer([Image.fromarray(pixels) for pixels in mixed])
        with torch.no_grad():
            return scorer.finite(network.forward(self.painted(keep)).double().cpu().numpy())
