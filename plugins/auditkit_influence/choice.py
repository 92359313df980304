"""Choose what to cover, and build the estimator for it."""

import numpy as np

from auditkit.plugin import InputError, NotApplicable
from auditkit_influence.estimator import Estimator
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.layers.estimator import LayersEstimator, tap_layers
from auditkit_influence.settings import InfluenceContext

_MOST_PARAMETERS_TRACED = 1_000_000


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
    context.shared(tap_layers)


def estimator_for(context: InfluenceContext) -> Estimator:
    return context.shared(HeadEstimator if covers_head_only(context) else LayersEstimator)


def tracer_for(context: InfluenceContext) -> Estimator:
    """The estimator for single decisions.

    Hidden layers absorb poisoned records, which then look harmless from the head. So decisions
    that the user asks about go through all of a small network, unless the settings say how.
    """
    settings, network = context.settings, context.subject.model.network
    stated = (settings.layers, settings.estimator, settings.damping, settings.retrain)
    if context.has_named_cases and network is not None and all(s is None for s in stated):
        size = sum(parameter.numel() for parameter in network.module.parameters())
        if size <= _MOST_PARAMETERS_TRACED and len(context.shared(tap_layers).layers) > 1:
            return context.shared(LayersEstimator)
    return estimator_for(context)
