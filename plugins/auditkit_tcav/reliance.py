"""From measurements to a conclusion about each concept."""

import math
from dataclasses import dataclass
from typing import Literal

from auditkit import wording
from auditkit.plugin import Estimate
from auditkit_tcav.settings import LEAST_EXAMPLES, TcavSettings
from auditkit_tcav.study import Reading, Study

# The luck of the examples alone can give an effect of about `min_effect`, but hardly twice that.
_TOO_LARGE_TO_DISMISS = 2
RARE_BELOW = 0.2
"""Of an even share of the test cases: 10% with two classes."""


@dataclass(frozen=True, eq=False)
class Conclusion:
    concept: str
    state: Literal["relied on", "small effect", "no reliance found", "unsettled", "not tested"]
    reading: Reading | None = None
    """The one that the conclusion rests on, or else the one with the largest effect."""
    why: str = ""
    """Why it is unsettled or was not tested."""


def is_significant(reading: Reading, settings: TcavSettings) -> bool:
    return reading.counts and reading.score.p_value <= settings.significance


def shift(reading: Reading) -> Estimate:
    """A rise shows in the other classes' cases, and a fall in the class's own."""
    return reading.effect if reading.effect.value >= 0 else reading.own_effect


def is_relied_on(reading: Reading, settings: TcavSettings) -> bool:
    large = moves_probability(reading, settings) or _multiplies_odds(reading, settings)
    return is_significant(reading, settings) and large


def moves_probability(reading: Reading, settings: TcavSettings) -> bool:
    """A concept can treble the risk of a rare outcome, and add only two points to it."""
    large = abs(shift(reading).value) >= settings.min_effect
    if reading.prevalence < RARE_BELOW:
        large |= abs(reading.effect.value) >= settings.min_effect * reading.prevalence / RARE_BELOW
    return large and _size_range(reading)[0] > 0


def _multiplies_odds(reading: Reading, settings: TcavSettings) -> bool:
    """Any large shift lifts the odds of unlikely classes, so the gradients must agree."""
    rise = reading.log_odds_effect
    large = rise.value >= math.log(settings.min_odds_factor) and (rise.low or 0) > 0
    return large and reading.score.cosine > 0


def _would_sway(reading: Reading, settings: TcavSettings) -> bool:
    """Cases of which the model is certain hide an effect that even odds would show."""
    return math.tanh(abs(reading.log_odds_effect.value) / 2) / 2 >= settings.min_effect


def conclude(study: Study, settings: TcavSettings) -> list[Conclusion]:
    by_concept: dict[str, list[Reading]] = {name: [] for name in study.contrasts}
    for reading in study.readings:
        by_concept[reading.concept].append(reading)
    return [_conclude(name, readings, study, settings) for name, readings in by_concept.items()]


def _conclude(
    name: str, readings: list[Reading], study: Study, settings: TcavSettings
) -> Conclusion:
    def untested(why: str) -> Conclusion:
        return Conclusion(name, "not tested", why=why)

    contrast = study.contrasts[name]
    if not contrast.is_enough:
        sides = [(len(contrast.inside), "with"), (len(contrast.outside), "without")]
        found, side = min(sides)
        examples = wording.count(found, "distinct example")
        return untested(f"there are too few examples ({examples} {side} it, of {LEAST_EXAMPLES})")
    if not any(vector.learned for vector in study.vectors[name].values()):
        return untested("no layer tells its examples from the others well enough")
    if not (counted := [reading for reading in readings if reading.counts]):
        return untested("no gradient reaches the layers at which it was learned")
    if len(study.vectors) / (settings.permutations + 1) > settings.significance:
        needed = round(len(study.vectors) / settings.significance)
        return untested(f"a significant result takes at least {needed:,} permutations")

    counted.sort(key=lambda reading: (reading.effect.value < 0, -abs(shift(reading).value)))
    for reading in counted:
        if is_relied_on(reading, settings):
            return Conclusion(name, "relied on", reading)
    for reading in counted:
        least, most = _size_range(reading)
        size = abs(shift(reading).value)
        if is_significant(reading, settings) and most >= settings.min_effect:
            why = "it is significant, and too few test cases leave the size of its effect open"
            return Conclusion(name, "unsettled", reading, why)
        if least > 0 and size >= _TOO_LARGE_TO_DISMISS * settings.min_effect:
            why = "its effect is large, but chance could have given its direction"
            return Conclusion(name, "unsettled", reading, why)
        is_forbidden = name in settings.forbidden
        if is_forbidden and is_significant(reading, settings) and _would_sway(reading, settings):
            why = "it is significant, and moves the odds enough to sway a case that is in doubt"
            return Conclusion(name, "unsettled", reading, why)
    for reading in counted:
        if is_significant(reading, settings):
            return Conclusion(name, "small effect", reading)
    return Conclusion(name, "no reliance found", max(counted, key=lambda r: r.effect.value))


def _size_range(reading: Reading) -> tuple[float, float]:
    """The interval of the shift, counted in the direction of the effect."""
    moved = shift(reading)
    if moved.low is None or moved.high is None:
        return -1, 1
    return (moved.low, moved.high) if reading.effect.value >= 0 else (-moved.high, -moved.low)
