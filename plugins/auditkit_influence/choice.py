"""Choose what to cover, and build the estimator for it."""

import numpy as np

from auditkit.plugin import InputError, NotApplicable
from auditkit_influence.estimator import Estimator
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.layers.estimator import LayersEstimator, tap_layers
from auditkit_influence.settings import InfluenceContext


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
