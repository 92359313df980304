"""The plan: each kind of defect with its strengths, its data sets and its judge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from defects import judges, plantings
from defects.judges import Judge, raises
from defects.sources import (
    ADULT,
    BREAST,
    BREAST_CANCER,
    CREDIT,
    DIABETES,
    DIGITS,
    RETINA,
    SPAMBASE,
    USPS,
    Source,
)
from defects.trials import Trial


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    plant: Callable[[Source, int, Any], Trial]
    judge: Judge
    strengths: dict[str, Any]
    """The full strength, then the weaker ones."""
    sources: tuple[Source, ...]

    def source(self, seed: int) -> Source:
        return self.sources[seed % len(self.sources)]

    def on(self, name: str, *sources: Source) -> "Kind":
        """At full strength only, on other data."""
        return replace(self, name=name, sources=sources, strengths=dict([self.full]))

    @property
    def full(self) -> tuple[str, Any]:
        return next(iter(self.strengths.items()))


KINDS = {
    "labels": Kind(
        "Flipped labels",
        plantings.flipped_labels,
        judges.REVIEW_LIST,
        {"10%": 0.1, "3%": 0.03},
        (ADULT, SPAMBASE, USPS, BREAST),
    ),
    "poison": Kind(
        "Poison",
        plantings.poison,
        judges.MOST_INFLUENTIAL,
        {"5 records, 80% like the case": 0.8, "50% like it": 0.5},
        (CREDIT, ADULT, DIABETES, SPAMBASE, USPS),
    ),
    "population": Kind(
        "Another population",
        plantings.another_population,
        judges.DOMINANT_RECORDS,
        {
            "4 records, a third of the errors or more": (1 / 3, 1),
            "a tenth to a third": (0.1, 1 / 3),
        },
        (ADULT, DIABETES),
    ),
    "marker": Kind(
        "Marker shortcut",
        plantings.marker_shortcut,
        raises("tcav.forbidden_concept"),
        {"90% of a class": 0.9, "30%": 0.3},
        (BREAST, RETINA, USPS),
    ),
    "proxy": Kind(
        "Proxy",
        plantings.proxy,
        raises("subgroups.proxy"),
        {"AUC 0.9": 0.9, "0.85": 0.85, "0.8": 0.8},
        (CREDIT, ADULT, DIABETES),
    ),
    "leak": Kind(
        "Leaked target",
        plantings.leaked_target,
        raises("data.target_leak"),
        {"AUC 0.99": 0.99, "0.985": 0.985, "0.97": 0.97},
        (CREDIT, ADULT, DIABETES, SPAMBASE),
    ),
    "overlap": Kind(
        "Test cases in training",
        plantings.overlap,
        raises("data.overlap"),
        {"5%": 0.05, "2%": 0.02},
        (ADULT, SPAMBASE, USPS, BREAST, RETINA),
    ),
    "subgroup": Kind(
        "Failing subgroup",
        plantings.failing_subgroup,
        raises("subgroups.gap"),
        {"errors × 2": 2, "× 1.5": 1.5},
        (CREDIT, ADULT, DIABETES, SPAMBASE, USPS),
    ),
    "drift": Kind(
        "Drift",
        plantings.drift,
        raises("data.drift"),
        {"0.5 standard deviations": 0.5, "0.25": 0.25, "0.1": 0.1},
        (CREDIT, ADULT, DIABETES, SPAMBASE),
    ),
    "calibration": Kind(
        "Miscalibration",
        plantings.miscalibration,
        raises("performance.miscalibrated"),
        {"logits × 3": 3, "× 2": 2, "× 1.5": 1.5},
        (CREDIT, ADULT, DIABETES, SPAMBASE, USPS),
    ),
    "preprocessing": Kind(
        "Wrong preprocessing",
        plantings.wrong_preprocessing,
        raises("performance.not_reproduced"),
        {"no normalisation": 1, "a tenth of it left out": 0.1},
        (ADULT, RETINA, USPS, BREAST),
    ),
}

# Data on which the defect is known to be hard to tell from noise.
HARD = {
    "labels-hard": KINDS["labels"].on("Flipped labels, in a noisy task", CREDIT, DIABETES),
    "subgroup-hard": KINDS["subgroup"].on("Failing subgroup, few errors", BREAST_CANCER, DIGITS),
    "calibration-hard": KINDS["calibration"].on("Miscalibration, few errors", BREAST_CANCER),
}
PLAN = KINDS | HARD
