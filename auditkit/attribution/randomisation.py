"""Attributions that survive scrambling the weights say nothing about what was learned.

The test is that of Adebayo et al. (2018), "Sanity Checks for Saliency Maps".
"""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from auditkit import wording
from auditkit.evidence.records import Check
from auditkit.subject.arrays import Floats

if TYPE_CHECKING:
    from auditkit.subject.network import Network

ROUNDS = 4
GREATEST_SIMILARITY = 0.8
_SPARE_ROUNDS = 3


def scrambled(network: "Network", rng: np.random.Generator) -> "Network":
    """A copy whose weights have random signs: each layer keeps its scale and loses its meaning."""
    twin = copy.copy(network)
    twin.module = copy.deepcopy(network.module)
    for weights in twin.module.parameters():
        if weights.is_floating_point():
            bits = np.unpackbits(np.frombuffer(rng.bytes(weights.numel() // 8 + 1), np.uint8))
            signs = 1 - 2 * bits[: weights.numel()].view(np.int8)
            weights.data.mul_(weights.new_tensor(signs).view(weights.shape))
    return twin


def randomisation_checks(
    network: "Network",
    originals: Sequence[Floats],
    attribute: Callable[["Network", int], Floats],
    rng: np.random.Generator,
) -> list[Check]:
    """Repeat each of the `originals`, by its position, under a newly scrambled network."""
    if not originals or next(network.module.parameters(), None) is None:
        return []

    def similarity(at: int) -> float:
        return _rank_correlation(originals[at], attribute(scrambled(network, rng), at))

    found = [similarity(at) for at in range(len(originals))]
    if np.mean(found) >= GREATEST_SIMILARITY:  # a few parts can fall in the same order by chance
        found += [similarity(at % len(originals)) for at in range(_SPARE_ROUNDS * len(originals))]
    mean = float(np.mean(found))
    return [
        Check(
            name="randomisation",
            passed=mean < GREATEST_SIMILARITY,
            value=mean,
            limit=GREATEST_SIMILARITY,
            message="With the network's weights scrambled, the values have a rank correlation of "
            f"{wording.number(mean, 2)} with the real ones, on "
            f"{wording.count(len(originals), 'case')}. It must be below {GREATEST_SIMILARITY}.",
        )
    ]


def _rank_correlation(first: Floats, second: Floats) -> float:
    """Spearman's. Values that are all alike have no order to share."""
    ranks = pd.DataFrame({"first": first, "second": second}).rank().to_numpy()
    return float(np.corrcoef(ranks.T)[0, 1]) if np.ptp(ranks, axis=0).all() else 0.0
