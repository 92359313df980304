"""Choose what to cover, and build the estimator for it."""

from math import inf
from typing import TYPE_CHECKING

import numpy as np

from auditkit.plugin import InputError, NotApplicable
from auditkit_influence.estimator import Estimator
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.settings import SMALL_NETWORK, InfluenceContext

if TYPE_CHECKING:
    from auditkit_influence.layers.tapped import Tapped

_QUICK = 2e9
"""Multiplications in one pass over the training data. All the passes then take a few seconds."""
_COST_OF_READING_A_CASE = 1e5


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
    through all of a small network, unless the settings say how: those that the user asks about
    always, and the others if that is quick.
    """
    settings = context.settings
    stated = (settings.layers, settings.estimator, settings.damping, settings.retrain)
    if all(setting is None for setting in stated):
        cost = context.shared(_cost_through_layers)
        if cost <= _QUICK or (context.has_named_cases and cost < inf):
            return context.shared(_through_layers)
    return estimator_for(context)


def is_quick_through_layers(context: InfluenceContext) -> bool:
    return context.shared(_cost_through_layers) <= _QUICK


def _cost_through_layers(context: InfluenceContext) -> float:
    """In multiplications. Infinite unless the model is a small network with hidden layers."""
    network = context.subject.model.network
    if network is None:
        return inf
    if sum(parameter.numel() for parameter in network.module.parameters()) > SMALL_NETWORK:
        return inf
    try:
        layers = _tapped(context).layers.values()
    except (NotApplicable, RuntimeError):  # the second: torch cannot differentiate it
        return inf
    if len(layers) < 2:
        return inf
    each_case = sum(layer.size * layer.positions for layer in layers) + _COST_OF_READING_A_CASE
    eigenvectors = sum(layer.shape[1] ** 3 + layer.shape[2] ** 3 for layer in layers) / 10
    return len(context.train) * each_case + eigenvectors


# These two import torch, which a linear model does without.
def _tapped(context: InfluenceContext) -> "Tapped":
    from auditkit_influence.layers.estimator import tap_layers

    return context.shared(tap_layers)


def _through_layers(context: InfluenceContext) -> Estimator:
    from auditkit_influence.layers.estimator import LayersEstimator

    return LayersEstimator(context)
