"""Whether the model does better than guessing.

The AUC decides this, because neither rare classes nor a cost-driven threshold move it.
"""

from math import sqrt

from auditkit import stats, wording
from auditkit.plugin import Finding

_CHANCE = 0.5
_NEGLIGIBLE = 0.55
_USEFUL = 0.7
_ONE_IN_A_THOUSAND = 3.09


def judge_skill(auc: stats.Auc | None) -> tuple[list[Finding], list[str]]:
    """A finding where the test rules skill out; a doubt where it is too small to tell."""
    if auc is None:
        return [], [
            "All test cases have the same class, so they cannot show that the model tells "
            "classes apart."
        ]
    measured = auc.estimate()
    low, high = measured.low or 0.0, measured.high or 0.0
    stated = f"its AUC is {wording.estimate(measured)}, where guessing gives 0.5"
    if high < _CHANCE:
        message = f"The model ranks the test cases worse than guessing: {stated}."
    elif high < _NEGLIGIBLE or (low <= _CHANCE and high < _USEFUL):
        message = f"The model does little or no better than guessing on the test cases: {stated}."
    elif auc.value - _CHANCE < _ONE_IN_A_THOUSAND * sqrt(auc.chance_spread):
        return [], [
            f"The test cases are too few to be sure that the model beats guessing: {stated}."
        ]
    else:
        return [], []
    action = (
        "Do not use the model. Check that the weights, the order of the classes and the "
        "preprocessing are the right ones; if they are, train it again."
    )
    return [
        Finding(code="performance.no_skill", severity="critical", message=message, action=action)
    ], []
