"""Run the user's modules from their source, so that a digest names the code that ran.

Python would reuse bytecode that it checks only by size and second, and any module of the same
name that the process has imported before.
"""

import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source
from inspect import getattr_static
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from auditkit.errors import InputError
from auditkit.subject.own_code import OwnCode

_lock = threading.RLock()
_loading: ContextVar["Imports | None"] = ContextVar("loading", default=None)
_running: ContextVar["Imports | None"] = ContextVar("running", default=None)
_used: ContextVar["list[Imports] | None"] = ContextVar("used", default=None)


class Imports(OwnCode):
    """One set of the user's modules, which all the code of one model shares."""

    def __init__(self, spared: Iterable[str] = ()) -> None:
        super().__init__(spared)
        self.imported: set[str] = set()
        """The top-level names that have been imported afresh."""
        self._hidden: dict[str, dict[str, ModuleType]] = {}

    def loader(self, module: str, path: Path) -> SourceFileLoader:
        return _SourceLoader(module, str(path), self)

    def _record(self, module: str, file: Path, start: str | None = None) -> None:
        if file not in self._contents:
            _drop_stale_bytecode(file)
        super()._record(module, file, start)

    def holds(self, folder: str) -> bool:
        """Whether an entry of Python's path is there for this code."""
        place = Path(folder).resolve()
        files = (file.resolve() for file in self._contents)
        return str(place) in self.added or any(file.is_relative_to(place) for file in files)

    def hide_earlier(self) -> None:
        """Set aside the user's modules that are imported already, and any of the same names."""
        modules = sys.modules.copy()
        specs = {name: _spec(module) for name, module in modules.items() if "." not in name}
        packages = {
            name
            for name, spec in specs.items()
            if spec and name not in {"__main__", *self._hidden, *self.imported}
            if name in self.packages or self.owns(spec)
        }
        for name, module in modules.items():
            if (top := name.partition(".")[0]) in packages:
                self._hidden.setdefault(top, {})[name] = module
                if not isinstance(_loader(module), ExtensionFileLoader):  # it loads only once
                    del sys.modules[name]

    def restore_earlier(self) -> None:
        """Give the caller its modules back, but for those that the model will import later."""
        for top, modules in self._hidden.items():
            is_ours = any(isinstance(_loader(module), _SourceLoader) for module in modules.values())
            if top in self.packages | self.imported and (is_ours or top in self.imported_late):
                continue
            for name in [name for name in sys.modules.copy() if name.partition(".")[0] == top]:
                del sys.modules[name]
            sys.modules.update(modules)
        self._hidden = {}


@contextmanager
def leaving_no_modules() -> Iterator[None]:
    """A model's modules stay imported while it is audited. Then the caller's are its own again."""
    modules, path = sys.modules.copy(), list(sys.path)
    token = _used.set(used := list[Imports]())
    try:
        yield
    finally:
        _used.reset(token)
        with _lock:
            for imports in used:
                tops = imports.packages | imports.imported
                for name, module in sys.modules.copy().items():
                    is_compiled = isinstance(_loader(module), ExtensionFileLoader)
                    if name.partition(".")[0] in tops and not is_compiled:
                        del sys.modules[name]
                sys.modules.update({n: m for n, m in modules.items() if n.split(".")[0] in tops})
                for entry in list(sys.path):
                    if sys.path.count(entry) > path.count(entry) and imports.holds(entry):
                        sys.path.remove(entry)
                        imports.added.setdefault(str(entry), "")


@contextmanager
def loading(spared: Iterable[str] = ()) -> Iterator[Imports]:
    """Collect the user's code that runs meanwhile. `spared` names packages that are not theirs."""
    if imports := _loading.get():
        yield imports
        return
    with _lock:
        imports = Imports(spared)
        if (used := _used.get()) is not None:
            used.append(imports)
        token = _loading.set(imports)
        try:
            yield imports
            imports.follow(again=True)  # loading may have changed Python's path
        finally:
            _loading.reset(token)
            imports.restore_earlier()


@contextmanager
def running(*folders: Path) -> Iterator[Imports]:
    """Let the user's code import from these folders, in this order, before Python's own path."""
    with loading() as imports:
        for folder in reversed(folders):
            imports.add_folder(folder)
        imports.hide_earlier()
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
        token = _running.set(imports)
        try:
            yield imports
        finally:
            _running.reset(token)


class _SourceLoader(SourceFileLoader):
    def __init__(self, module: str, path: str, imports: Imports) -> None:
        super().__init__(module, path)
        self.imports = imports

    def get_code(self, fullname: str) -> CodeType:
        source = self.imports.read(fullname, Path(self.path))
        return compile(source, self.path, "exec", dont_inherit=True)


class _Finder:
    """Stays installed, since a model may import while it predicts. It answers no other code."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        imports = _running.get() or _importer(sys._getframe(1))
        if imports is None or (spec := imports.find(name, path)) is None:
            return None
        if imports.owns(spec):
            imports.imported.add(name.partition(".")[0])
            if spec.origin:
                imports.read(name, Path(spec.origin))
                if isinstance(spec.loader, SourceFileLoader):
                    spec.loader = imports.loader(name, Path(spec.origin))
        return spec


def _drop_stale_bytecode(file: Path) -> None:
    """Code that is loaded by its path goes through Python's own loader, which would trust it."""
    if file.suffix == ".py" and (cached := Path(cache_from_source(str(file)))).is_file():
        loader = SourceFileLoader("", str(file))
        with suppress(SyntaxError, ValueError, EOFError, ImportError):  # running it reports these
            if loader.get_code("") != loader.source_to_code(file.read_bytes(), str(file)):
                try:
                    cached.unlink(missing_ok=True)
                except OSError as error:
                    raise InputError(f"remove {cached}: it is not what {file} says") from error


def _importer(frame: FrameType | None) -> Imports | None:
    while frame and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_")):
        frame = frame.f_back
    loader = frame.f_globals.get("__loader__") if frame else None
    return loader.imports if isinstance(loader, _SourceLoader) else None


def _spec(module: object) -> ModuleSpec | None:
    spec = getattr_static(module, "__spec__", None)  # a plain look would wake a lazy module
    return spec if isinstance(spec, ModuleSpec) else None


def _loader(module: object) -> object:
    spec = _spec(module)
    return spec and spec.loader
