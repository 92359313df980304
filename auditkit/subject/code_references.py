"""What other code a Python file refers to, read from its syntax."""

import ast
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IMPORTERS = ("import_module", "__import__", "run_module")
_FILE_LOADERS = {
    "exec": 0,
    "run_path": 0,
    "load_source": 1,
    "spec_from_file_location": 1,
    "SourceFileLoader": 1,
    "SourcelessFileLoader": 1,
    "ExtensionFileLoader": 1,
}
"""The position of the argument that gives the file."""
_PATH_CHANGES = ("sys.path.insert", "sys.path.append", "sys.path.extend", "site.addsitedir")
_PATH_FUNCTIONS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(["Path", "join", "joinpath"], os.path.join),
    **dict.fromkeys(["str", "fspath", "as_posix"], str),
    **dict.fromkeys(["open", "read", "read_text", "read_bytes", "compile"], lambda path, *_: path),
    **dict.fromkeys(["abspath", "absolute", "realpath", "resolve"], os.path.abspath),
    "dirname": os.path.dirname,
    "normpath": os.path.normpath,
    "with_name": lambda path, name: str(Path(path).with_name(name)),
}


class References:
    def __init__(self, file: Path, source: bytes, package: str) -> None:
        self.modules: list[tuple[str, bool]] = []
        """Each name that it might import, and whether a function does so."""
        self.files: list[Path] = []
        """Those that it runs by their path."""
        self.folders: list[Path] = []
        """Those that it puts on Python's path."""
        self.unknown: list[tuple[int, str | None]] = []
        """The lines that choose code as they run, and the function if it is an import."""
        self._file, self._package = file, package
        self._aliases: dict[str, str] = {}
        self._values: dict[str, list[ast.expr | None]] = {}
        nodes = list(_walk(source))
        assigned: dict[ast.AST, ast.expr] = {}
        for node, _, _ in nodes:
            match node:
                case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target, _, value):
                    assigned |= {target: value} if value else {}
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                    self._values.setdefault(name, []).append(assigned.get(node))
                case ast.Import(names=names) | ast.ImportFrom(names=names):
                    start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    self._aliases |= {one.asname or one.name: start + one.name for one in names}
        for node, function, _ in nodes:
            try:
                self._note(node, function)
            except (LookupError, TypeError, ValueError, OSError, RecursionError):
                is_file = isinstance(node, ast.Call) and self._called(node) in _FILE_LOADERS
                if is_file or function:  # any other import is seen while the model loads
                    self.unknown.append((getattr(node, "lineno", 0), None if is_file else function))

    def _note(self, node: ast.AST, function: str | None) -> None:
        names = _imported_by(node)
        match node:
            case ast.Call(args=args, keywords=keywords):
                given, called = [*args, *(one.value for one in keywords)], self._called(node)
                if called in _IMPORTERS:
                    names = [self._text(given[0])]
                    if names[0].startswith(".") and ast.unparse(given[1]) != "__package__":
                        names = [resolve_name(names[0], self._text(given[1]))]
                elif called in _FILE_LOADERS:
                    file = Path(self._text(given[_FILE_LOADERS[called]])).resolve()
                    if not file.is_file():
                        raise LookupError(file)
                    self.files.append(file)
                elif self._dotted(node.func) in _PATH_CHANGES:
                    self._note_folders(given[-1])
            case ast.Assign(targets=[target], value=value) | ast.AugAssign(target, _, value):
                if self._dotted(target).partition("[")[0] == "sys.path":
                    self._note_folders(value)
        for name in names:
            with suppress(ImportError):  # a relative import with no package above it
                parts = resolve_name(name, self._package).split(".")
                self.modules += [
                    (".".join(parts[: index + 1]), function is not None)
                    for index, part in enumerate(parts)
                    if part.isidentifier()
                ]

    def _note_folders(self, node: ast.expr) -> None:
        match node:
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                for part in parts:
                    self._note_folders(part)
            case ast.BinOp(left, _, right) if ast.List in (type(left), type(right)):
                self._note_folders(ast.List([left, right], ast.Load()))
            case _ if self._dotted(node) != "sys.path":
                self.folders.append(Path(self._text(node)).resolve())

    def _dotted(self, node: ast.AST) -> str:
        match node:
            case ast.Name(id=name):
                return self._aliases.get(name, name)
            case ast.Attribute(value=value, attr=name):
                return f"{self._dotted(value)}.{name}"
            case ast.Subscript(value=value):
                return f"{self._dotted(value)}[]"
            case ast.Starred(value=value):
                return self._dotted(value)
        return ""

    def _called(self, call: ast.Call) -> str:
        name = self._dotted(call.func).rpartition(".")[2]
        return "" if name == "exec" and isinstance(call.func, ast.Attribute) else name

    def _text(self, node: Any) -> str:
        """The value of a name or path made of literals and ``__file__``. Any other raises."""
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id="__file__"):
                return str(self._file)
            case ast.Name(id=name) if len(self._values[name]) == 1:
                return self._text(self._values[name][0])
            case ast.BinOp(left, ast.Add(), right):
                return self._text(left) + self._text(right)
            case ast.BinOp(left, ast.Div(), right):
                return str(Path(self._text(left), self._text(right)))
            case ast.Attribute(value, "parent"):
                return str(Path(self._text(value)).parent)
            case ast.Subscript(ast.Attribute(value, "parents"), ast.Constant(int(level))):
                return str(Path(self._text(value)).parents[level])
            case ast.Call(func, args):
                dotted = self._dotted(func)
                if isinstance(func, ast.Attribute) and not dotted.startswith(("os.", "pathlib.")):
                    args = [func.value, *args]
                return _PATH_FUNCTIONS[self._called(node)](*map(self._text, args))
        raise LookupError(node)


def package_depth(script: Path) -> tuple[int, bool]:
    """How many folders above a script are its packages, and whether it needs relative imports."""
    walked = _walk(script.read_bytes())
    names = [
        name for node, _, is_optional in walked if not is_optional for name in _imported_by(node)
    ]
    relative = max((len(name) - len(name.lstrip(".")) for name in names), default=0)
    tops = {name.partition(".")[0] for name in names}
    named = (depth for depth, above in enumerate(script.parents, 1) if above.name in tops - {""})
    depth = relative or next(named, 0)
    while depth < len(script.parents) - 1 and (script.parents[depth] / "__init__.py").is_file():
        depth += 1
    return min(depth, len(script.parents) - 1), relative > 0


def _walk(source: bytes) -> Iterator[tuple[ast.AST, str | None, bool]]:
    """Each node, parents first, with the function that it is in, and whether it is optional."""
    try:
        pending: list[tuple[ast.AST, str | None, bool]] = [(ast.parse(source), None, False)]
    except (SyntaxError, ValueError):
        return  # a compiled module, or a fault that running it reports
    while pending:
        node, function, is_optional = pending.pop()
        yield node, function, is_optional
        if isinstance(node, _FUNCTIONS):
            function = f"{function or ''}.{getattr(node, 'name', '')}".removeprefix(".") or "lambda"
        is_optional |= isinstance(node, ast.Try | ast.If)
        pending += [(child, function, is_optional) for child in ast.iter_child_nodes(node)]


def _imported_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            start = "." * level + (f"{module}." if module else "")
            return [start + alias.name for alias in names]
    return []
