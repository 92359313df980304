"""Write a new plugin."""

import re
from importlib.metadata import entry_points
from pathlib import Path

import jinja2

from auditkit.errors import InputError


def write_plugin(name: str, folder: Path | None = None) -> Path:
    if not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", name):
        raise InputError(f"a method's name is lower-case letters, digits and _, unlike {name!r}")
    if entry_points(group="auditkit", name=name):
        raise InputError(f"a plugin called {name!r} is already installed")
    folder = folder or Path(f"auditkit-{name}")
    if folder.exists():
        raise InputError(f"{folder} already exists")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("auditkit", "templates/plugin"), keep_trailing_newline=True
    )
    folder.mkdir(parents=True)
    for template, file in {
        "pyproject.toml.jinja": "pyproject.toml",
        "method.py.jinja": f"auditkit_{name}.py",
        "test.py.jinja": f"test_{name}.py",
    }.items():
        content = templates.get_template(template).render(
            name=name, title=name.replace("_", " ").capitalize(), type=name.title().replace("_", "")
        )
        (folder / file).write_text(content, encoding="utf-8")
    return folder
