"""Find the user's own modules, as opposed to installed libraries, without running any."""

import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from importlib.metadata import distributions
from itertools import takewhile
from pathlib import Path

from auditkit.subject.code_references import References, package_depth

OWN_CODE = "Own code"
"""The fact by which a model's identity states that it lists all its code, for `verify` to find."""
UNKNOWN_CODE = "Chooses code as it runs"
"""The fact that says where the list may be incomplete."""


def is_code(name: str) -> bool:
    return name.endswith((".py", ".pyc", ".pyd", ".so"))


def code_digests(path: Path) -> dict[str, str]:
    """The SHA-256 of a file and of the user's modules that it imports."""
    code = OwnCode()
    code.add_folder(path.parent)
    code.add_script(path.resolve())
    return code.digests()


class OwnCode:
    """Each file is read once, so the bytes that are digested are the bytes that run."""

    def __init__(self, spared: Iterable[str] = ()) -> None:
        self.folders: list[str] = []
        self.packages: set[str] = set()
        """The top-level names of the modules that were read."""
        self.imported_late: set[str] = set()
        """Top-level names that a function imports when it is called."""
        self.added: dict[str, str] = {}
        """Folders that the code puts on Python's path, and how the names of their files start."""
        self.unknown: list[tuple[Path, int, str | None]] = []
        """The file, line and importing function of each choice of code that cannot be followed."""
        self._last_folders: list[str] = []
        self._homes: dict[str, str] = {}
        """The folders that hold the packages of scripts, by package."""
        self._path_before = set(sys.path)
        self._wanted: set[str] = set()
        self._spared = set(spared)
        self._contents: dict[Path, bytes] = {}
        self._names: dict[Path, str] = {}
        self._followed: set[tuple[str, str]] = set()
        invalidate_caches()

    def add_folder(self, folder: Path) -> None:
        self.folders = list(dict.fromkeys([str(folder.resolve()), *self.folders]))
        self._followed.clear()

    def add_script(self, script: Path) -> str:
        """Record a file that is run by its path. Return its package if it imports relatively."""
        depth, is_relative = package_depth(script)
        root = script.parents[depth]
        parts = script.parent.relative_to(root).parts
        top = parts[0] if parts else ""
        imported = {name for name, _ in References(script, script.read_bytes(), "").modules}
        if depth:
            self._last_folders.append(str(root))
        neighbours = {f"{top}.{entry.stem}" for entry in script.parent.iterdir()}
        if is_relative or (top == script.stem and neighbours & imported):  # as in model/model.py
            self._homes[top] = str(root)
        spec = self.find(top) if top and (is_relative or top in imported) else None
        is_member = spec and str(root / top) in (spec.submodule_search_locations or [])
        self.read(".".join([*parts, script.stem]) if is_member else "", script)
        return ".".join(parts) if is_relative else ""

    def gaps(self) -> list[str]:
        """Where `digests` may miss code."""
        names = list(self._names.values())
        lines = {f"{self._names[file]}, line {line}" for file, line, _ in self.unknown}
        return sorted(lines | {f"two files named {n}" for n in names if names.count(n) > 1})

    def digests(self) -> dict[str, str]:
        """By the path from the folder that Python imports each from."""
        return {
            self._names[path]: hashlib.sha256(content).hexdigest()
            for path, content in self._contents.items()
        }

    def read(self, module: str, path: Path) -> bytes:
        """Record a module's file, and those of the modules that it might import."""
        if path not in self._contents:
            self._record(module, path)
            self.follow()
        return self._contents[path]

    def follow(self, again: bool = False) -> None:
        if again:
            self._followed.clear()
        while pending := {(n, f) for n in self._wanted for f in ("", *self.added)} - self._followed:
            self._followed |= pending
            for name, folder in sorted(pending):
                if file := self._locate(name, folder):
                    self._record(name, file)

    def _record(self, module: str, file: Path, start: str | None = None) -> None:
        if file in self._contents:
            return
        package = module if file.name.startswith("__init__.") else module.rpartition(".")[0]
        parts = [*filter(None, package.split(".")), file.name]
        root = file.resolve().parents[min(len(parts), len(file.resolve().parents)) - 1]
        if start is None:
            start = "" if str(root) in self.folders else self.added.get(str(root), "")
        self._contents[file] = file.read_bytes()
        self._names[file] = Path(start, *parts).as_posix()
        found = References(file, self._contents[file], package)
        self._wanted |= {name for name, _ in found.modules}
        self.imported_late |= {name.partition(".")[0] for name, is_late in found.modules if is_late}
        self.unknown += [(file, *place) for place in found.unknown]
        home = file.resolve().parents[min(self._names[file].count("/"), len(file.parents) - 1)]
        for folder in found.folders:
            self.added.setdefault(str(folder), _way(home, folder))
        for other in found.files:
            self._record("", other, _way(home, other.parent))

    def find(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        """Search as Python would if the folders had come first on its path."""
        if name in self._homes:
            return PathFinder.find_spec(name, [self._homes[name]])
        inserted = takewhile(lambda entry: entry not in self._path_before, sys.path)
        search = [*inserted, *self.folders, *sys.path] if path is None else list(path)
        later = sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]  # editable installs
        last = [*self._last_folders, *self.added] if path is None else []
        return (
            PathFinder.find_spec(name, search)
            or next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
            or PathFinder.find_spec(name, last)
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
            else top.startswith("_") or holds_libraries(root) or top in _installed_in(root)
            for root in roots
        )

    def _locate(self, name: str, added: str) -> Path | None:
        top, *rest = name.split(".")
        if top in sys.stdlib_module_names:
            return None
        spec = PathFinder.find_spec(top, [added]) if added else self.find(top)
        if spec is None or not self.owns(spec):
            return None
        if spec.origin or not added:  # a plain folder there does not hide a library
            self.packages.add(top)
        if not rest:
            return Path(spec.origin) if spec.origin else None
        files = (
            Path(f"{Path(folder, *rest)}{ending}")
            for folder in spec.submodule_search_locations or []
            for ending in ("/__init__.py", *EXTENSION_SUFFIXES, ".py", ".pyc")
        )
        return next(filter(Path.is_file, files), None)


def _way(home: Path, folder: Path) -> str:
    """To a folder, from `home` or the nearest one above it, which is where `verify` looks."""
    above = next((one for one in (home, *home.parents) if folder.is_relative_to(one)), folder)
    return os.path.relpath(folder, above)


def _roots(spec: ModuleSpec) -> list[Path]:
    """The folders from which a module is imported."""
    file = [spec.origin] if spec.origin and spec.has_location else []
    places = spec.submodule_search_locations or file
    paths = list(map(Path, places))
    depth = spec.name.count(".")
    return [path.parents[depth] for path in paths if len(path.parents) > depth]


@cache
def holds_libraries(root: Path) -> bool:
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    is_site = not {"site-packages", "dist-packages"}.isdisjoint(root.parts)
    return is_site or root.resolve().is_relative_to(standard) or root.is_file()  # a zip file


@cache
def _installed_in(root: Path) -> set[str]:
    """What ``pip install --target`` put there."""
    records = (found.read_text("RECORD") or "" for found in distributions(path=[str(root)]))
    lines = (line for record in records for line in record.splitlines())
    return {line.partition("/")[0].partition(".")[0] for line in lines}
