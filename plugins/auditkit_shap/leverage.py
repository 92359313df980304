"""Which coalitions to try, and the linear map from their scores to Shapley values.

Coalitions come in complementary pairs, and every size is equally likely, which samples each by
its leverage in the Shapley regression (Musco and Witter, 2025). Each pair then corrects the fit
made without it. That removes the regression's bias, which averaging many small fits would keep.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from auditkit.attribution.tables import Masks
from auditkit.plugin import Floats

_RIDGE = 1e-7


@dataclass(frozen=True, eq=False)
class Design:
    masks: Masks
    """The full coalition and the sampled ones; then their complements, in the same order."""
    operator: Floats
    """``[players, pairs]``, applied to each coalition's score less its complement's."""
    exact: bool

    def values(self, scores: Floats) -> Floats:
        half = len(scores) // 2
        return self.operator @ (scores[:half] - scores[half:])


def runs_needed(players: int, pairs: int) -> int:
    return 2**players if _enumerates(players, pairs) else 2 * pairs + 2


def design(players: int, pairs: int, rng: np.random.Generator) -> Design:
    """Sample so many pairs, or take every coalition where that costs no more."""
    if _enumerates(players, pairs):
        return _enumeration(players)
    sizes = rng.integers(1, players, pairs)[:, None]
    masks = rng.permuted(np.arange(players) < sizes, axis=1)
    scale = np.sqrt(players / (sizes * (players - sizes)))
    rows = scale * (masks - sizes / players)
    # Adding a constant to every entry fills the one direction that the rows never reach.
    gram = rows.T @ rows + 1 / players + _RIDGE * np.eye(players)
    fit = np.linalg.inv(gram) @ rows.T
    leverage = np.einsum("ij,ji->i", rows, fit)
    correction = ((players - 1) * rows.T - fit) / (pairs * (1 - leverage))
    weights = (fit + correction - correction @ rows @ fit) * scale.T
    whole = 1 / players - weights @ (sizes / players - 0.5)
    return Design(_paired(masks), np.hstack([whole, weights / 2]), exact=False)


def _enumerates(players: int, pairs: int) -> bool:
    return bool(2 ** int(players - 1) - 1 <= pairs)


def _enumeration(players: int) -> Design:
    masks = (np.arange(1, 2 ** (players - 1))[:, None] >> np.arange(players) & 1).astype(bool)
    sizes = masks.sum(axis=1)
    inside = special.beta(sizes, players - sizes + 1)
    outside = special.beta(sizes + 1, players - sizes)
    weights = np.where(masks.T, inside, -outside)
    whole = np.full((players, 1), 1 / players)
    return Design(_paired(masks), np.hstack([whole, weights]), exact=True)


def _paired(masks: Masks) -> Masks:
    first = np.vstack([np.ones(masks.shape[1], dtype=bool), masks])
    return np.vstack([first, ~first])
