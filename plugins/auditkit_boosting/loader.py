"""Recognises the libraries' files and objects, without importing them."""

import sys
from pathlib import Path

from auditkit.plugin import (
    Config,
    InputError,
    Loaded,
    Model,
    ModelLoader,
    first_line,
    unpack,
)
from auditkit_boosting import bare
from auditkit_boosting.lightgbm_models import LightGbm
from auditkit_boosting.model import BoostedModel
from auditkit_boosting.xgboost_models import XgBoost


class BoostingLoader(ModelLoader):
    name = "boosting"
    reads = "XGBoost models in JSON or UBJSON, and LightGBM models in text"

    def load(self, config: Config, folder: Path) -> Loaded | None:
        path = folder / Path(config.model.path or "").expanduser()
        if not path.is_file():
            return None
        with path.open("rb") as file:  # by content: .model, .bin and .txt are all in use
            start = file.read(256)
        if start.startswith((b"tree\n", b"tree\r\n")):
            return unpack(path, _read_lightgbm)
        if start.lstrip().startswith(b"{") and b"learner" in start:
            return unpack(path, _read_xgboost)
        return None

    def adopt(self, model: object, config: Config, folder: Path) -> Model | None:
        xgboost, lightgbm = sys.modules.get("xgboost"), sys.modules.get("lightgbm")
        if bare.is_booster(model, "xgboost") or (xgboost and isinstance(model, xgboost.XGBModel)):
            return BoostedModel(XgBoost(_fitted(model), config.model.rounds), config.model)
        if bare.is_booster(model, "lightgbm") or (
            lightgbm and isinstance(model, lightgbm.LGBMModel)
        ):
            return BoostedModel(LightGbm(_fitted(model), config.model.rounds), config.model)
        return None


def _fitted(model: object) -> object:
    if not getattr(model, "__sklearn_is_fitted__", lambda: True)():
        raise InputError(f"the model's {type(model).__name__} has not been fitted")
    return model


def _read_xgboost(path: Path) -> object:
    xgboost = bare.core("xgboost")
    try:
        return xgboost.Booster(model_file=bytearray(path.read_bytes()))
    except (xgboost.XGBoostError, UnicodeError) as error:
        cause = first_line(error).rpartition(": ")[2]  # after a time and a path in its source
        raise InputError(
            f"XGBoost {bare.version('xgboost')} cannot read {path.name}: {cause}"
        ) from error


def _read_lightgbm(path: Path) -> object:
    lightgbm = bare.core("lightgbm")
    try:
        text = path.read_text(encoding="utf-8")
        # Its parser aborts the process on a file that ends early, and its last line is the codes.
        if "\nend of trees\n" not in text or ("\nparameters:" in text) != (
            "\nend of param" in text
        ):
            raise ValueError("the file is incomplete")
        return lightgbm.Booster(model_str=text)
    except (lightgbm.LightGBMError, ValueError) as error:
        raise InputError(
            f"LightGBM {bare.version('lightgbm')} cannot read {path.name}: {first_line(error)}"
        ) from error
