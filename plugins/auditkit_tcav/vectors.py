"""Encode the examples, and learn each concept's vector at each layer."""

from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from auditkit.plugin import Estimate, Floats
from auditkit_tcav import store
from auditkit_tcav.examples import Contrast, Fingerprint, Part, Pool, fingerprints, without_copies
from auditkit_tcav.probes import Probe
from auditkit_tcav.ridge import Ridge, held_out, resampled_directions
from auditkit_tcav.settings import TcavContext
from auditkit_tcav.store import Store, in_waves

_REFITS = 8


@dataclass(frozen=True, eq=False)
class Vector:
    weights: Floats
    """The unit vector as a sum of the pool's examples."""
    direction: Floats
    """The same in the layer's own space."""
    gap: float
    """How far along it the concept's examples lie beyond the others, on average."""
    baseline: float
    """Where along it those others lie."""
    accuracy: Estimate
    learned: bool
    margins: Floats
    """For each of the concept's examples, held out: above zero where it was recognised."""

    def is_in(self, activations: Floats) -> "np.typing.NDArray[np.bool_]":
        """Which cases lie nearer to the concept's examples than to the others."""
        return activations @ self.direction > self.baseline + self.gap / 2


@dataclass(frozen=True, eq=False)
class Move:
    vector: Vector
    shifts: Floats
    """``[fits, width]``: from the others to the concept's examples. The first fit uses all."""


def encode_pool(
    context: TcavContext, probe: Probe, pool: Pool
) -> tuple[dict[str, Store], dict[str, Contrast]]:
    """Send each example through the model once, for all layers, and leave out the copies."""
    encode, (first, *shards) = partial(_encode, probe), pool.shards(probe.batch_size)
    opening = encode(first)
    row_bytes = sum(4 * rows.shape[1] for rows in opening[0].values())
    on_disk = row_bytes * len(pool) > store.MEMORY_BYTES
    stores = {layer: Store(len(pool), rows[0], on_disk) for layer, rows in opening[0].items()}
    waves = in_waves(context, encode, shards, row_bytes * probe.batch_size, "Reading the concepts")
    prints: list[Fingerprint | None] = []
    for activations, marks in chain([opening], chain.from_iterable(waves)):
        prints += marks
        for layer, rows in activations.items():
            stores[layer].append(rows)
    return stores, without_copies(pool, prints)


def _encode(probe: Probe, part: Part) -> tuple[dict[str, Floats], list[Fingerprint | None]]:
    batch = part.inputs.take(part.rows)
    return probe.activations(batch), fingerprints(part, batch)


def learn_vectors(
    context: TcavContext, layer: Store, gram: Floats, contrasts: dict[str, Contrast]
) -> dict[str, Vector]:
    weights = np.array([Ridge(gram, c.members, c.labels).direction() for c in contrasts.values()])
    vectors = {}
    for (name, contrast), own, direction in zip(
        contrasts.items(), weights, layer.combine(weights), strict=True
    ):
        positions = gram @ own
        outside = float(positions[contrast.outside].mean())
        rng = context.rng(f"folds/{name}")
        accuracy, margins = held_out(gram, contrast.members, contrast.labels, rng)
        vectors[name] = Vector(
            own,
            direction,
            gap=float(positions[contrast.inside].mean()) - outside,
            baseline=outside + float(layer.origin.astype(np.float64) @ direction),
            accuracy=accuracy,
            learned=is_learned(context, accuracy),
            margins=margins[: len(contrast.inside)],
        )
    return vectors


def is_learned(context: TcavContext, accuracy: Estimate) -> bool:
    return accuracy.value >= context.settings.min_accuracy and (accuracy.low or 0) > 0.5


def plan_move(
    context: TcavContext, name: str, contrast: Contrast, vector: Vector, layer: Store, gram: Floats
) -> Move:
    """To clear a forbidden concept, the luck of its examples must be known, so it is refitted."""
    shifts = vector.gap * vector.direction[None]
    if name in context.settings.forbidden and vector.learned:
        rng = context.rng(f"moves/{name}")
        weights = resampled_directions(gram, contrast.members, contrast.labels, _REFITS, rng)
        positions = weights @ gram
        gaps = positions[:, contrast.inside].mean(1) - positions[:, contrast.outside].mean(1)
        shifts = np.vstack([shifts, layer.combine(gaps[:, None] * weights)])
    return Move(vector, shifts)
