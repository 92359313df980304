"""The user's modules that a file of code imports from its own folder."""

import ast
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path

from auditkit.digests import file_digest

_digests_when_loaded: dict[str, str] = {}


def code_digests(path: Path) -> dict[str, str]:
    """The SHA-256 of a file and of those modules, by their paths within its folder."""
    files = [path, *_modules_beside(path).values()]
    return {file.relative_to(path.parent).as_posix(): file_digest(file) for file in files}


def forget_stale_modules(path: Path) -> None:
    """Python would otherwise reuse another project's ``layers.py``, or one since edited."""
    modules = _modules_beside(path)
    digests = {name: file_digest(file) for name, file in modules.items()}
    is_stale = any(
        getattr(sys.modules[name], "__file__", None) != str(file)
        or _digests_when_loaded.get(name, digests[name]) != digests[name]
        for name, file in modules.items()
        if name in sys.modules
    )
    if is_stale:
        packages = {name.partition(".")[0] for name in modules}
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]
    _digests_when_loaded.update(digests)
    importlib.invalidate_caches()


def _modules_beside(path: Path) -> dict[str, Path]:
    """Read from the import statements, so that one inside a function counts too."""
    found: dict[str, Path] = {}
    pending = [path]
    while pending:
        file = pending.pop()
        for parts in _imports(file, file.relative_to(path.parent).parts[:-1]):
            name, base = ".".join(parts), path.parent.joinpath(*parts)
            module = next(filter(Path.is_file, [base / "__init__.py", Path(f"{base}.py")]), None)
            if module and name not in found and parts[0] not in sys.stdlib_module_names:
                found[name] = module
                pending.append(module)
    return found


def _imports(file: Path, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Every dotted name that the file might import, and the packages above it."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return  # running the file reports it
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start: tuple[str, ...] = ()
            if isinstance(node, ast.ImportFrom):
                start = package[: len(package) - node.level + 1] if node.level else ()
                start += tuple(node.module.split(".")) if node.module else ()
            for alias in node.names:
                parts = (*start, *alias.name.split("."))
                yield from (parts[: length + 1] for length in range(len(parts)))
