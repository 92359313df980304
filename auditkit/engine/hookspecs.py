"""The hooks that a plugin may implement.

Each is called once, when plugins are discovered, and takes no arguments. If one raises, or has
a name that is not listed here, the plugin is reported by name and left out.
"""

import pluggy

from auditkit.engine.method import AnyMethod
from auditkit.evidence.clauses import ClauseMap
from auditkit.subject.loaders import DataLoader, ModelLoader

hookspec = pluggy.HookspecMarker("auditkit")
hookimpl = pluggy.HookimplMarker("auditkit")


@hookspec
def auditkit_methods() -> list[AnyMethod]:  # type: ignore[empty-body]
    """Return audit methods. The engine runs each itself, and records any crash as evidence."""


@hookspec
def auditkit_model_loaders() -> list[ModelLoader]:  # type: ignore[empty-body]
    """Return model loaders. Each is offered the model until one takes it."""


@hookspec
def auditkit_data_loaders() -> list[DataLoader]:  # type: ignore[empty-body]
    """Return data loaders. Each is offered a split's path until one takes it."""


@hookspec
def auditkit_clause_maps() -> list[ClauseMap]:  # type: ignore[empty-body]
    """Return clause maps. An audit prints those that ``[dossier] clauses`` names."""
