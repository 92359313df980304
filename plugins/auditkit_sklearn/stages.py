"""Flatten pipelines, searches and wrappers into the stages that a case passes through."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

THRESHOLDED = (FixedThresholdClassifier, TunedThresholdClassifierCV)


def stages(estimator: Any) -> list[Any]:
    """Any wrappers that set a threshold come last, the outermost at the very end."""
    if estimator is None or isinstance(estimator, str):  # "passthrough"
        return []
    if isinstance(estimator, Pipeline):
        # A resampler, as in imbalanced-learn, acts in training only.
        steps = [step for _, step in estimator.steps if not hasattr(step, "fit_resample")]
        return [stage for step in steps for stage in stages(step)]
    if isinstance(estimator, FrozenEstimator):
        return stages(estimator.estimator)
    if isinstance(estimator, THRESHOLDED):
        return [*stages(getattr(estimator, "estimator_", estimator.estimator)), estimator]
    if hasattr(estimator, "best_estimator_"):
        return stages(estimator.best_estimator_)
    return [estimator]
