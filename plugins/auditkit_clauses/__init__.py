"""The clause maps that come with auditkit."""

import tomllib
from importlib.resources import files

from auditkit.plugin import ClauseMap, hookimpl

_NAMES = ("eu-ai-act", "nist-ai-rmf", "us-credit", "gmlp")


@hookimpl
def auditkit_clause_maps() -> list[ClauseMap]:
    folder = files("auditkit.templates") / "clauses"
    return [
        ClauseMap(name=name, **tomllib.loads((folder / f"{name}.toml").read_text("utf-8")))
        for name in _NAMES
    ]
