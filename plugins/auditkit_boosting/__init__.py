"""Loads XGBoost and LightGBM classifiers."""

from auditkit.plugin import ModelLoader, hookimpl
from auditkit_boosting.loader import BoostingLoader


@hookimpl
def auditkit_model_loaders() -> list[ModelLoader]:
    return [BoostingLoader()]
