"""Takes any Python function as a model, and reads pickles if the user allows it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from auditkit.plugin import (
    Batch,
    Column,
    Config,
    InputError,
    Loaded,
    Model,
    ModelIdentity,
    ModelLoader,
    ScoredModel,
    first_line,
    require_extra,
    unpack,
)

_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib"}
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


class PythonLoader(ModelLoader):
    name = "python"
    reads = "Python functions from a factory, and pickles with [model] allow_pickle"
    last_resort = True  # a torch module, too, can be called

    def load(self, config: Config, folder: Path) -> Loaded | None:
        path = folder / Path(config.model.path or "").expanduser()
        if not path.is_file():
            return None
        with path.open("rb") as file:
            is_pickle = file.read(2) in _PICKLE_STARTS
        if not is_pickle and _PICKLE_SUFFIXES.isdisjoint(map(str.lower, path.suffixes)):
            return None
        if not config.model.allow_pickle:
            raise InputError(
                f"{path.name} is a pickle, which can run any code when it is loaded; if you trust "
                "the file, set [model] allow_pickle = true, or else ask for a .skops or .onnx file"
            )
        return unpack(path, _unpickle, code=[path.parent, folder])

    def adopt(self, model: object, config: Config, folder: Path) -> Model | None:
        is_regression = config.model.task == "regression"
        predict = getattr(model, "predict" if is_regression else "predict_proba", model)
        if not callable(predict) or isinstance(model, type):
            return None
        return FunctionModel(model, predict, config)


class FunctionModel(ScoredModel):
    def __init__(self, model: Any, predict: Callable[[Batch], Any], config: Config) -> None:
        self._predict, self.output_kind = predict, config.model.outputs
        self.task = config.model.task or "classification"
        name = getattr(model, "__name__", type(model).__name__)
        # Code can depend on anything, so it has no digest of its own.
        self.identity = ModelIdentity(description=f"Python code: {name}", digest=None)
        if (classes := getattr(model, "classes_", None)) is not None:
            self.classes = pd.Index(classes).tolist()
        if (names := getattr(model, "feature_names_in_", None)) is not None:
            self.columns = dict.fromkeys(map(str, names), Column())

    def prepare(self, sample: Batch) -> None:
        scores = self.scores(sample)
        if isinstance(scores, pd.DataFrame) and not isinstance(scores.columns, pd.RangeIndex):
            self.classes = scores.columns.tolist() if scores.shape[1] > 1 else self.classes

    def scores(self, batch: Batch) -> Any:
        scores = self._predict(batch.copy())  # it may change what it is given
        return scores.detach().cpu() if hasattr(scores, "detach") else scores


def _unpickle(path: Path) -> object:
    import joblib
    import sklearn

    try:
        return joblib.load(path)  # reads plain pickles too
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in ("xgboost", "lightgbm"):
            require_extra(error.name, "boosting")
        raise InputError(
            f"cannot unpickle {path.name} (with scikit-learn {sklearn.__version__}): "
            f"{type(error).__name__}: {first_line(error)}"
        ) from error
