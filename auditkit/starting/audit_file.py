"""Write a first ``audit.toml`` from a model and its data."""

import os
import textwrap
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from auditkit.engine.registry import Registry, discover
from auditkit.errors import InputError, listing
from auditkit.git_ignore import keep_out_of_git
from auditkit.starting.first_trial import Trial, try_out
from auditkit.statements import questions
from auditkit.wording import printable

Location = str | PathLike[str]
_STATEMENTS = "statements.md"
_NEVER_COMMITTED = ("annex/", "case-library.sqlite*", "*.p12")


@dataclass(frozen=True)
class Written:
    files: list[Path]
    guesses: list[str]
    """What was assumed, for a person to confirm."""
    fault: InputError | None
    """What still has to be settled in the audit file before it can run."""


def init(
    model: Location,
    test: Location,
    *,
    train: Location | None = None,
    target: str | None = None,
    weights: Location | None = None,
    name: str | None = None,
    settings: Iterable[str] = (),
    out: Location = "audit.toml",
) -> Written:
    """Try the model on the data, then write the audit file and the questions for the team.

    `settings` are further keys, each like ``data.person="patient"``. No file is overwritten,
    but a ``.gitignore`` gains the names of keys and of files with personal data.
    """
    out = Path(out)
    if out.exists():
        raise InputError(f"{out} already exists, and init overwrites nothing")
    if not out.parent.is_dir():
        raise InputError(f"there is no folder {out.parent} to write {out.name} in")
    paths = {key: _relative(p, out) for key, p in [("train", train), ("test", test)] if p}
    content: dict[str, Any] = {
        "system": {"name": name or out.resolve().parent.name or "Model"},
        "model": _model_keys(str(model), weights, out),
        "data": paths | ({"target": target} if target else {}),
        "dossier": {"clauses": ["eu-ai-act"], "statements": _STATEMENTS},
    }
    for setting in settings:
        _merge(content, _parse_setting(setting))
    registry = discover()
    trial = try_out(content, registry, out.parent)

    files = [out]
    out.write_text(_audit_file(content, trial, registry), encoding="utf-8")
    if not (statements := out.parent / content["dossier"]["statements"]).exists():
        maps = [
            registry.clause_maps[name]
            for name in registry.clause_maps
            if name in content["dossier"]["clauses"]
        ]
        statements.parent.mkdir(parents=True, exist_ok=True)
        statements.write_text(questions(maps), encoding="utf-8")
        files.append(statements)
    if ignore_list := keep_out_of_git(out.parent, _NEVER_COMMITTED):
        files.append(ignore_list)
    return Written(files, trial.guesses, trial.fault)


def _relative(path: Location, out: Path) -> str:
    return Path(os.path.relpath(Path(path).expanduser(), out.resolve().parent)).as_posix()


def _model_keys(model: str, weights: Location | None, out: Path) -> dict[str, str]:
    file, _, function = model.rpartition(":")
    if file.endswith(".py"):
        keys = {"factory": f"{_relative(file, out)}:{function}"}
    elif Path(model).is_dir():
        keys = {"hub": _relative(model, out)}
    elif Path(model).exists() or model.count("/") != 1 or Path(model).parent.is_dir():
        keys = {"path": _relative(model, out)}
    else:
        keys = {"hub": model}
    return keys | ({"weights": _relative(weights, out)} if weights else {})


def _parse_setting(setting: str) -> dict[str, Any]:
    key, _, value = setting.partition("=")
    for attempt in (setting, f"{key}={_toml_value(value)}"):  # a shell strips the quotes from text
        try:
            return tomllib.loads(attempt)
        except tomllib.TOMLDecodeError:
            continue
    raise InputError(f'--set takes a key and a value, as in data.person="patient", not {setting!r}')


def _merge(content: dict[str, Any], more: Mapping[str, Any]) -> None:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(content.get(key), dict):
            _merge(content[key], value)
        else:
            content[key] = value


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_toml_value(key)} = {_toml_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml_value, value))}]"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").rstrip("\n")


def _comment(text: str) -> str:
    lines = [line for given in text.splitlines() for line in textwrap.wrap(printable(given), 96)]
    return "\n".join(f"# {line}" for line in lines)


def _audit_file(content: dict[str, Any], trial: Trial, registry: Registry) -> str:
    subject = trial.subject
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("auditkit"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"toml": _toml_value, "comment": _comment, "listing": listing}
    own = ("system", "model", "data", "dossier")
    return environment.get_template("audit.toml.jinja").render(
        content,
        subject=subject,
        guesses=trial.guesses,
        has_rules="rules" in content,
        unread=trial.unread,
        hints=[
            hint
            for method in registry.methods.values()
            if subject and subject.task_kind in method.tasks and (hint := method.hint(subject))
        ],
        clause_maps=list(registry.clause_maps),
        rest=tomli_w.dumps({key: value for key, value in content.items() if key not in own}),
    )
