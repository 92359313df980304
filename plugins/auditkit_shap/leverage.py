"""Which coalitions to try, and the linear map from their scores to Shapley values.

Coalitions come in complementary pairs, and every size is equally likely, which samples each by
its leverage in the Shapley regression (Musco and Witter, 2025). Each pair then corrects the fit
made without it. That removes the regression's bias, which averaging many small fits would keep.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from auditkit import stats
from auditkit.attribution.draws import coalitions
from auditkit.attribution.tables import Masks
from auditkit.plugin import Floats

_RIDGE = 1e-7


@dataclass(frozen=True, eq=False)
class Design:
    masks: Masks
    """The full coalition and the sampled ones; then their complements, in the same order."""
    operator: Floats
    """``[players, pairs]``, applied to each coalition's score less its complement's."""
    rows: Floats | None = None
    """The regression's centred coalitions, weighted. None where every coalition is taken."""

    @property
    def exact(self) -> bool:
        return self.rows is None

    def values(self, scores: Floats) -> Floats:
        half = len(scores) // 2
        return self.operator @ (scores[:half] - scores[half:])


def reaches(plan: Design, scores: Floats) -> Floats:
    """Half the 95% interval of each value, from what the regression leaves unexplained."""
    if plan.rows is None:
        return np.zeros(len(plan.operator))
    half, (pairs, players) = len(scores) // 2, plan.rows.shape
    signs = 2.0 * plan.masks[1:half] - 1
    left = (scores[:half] - scores[half:])[1:] - signs @ plan.values(scores)
    leverage = np.einsum("ij,ji->i", plan.rows, _fit(plan.rows))
    variance = np.square(plan.operator[:, 1:]) @ np.square(left / (1 - leverage))
    return np.asarray(special.stdtrit(pairs - players + 1, 1 - stats.TAIL) * np.sqrt(variance))


def runs_needed(players: int, pairs: int) -> int:
    return 2**players if enumerates(players, pairs) else 2 * pairs + 2


def design(players: int, pairs: int, rng: np.random.Generator) -> Design:
    """Sample so many pairs, or take every coalition where that costs no more."""
    if enumerates(players, pairs):
        return enumeration(players)
    return design_on(coalitions(players, pairs, rng))


def design_on(masks: Masks) -> Design:
    """For masks from `coalitions`."""
    (pairs, players), sizes = masks.shape, masks.sum(axis=1, keepdims=True)
    scale = np.sqrt(players / (sizes * (players - sizes)))
    rows = scale * (masks - sizes / players)
    fit = _fit(rows)
    leverage = np.einsum("ij,ji->i", rows, fit)
    correction = ((players - 1) * rows.T - fit) / (pairs * (1 - leverage))
    weights = (fit + correction - correction @ rows @ fit) * scale.T
    whole = 1 / players - weights @ (sizes / players - 0.5)
    return Design(_paired(masks), np.hstack([whole, weights / 2]), rows)


def _fit(rows: Floats) -> Floats:
    players = rows.shape[1]
    # Adding a constant to every entry fills the one direction that the rows never reach.
    fit: Floats = np.linalg.inv(rows.T @ rows + 1 / players + _RIDGE * np.eye(players)) @ rows.T
    return fit


def enumerates(players: int, pairs: int) -> bool:
    return bool(2 ** int(players - 1) - 1 <= pairs)


def enumeration(players: int) -> Design:
    masks = (np.arange(1, 2 ** (players - 1))[:, None] >> np.arange(players) & 1).astype(bool)
    sizes = masks.sum(axis=1)
    inside = special.beta(sizes, players - sizes + 1)
    outside = special.beta(sizes + 1, players - sizes)
    weights = np.where(masks.T, inside, -outside)
    whole = np.full((players, 1), 1 / players)
    return Design(_paired(masks), np.hstack([whole, weights]))


def _paired(masks: Masks) -> Masks:
    first = np.vstack([np.ones(masks.shape[1], dtype=bool), masks])
    return np.vstack([first, ~first])
