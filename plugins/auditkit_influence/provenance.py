"""Was the model trained on the given training cases? Every claim of influence rests on that."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from auditkit import stats
from auditkit.plugin import Dataset, Examination, Floats
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.head.least_squares import LeastSquares
from auditkit_influence.head.optimum import Optimum
from auditkit_influence.settings import InfluenceContext

_SIGNIFICANCE = 0.01
_NOT_SHOWN = "it is not shown that the model was trained on the given training cases"


@dataclass(frozen=True)
class Provenance:
    doubt: str = ""
    """A sentence on why it is not shown. Empty if it is."""

    def hedge(self, sentence: str) -> str:
        """Make a claim about the training cases conditional, unless they are shown to be its."""
        if not self.doubt:
            return sentence
        return f"If the model was trained on the given cases, {sentence[0].lower()}{sentence[1:]}"

    def opening(self, sentence: str) -> str:
        """`hedge`, with the reason first."""
        return f"{self.doubt} {self.hedge(sentence)}".strip()


def provenance(context: InfluenceContext) -> Provenance:
    return context.shared(_establish)


def blind_spot(context: InfluenceContext, left_out: str | None, is_exact: bool = True) -> str:
    """Why finding nothing would prove nothing, as part of a sentence. Empty if it would."""
    if left_out:
        return f"it leaves out {left_out}"
    if provenance(context).doubt:
        return _NOT_SHOWN
    return "" if is_exact else "its refits are not what training afresh would give"


def searched(sought: str, covers: list[str], cases: int, flaw: str) -> Examination:
    """The record of a search, which is partial if it has a `flaw`, such as a `blind_spot`."""
    note = f"The search for {sought[0].lower()}{sought[1:]} is incomplete: {flaw}."
    return Examination(
        sought=sought,
        covers=covers,
        cases=cases,
        extent="partial" if flaw else "full",
        note=note if flaw else "",
    )


def _establish(context: InfluenceContext) -> Provenance:
    optimum, is_sought = _optimum(context)
    if optimum is not None and optimum.shows_fit:
        return Provenance()
    if optimum is not None and is_sought and optimum.is_near:
        return Provenance(
            "The model is near a fit to the given training cases, but not near enough to show "
            "that it was trained on them all."
        )
    if optimum is not None and is_sought:
        return Provenance(
            "The model is not a fit to the given training cases: it was trained on other data or "
            "with case weights, or it stopped early."
        )
    # Test cases may simply be harder, so a gap in the loss is never proof.
    if _fits_train_better(context):
        return Provenance(
            "The model fits the given training cases better than the test cases, which suggests "
            "that it was trained on them but does not prove it."
        )
    return Provenance(
        "Nothing shows that the model was trained on the given training cases: it does not fit "
        "them clearly better than the test cases."
    )


def _optimum(context: InfluenceContext) -> tuple[Optimum | None, bool]:
    """Also whether the model's solver is known to seek it."""
    head = context.subject.model.head
    if head is None:
        return None, False
    if context.subject.is_regression:
        fit = context.shared(LeastSquares)
        return fit.optimum, fit.seeks_optimum
    return context.shared(HeadEstimator).optimum, head.objective is not None


def _fits_train_better(context: InfluenceContext) -> bool:
    """Welch's test on the mean loss, by person."""
    means, errors, freedoms = [], [], []
    for data in (context.train, context.test):
        losses = _losses(context, data)
        error, freedom = stats.standard_error(losses - losses.mean(), data.people)
        means.append(losses.mean())
        errors.append(error)
        freedoms.append(freedom)
    critical = special.stdtrit(max(min(freedoms), 1), 1 - _SIGNIFICANCE)
    return bool(means[1] - means[0] > critical * np.linalg.norm(errors))


def _losses(context: InfluenceContext, data: Dataset) -> Floats:
    subject, outputs = context.subject, context.outputs(data)
    if outputs.amounts is not None:
        return subject.regression.loss(outputs.amounts, data.labels)
    return subject.task.loss(outputs.probabilities, data.labels)
