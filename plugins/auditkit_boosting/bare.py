"""The part of each library that reads a model and predicts, without its scikit-learn wrappers.

Those import scikit-learn and most of SciPy, which takes about as long as a whole audit. So the part
is imported as a package of ours, and as if scikit-learn were not installed. Under its own name the
library stays whole, for whoever imports it later.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from auditkit.plugin import require_extra

_CORES = {"xgboost": "core", "lightgbm": "basic"}

# At import, so that a worker can unpickle a booster.
for _library in _CORES:
    if _spec := find_spec(_library):
        sys.modules[f"{__name__}.{_library}"] = _package = ModuleType(f"{__name__}.{_library}")
        _package.__path__ = list(_spec.submodule_search_locations or ())


def core(library: str) -> ModuleType:
    """The module that defines the library's `Booster`."""
    whole, bare = f"{library}.{_CORES[library]}", f"{__name__}.{library}.{_CORES[library]}"
    if library in sys.modules or f"{__name__}.{library}" not in sys.modules:
        require_extra(library, "boosting")
        return import_module(whole)
    if "sklearn" in sys.modules:
        return import_module(bare)
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        return import_module(bare)
    finally:
        del sys.modules["sklearn"]


def is_booster(model: object, library: str) -> bool:
    cores = (f"{prefix}{library}.{_CORES[library]}" for prefix in ("", f"{__name__}."))
    return any(isinstance(model, getattr(sys.modules.get(name), "Booster", ())) for name in cores)


def version(library: str) -> str:
    folder = Path(core(library).__file__ or "").parent
    return next(folder.glob("VERSION*")).read_text(encoding="ascii").strip()
