"""Choose what to cover, and build the estimator for it."""

from typing import TYPE_CHECKING

import numpy as np

from auditkit.plugin import InputError, NotApplicable
from auditkit_influence import cost
from auditkit_influence.estimator import Estimator
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.settings import InfluenceContext

if TYPE_CHECKING:
    from auditkit_influence.layers.tapped import Tapped


def covers_head_only(context: InfluenceContext) -> bool:
    layers = context.settings.layers
    return layers == "head" or (layers is None and context.subject.model.head is not None)


def check_coverage(context: InfluenceContext) -> None:
    model, settings = context.subject.model, context.settings
    if model.head is None and model.network is None:
        raise NotApplicable("It needs a logistic model or a neural network.")
    if len(np.unique(context.train.labels)) < 2:
        raise NotApplicable("It needs training cases of at least two classes.")
    if model.head is None and (settings.layers == "head" or settings.without):
        key = "without" if settings.without else "layers"
        raise InputError(f"methods.influence.{key}: the model does not end in a linear head")
    if covers_head_only(context):
        return
    if model.network is None:
        raise InputError("methods.influence.layers: the model is linear, so it has only a head")
    if settings.estimator == "exact":
        raise InputError(
            'methods.influence.estimator: "exact" covers a linear head only; '
            'for other layers use "ekfac", "cg" or "lissa"'
        )
    _tapped(context)


def estimator_for(context: InfluenceContext) -> Estimator:
    return context.shared(HeadEstimator if covers_head_only(context) else _through_layers)


def tracer_for(context: InfluenceContext) -> Estimator:
    """The estimator for single decisions.

    Hidden layers absorb poisoned records, which then look harmless from the head. So decisions go
    through all layers where that can be afforded, unless the settings say how.
    """
    settings = context.settings
    stated = (settings.layers, settings.estimator, settings.damping)
    is_free = context.subject.model.network and all(setting is None for setting in stated)
    if is_free and _fits(context, cost.budget(context)):
        return context.shared(_through_layers)
    return estimator_for(context)


def is_quick_through_layers(context: InfluenceContext) -> bool:
    return _fits(context, cost.QUICK)


def _fits(context: InfluenceContext, budget: float) -> bool:
    """Whether the model has hidden layers, and tracing them all is within the budget."""
    if context.subject.model.network is None or cost.least(context) > budget:
        return False
    try:
        tapped = _tapped(context)
    except (NotApplicable, RuntimeError):  # the second: torch cannot differentiate it
        return False
    return len(tapped.layers) > 1 and cost.through(tapped, len(context.train)) <= budget


# These two import torch, which a linear model does without.
def _tapped(context: InfluenceContext) -> "Tapped":
    from auditkit_influence.layers.estimator import tap_layers

    return context.shared(tap_layers)


def _through_layers(context: InfluenceContext) -> Estimator:
    from auditkit_influence.layers.estimator import LayersEstimator

    return LayersEstimator(context)
