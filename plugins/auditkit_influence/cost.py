"""What tracing all of a network's layers costs, in multiplications for one pass over the data."""

from math import inf
from typing import TYPE_CHECKING

from auditkit_influence.settings import InfluenceContext

if TYPE_CHECKING:
    from auditkit_influence.layers.tapped import Tapped

QUICK = 2e9
"""All the passes then take a few seconds."""
SMALL_NETWORK = 1_000_000
_FOR_NAMED_CASES = 1e11
_READING_A_CASE = 1e5


def budget(context: InfluenceContext) -> float:
    """Decisions that the user asks about are worth minutes, and in a small network any wait."""
    if not context.has_named_cases:
        return QUICK
    return inf if _parameters(context) <= SMALL_NETWORK else _FOR_NAMED_CASES


def least(context: InfluenceContext) -> float:
    """A first guess, which spares a look at the layers of a network that is far too large."""
    parameters = _parameters(context)
    return 0 if parameters <= SMALL_NETWORK else parameters * len(context.train)


def through(tapped: "Tapped", cases: int) -> float:
    layers = tapped.layers.values()
    each_case = sum(layer.size * layer.positions for layer in layers) + _READING_A_CASE
    eigenvectors = sum(layer.shape[1] ** 3 + layer.shape[2] ** 3 for layer in layers) / 10
    return cases * each_case + eigenvectors


def _parameters(context: InfluenceContext) -> int:
    network = context.subject.model.network
    assert network is not None
    return sum(parameter.numel() for parameter in network.module.parameters())
