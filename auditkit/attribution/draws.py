"""Random masks for one case, drawn alike for every method so that they can share model runs."""

from dataclasses import dataclass

import numpy as np

from auditkit.attribution.tables import Masks
from auditkit.subject.arrays import Indices

_FEW_HIDDEN = 7


@dataclass(frozen=True, eq=False)
class Draw:
    parts: int
    runs: int
    """About how many different masks a fit may score."""
    coalitions: Masks
    """Independent, and with their complements `runs` in all. None if every mask is afforded."""
    near: Masks
    """Each coalition or else its complement, if it hides only a few parts.

    They are independent, and given its size each is as likely as any other mask. The first method
    to use them pays for all.
    """
    rng: np.random.Generator
    """For any further masks."""

    @property
    def is_exhaustive(self) -> bool:
        return bool(self.runs >= 2**self.parts)

    @property
    def shared(self) -> Masks:
        """The distinct masks whose scores are kept for the next method."""
        if self.is_exhaustive:
            return (np.arange(2**self.parts)[:, None] >> np.arange(self.parts) & 1).astype(bool)
        return distinct(self.near)[0]


def draw(parts: int, runs: int, rng: np.random.Generator) -> Draw:
    if runs >= 2**parts:
        none = np.zeros((0, parts), dtype=bool)
        return Draw(parts, runs, none, none, rng)
    drawn = coalitions(parts, runs // 2 - 1, rng)
    fuller = drawn ^ (2 * drawn.sum(axis=1, keepdims=True) < parts)
    return Draw(parts, runs, drawn, fuller[(~fuller).sum(axis=1) <= _FEW_HIDDEN], rng)


def coalitions(parts: int, count: int, rng: np.random.Generator) -> Masks:
    """Every size but none and all is equally likely, and so is every mask of one size."""
    return rng.permuted(np.arange(parts) < rng.integers(1, parts, count)[:, None], axis=1)


def distinct(masks: Masks) -> tuple[Masks, Indices]:
    """The different masks, and the place of each given one among them."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    _, first, places = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    return masks[first], places
