"""Tests whether a prototype responds to some pixels, by painting them onto other pictures."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from auditkit.plugin import Indices
from auditkit.stats import Flags
from auditkit_protopnet.audited import Audited

Pixels = NDArray[np.uint8]

_OTHERS = 24
_LEAST_RESPONSE = 0.5


def training_pixels(audited: Audited, rows: Indices) -> Pixels:
    """``[pictures, height, width, 3]``, as the model sees them."""
    return np.stack([np.asarray(view) for view in audited.view(audited.context.train, rows)])


@dataclass(frozen=True, eq=False)
class Canvas:
    """Random training pictures of the classes other than `label`."""

    audited: Audited
    label: int

    @cached_property
    def rows(self) -> Indices:
        context = self.audited.context
        others = np.flatnonzero(context.train.labels != self.label)
        return context.rng(f"canvas {self.label}").permutation(others)[:_OTHERS]

    @cached_property
    def pixels(self) -> Pixels:
        return training_pixels(self.audited, self.rows)

    def paint(
        self, where: Flags, colours: Pixels, prototype: int, nearest: Indices
    ) -> tuple[bool, Flags]:
        """Whether the prototype responds, and which decisions turn to its class.

        It responds if its similarity rises over halfway to that of its `nearest` pictures.
        """
        audited, train = self.audited, self.audited.context.train
        painted = np.where(where[..., None], colours, self.pixels)
        found = audited.match(audited.encode([Image.fromarray(picture) for picture in painted]))
        usual = audited.similarities(train)[:, prototype]
        low, high = np.median(usual[self.rows]), np.median(usual[nearest])
        rise = np.median(found.similarities[:, prototype].numpy()) - low
        before, after = audited.context.decisions(train)[self.rows], audited.decide(found)
        turned = (before != self.label) & (after == self.label)
        return bool(rise > _LEAST_RESPONSE * (high - low)), turned
