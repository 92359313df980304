"""Whether the model does better than guessing.

For classes the AUC decides this, because neither rare classes nor a cost-driven threshold move it.
"""

from collections.abc import Sequence
from math import sqrt

from auditkit import stats, wording
from auditkit.plugin import Estimate, Examination, Finding, Result

_CHANCE = 0.5
_NEGLIGIBLE_AUC, _USEFUL_AUC = 0.55, 0.7
_NEGLIGIBLE_FIT, _USEFUL_FIT = 0.01, 0.1
_ONE_IN_A_THOUSAND = 3.09
_NO_SKILL = Examination(
    sought="A model that does no better than guessing", covers=["no_skill"], required=True
)


def skill_at_classes(auc: stats.Auc | None, cases: int) -> Result:
    """A finding where the test rules skill out; a doubt where it is too small to tell."""
    if auc is None:
        why = "have the same class, so they cannot show that the model tells classes apart"
        return _unsettled(f"All test cases {why}.", cases)
    measured = auc.estimate()
    low, high = stats.ends(measured)
    stated = f"its AUC is {wording.estimate(measured)}, where guessing gives 0.5"
    causes = "the weights, the order of the classes and the preprocessing"
    if high < _CHANCE:
        return _none(f"ranks the test cases worse than guessing: {stated}", causes, cases)
    if high < _NEGLIGIBLE_AUC or (low <= _CHANCE and high < _USEFUL_AUC):
        fault = f"does little or no better than guessing on the test cases: {stated}"
        return _none(fault, causes, cases)
    if auc.value - _CHANCE < _ONE_IN_A_THOUSAND * sqrt(auc.chance_spread):
        return _too_few(f"guessing: {stated}", cases)
    return _settled(cases)


def skill_at_amounts(fit: Estimate | None, gains: Sequence[Estimate], cases: int) -> Result:
    """Any of the `gains` over a fixed guess will do: a model may aim at the mean or the median."""
    if fit is None:
        why = "have the same amount, so they cannot show the model's skill"
        return _unsettled(f"All test cases {why}.", cases)
    stated = f"its R² is {wording.estimate(fit)}, where always predicting the average gives 0"
    causes = "the weights, the preprocessing and the target's units"
    if fit.low is None or fit.high is None:
        return _too_few(f"a fixed guess: {stated}", cases)
    if fit.low <= 0 and any((gain.low or 0) > 0 for gain in gains):
        return _settled(cases)
    if fit.high < 0:
        return _none(f"does worse than a fixed guess on the test cases: {stated}", causes, cases)
    if fit.high < _NEGLIGIBLE_FIT or (fit.low <= 0 and fit.high < _USEFUL_FIT):
        return _none(f"does little or no better than a fixed guess: {stated}", causes, cases)
    return _too_few(f"a fixed guess: {stated}", cases) if fit.low <= 0 else _settled(cases)


def _settled(cases: int) -> Result:
    return Result(examined=[_NO_SKILL.model_copy(update={"cases": cases})])


def _too_few(rival: str, cases: int) -> Result:
    return _unsettled(f"The test cases are too few to be sure that the model beats {rival}.", cases)


def _unsettled(note: str, cases: int) -> Result:
    update = {"cases": cases, "extent": "partial", "note": note}
    return Result(examined=[_NO_SKILL.model_copy(update=update)])


def _none(fault: str, causes: str, cases: int) -> Result:
    finding = Finding(
        code="performance.no_skill",
        severity="critical",
        message=f"The model {fault}.",
        action=f"Do not use the model. Check that {causes} are the right ones; if they are, train "
        "it again.",
    )
    return _settled(cases) + Result(findings=[finding])
