"""Reads skops files, which hold no code, and adopts estimators in memory."""

import sys
from pathlib import Path

from auditkit.plugin import Config, InputError, Loaded, Model, ModelIdentity, ModelLoader


class SklearnLoader(ModelLoader):
    name = "sklearn"
    reads = "scikit-learn models in .skops files"

    def load(self, config: Config, folder: Path) -> Loaded | None:
        if config.model.path is None or not config.model.path.lower().endswith(".skops"):
            return None
        from auditkit_sklearn.skops_files import read_skops

        path = folder / Path(config.model.path).expanduser()
        return read_skops(path, config.model.trust, folder)

    def adopt(self, model: object, config: Config, folder: Path) -> Model | None:
        base = sys.modules.get("sklearn.base")
        if base is None or not isinstance(model, base.BaseEstimator):
            return None
        for key in ("preprocess", "encode", "outputs"):
            if getattr(config.model, key) is not None:
                raise InputError(f"remove [model] {key}: it does not apply to scikit-learn models")
        import sklearn

        from auditkit_sklearn.digests import state_digest
        from auditkit_sklearn.model import SklearnModel, describe

        facts = {"Loaded with": f"scikit-learn {sklearn.__version__}"}
        identity = ModelIdentity(
            description=describe(model), digest=state_digest(model), facts=facts
        )
        return SklearnModel(model, identity)
