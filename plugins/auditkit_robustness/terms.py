"""What counts as a change in the model's answer, and the words for it."""

from dataclasses import dataclass

from auditkit.plugin import Subject

FAR = 0.25
"""A predicted amount has shifted if it moves by more than this share of the amounts' spread."""


@dataclass(frozen=True)
class Terms:
    answer: str = "decision"
    move: str = "flip"
    moved: str = "flipped"
    outputs: str = "probabilities"
    output_unit: str = ""
    quality: str = "accuracy"
    counted: str = "decision changed"
    caveat: str = "Some cases lie near the boundary of any model, so a few flips are normal."
    definition: str = ""


def terms_for(subject: Subject) -> Terms:
    if not subject.is_regression:
        return Terms()
    far = subject.amount(FAR * subject.regression.spread)
    return Terms(
        answer="prediction",
        move="shift",
        moved="shifted",
        outputs="predictions",
        output_unit=" of the amounts' standard deviation",
        quality="mean absolute error",
        counted=f"prediction moved by more than {far}",
        caveat="A smaller move is not counted as a shift, although it may matter in your use.",
        definition=f" A shift is a move of more than {far}, which is {FAR:.0%} of the amounts' "
        "standard deviation.",
    )
