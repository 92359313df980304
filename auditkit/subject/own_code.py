"""Find the user's own modules, as opposed to installed libraries, without running any."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from importlib.metadata import distributions
from importlib.util import resolve_name
from pathlib import Path

OWN_CODE = "Own code"
"""The fact by which a model's identity states that it lists all its code, for `verify` to find."""


def is_code(name: str) -> bool:
    return name.endswith((".py", ".pyc", ".pyd", ".so"))


def code_digests(path: Path) -> dict[str, str]:
    """The SHA-256 of a file and of the user's modules that it imports."""
    code = OwnCode()
    code.add_folder(path.parent)
    code.read("", path)
    return code.digests()


class OwnCode:
    """Each file is read once, so the bytes that are digested are the bytes that run."""

    def __init__(self, spared: Iterable[str] = ()) -> None:
        self.folders: list[str] = []
        self.packages: set[str] = set()
        """The top-level names of the modules that were read."""
        self.imported_late: set[str] = set()
        """Top-level names that a function imports when it is called."""
        self._spared = set(spared)
        self._contents: dict[Path, bytes] = {}
        self._names: dict[Path, str] = {}
        self._followed: set[str] = set()
        invalidate_caches()

    def add_folder(self, folder: Path) -> None:
        self.folders = list(dict.fromkeys([str(folder.resolve()), *self.folders]))
        self._followed.clear()

    def digests(self) -> dict[str, str]:
        """By the path from the folder that Python imports each from."""
        return {
            self._names[path]: hashlib.sha256(content).hexdigest()
            for path, content in self._contents.items()
        }

    def read(self, module: str, path: Path) -> bytes:
        """Record a module's file, and those of the modules that it might import."""
        pending = [(module, path)]
        while pending:
            name, file = pending.pop()
            if file in self._contents:
                continue
            package = name if file.name.startswith("__init__.") else name.rpartition(".")[0]
            self._contents[file] = file.read_bytes()
            self._names[file] = "/".join([*filter(None, package.split(".")), file.name])
            for imported, is_late in _imports(self._contents[file], package):
                if is_late:
                    self.imported_late.add(imported.partition(".")[0])
                pending += self._locate(imported)
        return self._contents[path]

    def find(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        """Search as Python would if the folders came first on its path."""
        search = [*self.folders, *sys.path] if path is None else list(path)
        later = sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]  # editable installs
        return PathFinder.find_spec(name, search) or next(
            filter(None, (finder.find_spec(name, path) for finder in later)), None
        )

    def owns(self, spec: ModuleSpec) -> bool:
        top = spec.name.partition(".")[0]
        if top in self._spared or top.partition("_")[0] == "auditkit":
            return False
        roots = _roots(spec)
        return bool(roots) and not any(
            top in _installed_in(root)
            if str(root) in self.folders
            # Libraries generate private modules in temporary folders.
            else top.startswith("_") or _holds_libraries(root) or top in _installed_in(root)
            for root in roots
        )

    def _locate(self, name: str) -> list[tuple[str, Path]]:
        top, *rest = name.split(".")
        if name in self._followed or top in sys.stdlib_module_names:
            return []
        self._followed.add(name)
        if (spec := self.find(top)) is None or not self.owns(spec):
            return []
        self.packages.add(top)
        if not rest:
            return [(name, Path(spec.origin))] if spec.origin else []
        files = (
            Path(f"{Path(folder, *rest)}{ending}")
            for folder in spec.submodule_search_locations or []
            for ending in ("/__init__.py", *EXTENSION_SUFFIXES, ".py", ".pyc")
        )
        return [(name, file) for file in files if file.is_file()][:1]


def _roots(spec: ModuleSpec) -> list[Path]:
    """The folders from which a module is imported."""
    file = [spec.origin] if spec.origin and spec.has_location else []
    places = spec.submodule_search_locations or file
    paths = list(map(Path, places))
    depth = spec.name.count(".")
    return [path.parents[depth] for path in paths if len(path.parents) > depth]


@cache
def _holds_libraries(root: Path) -> bool:
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    is_site = not {"site-packages", "dist-packages"}.isdisjoint(root.parts)
    return is_site or root.resolve().is_relative_to(standard) or root.is_file()  # a zip file


@cache
def _installed_in(root: Path) -> set[str]:
    """What ``pip install --target`` put there."""
    records = (found.read_text("RECORD") or "" for found in distributions(path=[str(root)]))
    lines = (line for record in records for line in record.splitlines())
    return {line.partition("/")[0].partition(".")[0] for line in lines}


def _imports(source: bytes, package: str) -> Iterator[tuple[str, bool]]:
    """Every name that the source might import, with the packages above it, and whether late."""
    try:
        pending: list[tuple[ast.AST, bool]] = [(ast.parse(source), False)]
    except (SyntaxError, ValueError):
        return  # a compiled module, or a fault that running it reports
    while pending:
        node, is_late = pending.pop()
        is_late |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        pending += [(child, is_late) for child in ast.iter_child_nodes(node)]
        for name in _names_in(node):
            with suppress(ImportError):  # a relative import with no package above it
                parts = resolve_name(name, package).split(".")
                for length in range(1, len(parts) + 1):
                    if parts[length - 1].isidentifier():
                        yield ".".join(parts[:length]), is_late


def _names_in(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            start = "." * level + (f"{module}." if module else "")
            return [start + alias.name for alias in names]
        case ast.Call(
            func=ast.Name(id=called) | ast.Attribute(attr=called),
            args=[ast.Constant(value=str(name)), *_],
        ) if called in ("import_module", "__import__"):
            return [name]
    return []
