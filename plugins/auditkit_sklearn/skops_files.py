"""Read a skops file, admitting only types that can run no code of the file's choosing."""

import json
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import sklearn
import skops.io
from sklearn import feature_selection, metrics, model_selection

from auditkit.plugin import InputError, Loaded, first_line, listing, require_extra, unpack
from auditkit_sklearn.tree_bounds import are_in_bounds

# Parts of ordinary models that are not on skops' own list. scipy's distributions, which a random
# search keeps, must stay out: restoring one executes text from its state.
_DATA = {
    "builtins.object",
    "collections.OrderedDict",
    "collections.defaultdict",
    "numpy.dtype",
    "numpy.number",
    "sklearn._loss.link.Interval",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
}
_PURE_FUNCTIONS = {"functools.partial", "sklearn.utils.validation.check_array"}
# skops leaves these out because nothing checks their node numbers; `are_in_bounds` does.
_TREES = {
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
}
# Restoring these parses the library's own format. Calling them could open other files.
_RESTORED_ONLY = {
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRFClassifier",
    "xgboost.sklearn.XGBRegressor",
}


def read_skops(path: Path, trusted_by_user: list[str], folder: Path) -> Loaded:
    try:
        with zipfile.ZipFile(path) as archive:
            nodes = list(_nodes(json.loads(archive.read("schema.json"))))
    except (zipfile.BadZipFile, KeyError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path.name} is not a skops file; save the model with skops.io.dump"
        ) from error
    # Nothing beside the file may run, unless the user trusts a type from a module in that folder.
    homes = [
        home
        for home in (path.parent, folder)
        if any(_holds_module(home, name) for name in trusted_by_user)
    ]
    try:
        read = partial(_load, trusted=_trusted(nodes) | set(trusted_by_user))
        return unpack(path, read, code=homes if trusted_by_user else None)
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"cannot load {path.name} with scikit-learn {sklearn.__version__} "
            f"(saved by {_saved_by(nodes)}): {first_line(error)}"
        ) from error


def _holds_module(folder: Path, type_name: str) -> bool:
    module = folder.joinpath(*type_name.split(".")[:-1])
    return Path(f"{module}.py").is_file() or (module / "__init__.py").is_file()


def _load(path: Path, trusted: set[str]) -> object:
    asked = set(skops.io.get_untrusted_types(file=path))
    if unknown := asked - trusted:
        is_search = any(name.startswith("scipy.stats.") for name in unknown)
        other_way = ", or save the search's best_estimator_ alone" if is_search else ""
        raise InputError(
            f"{path.name} uses {listing(sorted(unknown))}, which could run code; "
            f"if you trust the file, list those names in [model] trust{other_way}"
        )
    for name in sorted(asked & _RESTORED_ONLY):
        require_extra(name.partition(".")[0], "boosting")
    model = skops.io.load(path, trusted=sorted(asked))
    if not are_in_bounds(model):
        raise InputError(f"{path.name} is damaged: a tree points outside its nodes or its columns")
    return model


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list):
        for child in schema:
            if isinstance(child, dict | list):
                yield from _nodes(child)


def _trusted(nodes: list[dict[str, Any]]) -> set[str]:
    """Add the splitters and scores that searches and selectors remember from training."""
    helpers = [value for value in vars(model_selection).values() if hasattr(value, "get_n_splits")]
    helpers += [metrics.get_scorer(name)._score_func for name in metrics.get_scorer_names()]
    helpers += [metrics.fbeta_score, feature_selection.chi2, feature_selection.f_classif]
    helpers += [feature_selection.mutual_info_classif]
    names = {f"{helper.__module__}.{helper.__name__}" for helper in helpers}
    called = {
        f"{part.get('__module__', part.get('module_path'))}."
        f"{part.get('__class__', part.get('function'))}"
        for part in nodes
        if part.get("__loader__") != "ObjectNode"
    }
    return _DATA | _PURE_FUNCTIONS | _TREES | names | (_RESTORED_ONLY - called)


def _saved_by(nodes: list[dict[str, Any]]) -> str:
    for node in nodes:
        if isinstance(version := node.get("_sklearn_version"), dict):
            return "scikit-learn " + str(version.get("content")).strip('"')[:20]
    return "an unknown version"
