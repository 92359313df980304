"""How likely each class is for a training case, judged without that case's own label."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from auditkit import stats
from auditkit.plugin import Floats
from auditkit_influence.choice import is_quick_through_layers
from auditkit_influence.head.estimator import layers_before_the_head
from auditkit_influence.second_opinion import View, fitted_cases, likelihood, second_opinion
from auditkit_influence.settings import InfluenceContext

_TRUST_IN_AN_EARLY_LAYER = 0.5
_TEST_CASES, _CASES_IN_A_BATCH = 2000, 8192


@dataclass(frozen=True, eq=False)
class Opinion:
    log_probabilities: Floats
    described: str
    may_hide_labels: bool
    """The network may have learnt wrong labels by heart, and no early layer could be asked."""


def left_out_opinion(context: InfluenceContext, left_out_logits: Floats) -> Opinion:
    """That of the model without each case, and of a second classifier."""
    own, labels = left_out_logits - _log_class_weights(context), context.train.labels
    described = "The loss of a label under the model without that case"
    may_memorise = _may_memorise(context, left_out_logits)
    early = _early_view(context) if may_memorise else None
    if view := early:
        # The hidden layers saw the labels, so the model would always seem the better judge.
        second, trust = second_opinion(context, view), _TRUST_IN_AN_EARLY_LAYER
        own = own * _earned_confidence(context)
    elif view := _head_view(context):
        second, rows = second_opinion(context, view), fitted_cases(context)
        trust = max(
            np.arange(9) / 10,
            key=lambda t: likelihood((1 - t) * own[rows] + t * second[rows], labels[rows]),
        )
    if view and trust:
        own = (1 - trust) * own + trust * second
        described += f", mixed at {trust:.0%} with a kernel classifier on {view.name}"
    return Opinion(special.log_softmax(own, axis=1), described, may_memorise and not early)


def _earned_confidence(context: InfluenceContext) -> float:
    """The factor that suits the logits to the test cases. Learning by heart inflates them."""
    logits, labels = context.outputs(context.test).logits, context.test.labels
    assert logits is not None
    rows = context.rng("confidence").permutation(len(labels))[:_TEST_CASES]
    factors = np.geomspace(1, 1 / 32, 11)
    return float(max(factors, key=lambda factor: likelihood(factor * logits[rows], labels[rows])))


def _head_view(context: InfluenceContext) -> View | None:
    if context.subject.model.head is None:
        return None
    embeddings = context.outputs(context.train).embeddings
    assert embeddings is not None
    return View("the last layer's inputs", embeddings.__getitem__, _CASES_IN_A_BATCH)


def _may_memorise(context: InfluenceContext, left_out_logits: Floats) -> bool:
    """An early view takes a pass over the data, so a large network needs signs of it."""
    model = context.subject.model
    if model.network is None or (model.head is not None and not layers_before_the_head(context)):
        return False
    train, test = context.train, context.test
    decided = context.subject.task.decide(special.softmax(left_out_logits, axis=1))
    on_train = stats.ends(stats.share(decided == train.labels, train.people))
    on_test = stats.ends(stats.share(context.decisions(test) == test.labels, test.people))
    if on_train[0] > on_test[1]:
        return True
    return context.settings.layers != "head" and is_quick_through_layers(context)


def _early_view(context: InfluenceContext) -> View | None:
    if context.settings.layers == "head":
        return None
    from auditkit_influence.layers.early import early_view

    return early_view(context)


def _log_class_weights(context: InfluenceContext) -> Floats:
    """Class weights shift a model's odds by design, which says nothing about a label."""
    head, labels = context.subject.model.head, context.train.labels
    weights = np.ones(len(context.subject.task.classes))
    if head is not None and head.objective is not None:
        weights[labels] = head.objective(labels).case_weights
    return np.log(np.where(weights > 0, weights, 1))
