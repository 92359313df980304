"""Small boosted models, and their data."""

import lightgbm as lgb
import pytest
import skops.io
import xgboost as xgb
from loaders_kit import applicants

X, Y = applicants()
NEW, NEW_Y = applicants(count=120, seed=1)


def xgboost(**settings):
    return xgb.XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1).set_params(
        **settings
    )


def lightgbm(**settings):
    return lgb.LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1, **settings)


def booster(model):
    return model.get_booster() if hasattr(model, "get_booster") else model.booster_


def saved(model, folder, name):
    if name.endswith(".skops"):
        skops.io.dump(model, folder / name)
    else:
        getattr(model, "booster_", model).save_model(folder / name)
    return name


both = pytest.mark.parametrize("make", [xgboost, lightgbm])
