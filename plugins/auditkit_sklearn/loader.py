"""Reads skops files, which hold no code, and adopts estimators in memory."""

import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

from auditkit.plugin import (
    Config,
    InputError,
    Model,
    ModelIdentity,
    ModelLoader,
    combined_digest,
    file_digest,
    first_line,
    listing,
)

# Parts of ordinary pipelines that hold only data, but are not on skops' own list.
_HARMLESS_TYPES = {
    "numpy.dtype",
    "sklearn._loss.link.Interval",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "numpy.number",
    "builtins.object",
}


class SklearnLoader(ModelLoader):
    name = "sklearn"
    reads = "scikit-learn models in .skops files"

    def load(self, config: Config, folder: Path) -> Model | None:
        if config.model.path is None or not config.model.path.lower().endswith(".skops"):
            return None
        path = folder / Path(config.model.path).expanduser()
        estimator, saved_by = _read(path, config.model.trust)
        digest = file_digest(path)
        return _wrap(estimator, digest, {path.name: digest}, saved_by)

    def adopt(self, model: object, config: Config, folder: Path) -> Model | None:
        base = sys.modules.get("sklearn.base")
        if base is None or not isinstance(model, base.BaseEstimator):
            return None
        import joblib

        try:
            digest = combined_digest(joblib.hash(model, hash_name="sha1"))
        except pickle.PicklingError:
            digest = None
        return _wrap(model, digest, {}, None)


def _read(path: Path, trusted_by_user: list[str]) -> tuple[Any, str | None]:
    """The estimator, and the scikit-learn version that saved it if that is not ours."""
    import skops.io
    from sklearn.exceptions import InconsistentVersionWarning

    trusted = _HARMLESS_TYPES | set(trusted_by_user)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            if unknown := set(skops.io.get_untrusted_types(file=path)) - trusted:
                raise InputError(
                    f"{path.name} would run code from {listing(sorted(unknown))}; "
                    "if you trust that code, list those names in [model] trust"
                )
            estimator = skops.io.load(path, trusted=sorted(trusted))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"cannot load {path.name} with scikit-learn {sys.modules['sklearn'].__version__} "
                f"(saved by {_saved_by(path)}): {first_line(error)}"
            ) from error
    versions = [getattr(warning.message, "original_sklearn_version", None) for warning in caught]
    return estimator, next(filter(None, versions), None)


def _saved_by(path: Path) -> str:
    import re
    import zipfile

    if not zipfile.is_zipfile(path):
        return "something other than skops"
    with zipfile.ZipFile(path) as archive:
        schema = archive.read("schema.json").decode() if "schema.json" in archive.namelist() else ""
    found = re.search(r'"_sklearn_version".{0,200}?\\"([0-9][^\\]*)\\"', schema, re.DOTALL)
    return f"scikit-learn {found[1]}" if found else "an unknown version"


def _wrap(estimator: Any, digest: str | None, files: dict[str, str], saved_by: str | None) -> Model:
    import sklearn

    from auditkit_sklearn.model import SklearnModel, describe

    facts = {"Loaded with": f"scikit-learn {sklearn.__version__}"}
    if saved_by:
        facts["Saved with"] = f"scikit-learn {saved_by}"
    identity = ModelIdentity(
        description=describe(estimator),
        digest=digest,
        files=files,
        weights=list(files),
        facts=facts,
    )
    model = SklearnModel(estimator, identity)
    if saved_by:
        model.assumptions = [
            f"The model was saved with scikit-learn {saved_by}, and is assumed to behave the same "
            f"under {sklearn.__version__}."
        ]
    return model
