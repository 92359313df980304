"""From measurements to a conclusion about each concept."""

from dataclasses import dataclass, replace
from typing import Literal

from auditkit import stats, wording
from auditkit_tcav.effects import (
    UNKNOWN,
    Effect,
    Size,
    Trial,
    is_not_zero,
    probability_limit,
    sizes,
    swaying_log_odds,
)
from auditkit_tcav.settings import LEAST_EXAMPLES, TcavContext, TcavSettings
from auditkit_tcav.study import Reading, Study

# The luck of the examples alone can give an effect of about `min_effect`, but hardly twice that.
_TOO_LARGE_TO_DISMISS = 2
# What none of n people shows may still hold for 3 in n.
_RULE_OF_THREE = 3
_TOO_FEW_CASES = "too few test cases leave the size of its effect open"
_WOULD_SWAY = "it is significant, and moves the odds enough to sway a case that is in doubt"

State = Literal["relied on", "small effect", "no reliance found", "unsettled", "not tested"]


@dataclass(frozen=True, eq=False)
class Conclusion:
    concept: str
    state: State
    why: str = ""
    """Why it is unsettled or was not tested."""
    size: Size | None = None
    """The trial's result that it rests on. Without a trial, no size is claimed."""
    reading: Reading | None = None
    """What it rests on where there was no trial."""


def is_significant(reading: Reading, settings: TcavSettings) -> bool:
    return reading.counts and reading.score.p_value <= settings.significance


def conclude(context: TcavContext, study: Study) -> list[Conclusion]:
    return [
        _by_trial(context, study, name)
        if name in study.trials
        else _by_vector(context, study, name)
        for name in context.settings.concepts
    ]


def trial_sizes(context: TcavContext, trial: Trial) -> list[Size]:
    """Those in probability first, then the largest first."""
    settings = context.settings
    found = [size for each in trial.effects for size in sizes(each, settings, context.test.labels)]
    if trial.kind == "swap":
        # Nothing but the concept has changed, so a model's certainty is no excuse.
        odds = [size for size in found if size.kind == "odds"]
        found += [
            replace(s, limit=way * swaying_log_odds(settings)) for s in odds for way in (1, -1)
        ]
    found.sort(key=lambda size: (size.kind == "odds", -round(size.reached, 6), size.limit < 0))
    if trial.either_way is not None:
        found.append(Size("either way", -1, trial.either_way, settings.min_effect))
    return found


def _by_trial(context: TcavContext, study: Study, name: str) -> Conclusion:
    settings, trial = context.settings, study.trials[name]
    found = trial_sizes(context, trial)
    level = settings.significance / len(settings.concepts) / len(trial.effects)

    def verdict(state: State, why: str = "") -> Conclusion:
        return Conclusion(name, state, why, found[0])

    if all(size.change == UNKNOWN for size in found):
        why = "no class has enough test cases both with it and without it"
        return Conclusion(name, "not tested", why if trial.kind == "gap" else _TOO_FEW_CASES)
    shown = next((size for size in found if size.is_shown(level)), None)
    if trial.overall is not None:
        # Given the label, anything else that caused it goes with the inputs, though they hold no
        # trace of it. The gap between all cases with and without it is free of that.
        is_traceless = name in study.vectors and not study.is_learned(name)
        if is_traceless and _is_even_overall(context, trial):
            return verdict("no reliance found")
        if shown and not (
            study.is_learned(name) and any(is_not_zero(gap, level) for gap in trial.overall)
        ):
            why = "the scores differ with it, but no clear trace of it could be shown in the inputs"
            return verdict("unsettled", why)
    if shown:
        return Conclusion(name, "relied on", size=shown)
    is_few = trial.people < _RULE_OF_THREE / settings.min_effect
    if is_few or not all(size.is_ruled_out for size in found):
        return verdict("unsettled", _TOO_FEW_CASES)
    if any(_would_sway(name, e, settings) for e in trial.effects) and _is_certain(context):
        return verdict("unsettled", _WOULD_SWAY)
    # Rounding alone can give a steady difference.
    responds = found[0].reached > 0.01 and is_not_zero(found[0].change, level)
    return verdict("small effect" if responds and trial.kind != "gap" else "no reliance found")


def _is_even_overall(context: TcavContext, trial: Trial) -> bool:
    return all(
        max(map(abs, stats.ends(gap)))
        < probability_limit(context.settings, context.test.labels, effect.position)
        for effect, gap in zip(trial.effects, trial.overall or [], strict=True)
    )


def _is_certain(context: TcavContext) -> bool:
    """Whether even `min_odds_factor` would leave the test cases' probabilities where they are."""
    top = context.outputs(context.test).probabilities.max(axis=1)
    lowered = top / (top + (1 - top) * context.settings.min_odds_factor)
    return bool((top - lowered).mean() < context.settings.min_effect)


def _would_sway(name: str, effect: Effect, settings: TcavSettings) -> bool:
    """Cases of which the model is certain hide an effect that even odds would show."""
    if name not in settings.forbidden or effect.log_odds is None:
        return False
    is_large = abs(effect.log_odds.value) >= swaying_log_odds(settings)
    return is_large and is_not_zero(effect.log_odds, 2 * stats.TAIL)


def _by_vector(context: TcavContext, study: Study, name: str) -> Conclusion:
    """The move along the vector sorts strong pushes from weak ones, and is no measure of size."""
    settings = context.settings
    if why := _why_untested(settings, study, name):
        return Conclusion(name, "not tested", why)
    found = [
        (size, reading, reading.move)
        for reading in study.readings_of(name)
        if reading.counts and reading.move is not None
        for size in sizes(reading.move, settings, context.test.labels)
        # Any large shift lifts unlikely classes and lowers likely ones, so other signs must agree.
        if size.kind != "odds" or reading.score.cosine > 0
        if size.kind != "own" or reading.move.in_others.value < 0
    ]
    found.sort(key=lambda each: (each[0].limit < 0, -each[0].reached))
    significant = [each for each in found if is_significant(each[1], settings)]
    for size, reading, _ in significant:
        if size.is_shown(2 * stats.TAIL):
            return Conclusion(name, "relied on", reading=reading)
    for size, reading, move in significant:
        if not size.is_ruled_out:
            why = "it is significant, and too few cases or examples leave its strength open"
            return Conclusion(name, "unsettled", why, reading=reading)
        if _would_sway(name, move, settings):
            return Conclusion(name, "unsettled", _WOULD_SWAY, reading=reading)
    for size, reading, _ in found:
        limit = _TOO_LARGE_TO_DISMISS * settings.min_effect * (1 if size.limit > 0 else -1)
        doubled = replace(size, kind="others", limit=limit)
        is_forbidden = name in settings.forbidden
        is_open = not doubled.is_ruled_out if is_forbidden else doubled.is_shown(2 * stats.TAIL)
        if size.kind != "odds" and is_open:
            why = "it may push hard, but chance could have given its direction"
            return Conclusion(name, "unsettled", why, reading=reading)
    if name in settings.forbidden and context.subject.kind == "text":
        # One word in a third of the examples can sway the model, and barely turn their vector.
        why = "its examples share no words that could be added to test it directly"
        return Conclusion(name, "unsettled", why, reading=(significant or found)[0][1])
    state: State = "small effect" if significant else "no reliance found"
    return Conclusion(name, state, reading=(significant or found)[0][1])


def _why_untested(settings: TcavSettings, study: Study, name: str) -> str:
    if study.probe is None:
        return "the model has no layer in which to follow its examples"
    contrast = study.contrasts[name]
    if not contrast.is_enough:
        found, side = min([(len(contrast.inside), "with"), (len(contrast.outside), "without")])
        examples = wording.count(found, "distinct example")
        return f"there are too few examples ({examples} {side} it, of {LEAST_EXAMPLES})"
    if not study.is_learned(name):
        return "no layer tells its examples from the others well enough"
    if not any(reading.counts for reading in study.readings_of(name)):
        return "no gradient reaches the layers at which it was learned"
    if len(study.vectors) / (settings.permutations + 1) > settings.significance:
        needed = round(len(study.vectors) / settings.significance)
        return f"a significant result takes at least {needed:,} permutations"
    return ""
