"""Recurring patterns in patch activations, by non-negative matrix factorisation."""

from dataclasses import dataclass

import numpy as np

from auditkit.plugin import Floats

_SWEEPS = 60
_SWEEPS_FOR_STRENGTHS = 40
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Factors:
    """``patches ≈ strengths @ directions + centre``, where no strength is negative."""

    parts: Floats
    centre: Floats | None
    """Set for a layer with negative values, whose two signs are then separate features."""

    @property
    def directions(self) -> Floats:
        if self.centre is None:
            return self.parts
        rising, falling = np.hsplit(self.parts, 2)
        return rising - falling

    def strengths(self, patches: Floats) -> Floats:
        """``[patches, patterns]``. Each patch is solved on its own."""
        products = self.parts @ _features(patches, self.centre).T
        strengths, overlaps = np.zeros_like(products), self.parts @ self.parts.T
        for _ in range(_SWEEPS_FOR_STRENGTHS):
            _sweep(strengths, products, overlaps)
        return strengths.T


def factorise(patches: Floats, count: int, rng: np.random.Generator) -> Factors:
    """Hierarchical alternating least squares (Cichocki and Phan), from far-apart patches."""
    centre = patches.mean(axis=0) if patches.min() < 0 else None
    features = _features(patches, centre)
    parts = _seeds(features, min(count, features.shape[1]), rng)
    strengths = np.zeros((len(parts), len(features)), features.dtype)
    for _ in range(_SWEEPS):
        _sweep(strengths, parts @ features.T, parts @ parts.T)
        _sweep(parts, strengths @ features, strengths @ strengths.T)
    return Factors(_unit_rows(parts), centre)


def _features(patches: Floats, centre: Floats | None) -> Floats:
    if centre is None:
        return patches
    return np.maximum(np.hstack([patches - centre, centre - patches]), 0)


def _sweep(rows: Floats, products: Floats, overlaps: Floats) -> None:
    for index, overlap in enumerate(overlaps):
        step = (products[index] - overlap @ rows) / max(overlap[index], _TINY)
        rows[index] = np.maximum(rows[index] + step, 0)


def _seeds(features: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Draw patches by what earlier draws leave unexplained, so that a rare, strong one is seen."""
    energy = np.einsum("pc,pc->p", features, features).astype(np.float64)
    unexplained, seeds = energy, []
    for _ in range(count):
        chances = unexplained + _TINY
        tries = _unit_rows(features[rng.choice(len(features), 8, p=chances / chances.sum())])
        left = np.minimum(unexplained, np.maximum(energy - (tries @ features.T) ** 2, 0))
        best = left.sum(axis=1).argmin()
        unexplained = left[best]
        seeds.append(tries[best])
    return np.array(seeds)


def _unit_rows(rows: Floats) -> Floats:
    unit: Floats = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _TINY)
    return unit
