"""What having a concept does to a class, and the sizes from which that counts as reliance."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from auditkit import stats
from auditkit.plugin import Estimate, Floats, Indices
from auditkit_tcav.settings import LEAST_CASES, TcavSettings

UNKNOWN = Estimate(value=0, low=-1, high=1)
"""A change in probability that there are too few cases to measure."""
RARE_BELOW = 0.2
"""Of an even share of the test cases: 10% with two classes."""
Z_95 = float(special.ndtri(1 - stats.TAIL))


@dataclass(frozen=True)
class Effect:
    position: int
    """The class."""
    in_others: Estimate
    """The change in its probability, in cases of other classes."""
    in_own: Estimate
    """The same in its own cases, where the probability has room to fall."""
    log_odds: Estimate | None
    """In cases of other classes."""


@dataclass(frozen=True)
class Trial:
    """A concept's effect, measured on the model's own outputs for real inputs."""

    kind: Literal["swap", "stamp", "words", "gap"]
    effects: list[Effect]
    cases: int
    people: int
    either_way: Estimate | None = None
    """The mean size of a case's change in probability, so that rises and falls do not cancel."""
    overall: list[Estimate] | None = None
    """For a gap: that in each class's probability, with no regard to the cases' labels."""


@dataclass(frozen=True)
class Size:
    """One way in which a concept can be large enough to matter."""

    kind: Literal["others", "own", "odds", "either way"]
    position: int
    change: Estimate
    limit: float
    """Below zero for a fall."""

    @property
    def reached(self) -> float:
        """1 at the limit."""
        return self.change.value / self.limit

    @property
    def is_ruled_out(self) -> bool:
        most = max(end / self.limit for end in stats.ends(self.change))
        return self.reached < 1 and most < (2 if self.kind == "own" else 1)

    def is_shown(self, level: float) -> bool:
        """Among many classes with few cases each, one's own fall often passes the limit by luck."""
        least = min(end / self.limit for end in stats.ends(self.change))
        return (least if self.kind == "own" else self.reached) >= 1 and is_not_zero(
            self.change, level
        )


def is_not_zero(change: Estimate, level: float) -> bool:
    """By a two-sided test, on the arm of the interval that points to zero."""
    low, high = stats.ends(change)
    arm = change.value - low if change.value > 0 else high - change.value
    return bool(abs(change.value) > arm / Z_95 * special.ndtri(1 - level / 2))


def probability_limit(settings: TcavSettings, labels: Indices, position: int) -> float:
    """A concept can treble the risk of a rare outcome, and add only two points to it."""
    counts = np.bincount(labels)
    prevalence = float(counts[position] / counts[counts > 0].mean())
    return settings.min_effect * min(prevalence / RARE_BELOW, 1)


def swaying_log_odds(settings: TcavSettings) -> float:
    """What moves a case at even odds by `min_effect`."""
    return float(special.logit(min(0.5 + settings.min_effect, 1)))


def sizes(effect: Effect, settings: TcavSettings, labels: Indices) -> list[Size]:
    at, limit = effect.position, probability_limit(settings, labels, effect.position)
    found = [
        Size("others", at, effect.in_others, limit),
        Size("own", at, effect.in_own, -settings.min_effect),
    ]
    if limit < settings.min_effect:
        found.append(Size("others", at, effect.in_others, -limit))
    if effect.log_odds is not None:
        found.append(Size("odds", at, effect.log_odds, math.log(settings.min_odds_factor)))
    return found


def paired_effect(
    position: int, changes: Floats, labels: Indices, people: Indices | None
) -> Effect:
    """`changes` is ``[cases, 2]`` in probability and log-odds, or ``[cases, 1]`` without logits."""

    def mean(column: int, cases: stats.Flags) -> Estimate | None:
        if cases.sum() < LEAST_CASES or column >= changes.shape[1]:
            return None
        return mean_change(changes[cases, column], None if people is None else people[cases])

    own = labels == position
    return Effect(position, mean(0, ~own) or UNKNOWN, mean(0, own) or UNKNOWN, mean(1, ~own))


def mean_change(changes: Floats, people: Indices | None) -> Estimate | None:
    """A few cases near the boundary drive the mean, so Student's interval would fall short.

    This one allows for one more case at either extreme. A single person gives none.
    """
    if count_people(people, len(changes)) < 2:
        return None
    least, width = float(changes.min()), float(np.ptp(changes))
    scaled = (changes - least) / (width or 1)
    spread = stats.variance((scaled - scaled.mean()) / len(scaled), people)
    found = stats.bounded(float(scaled.mean()), spread, stats.effective_people(len(scaled), people))
    value, low, high = (least + width * end for end in (found.value, *stats.ends(found)))
    return Estimate(value=value, low=low, high=high)


def count_people(people: Indices | None, cases: int) -> int:
    return cases if people is None else len(np.unique(people))
