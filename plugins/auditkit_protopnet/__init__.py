"""Trains, imports and audits ProtoPNets: image models whose explanation is their computation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from auditkit.plugin import AnyMethod, ModelLoader, hookimpl
from auditkit_protopnet.declarations import Alternative, ProtoPNetAudit
from auditkit_protopnet.loader import ProtoPNetLoader

if TYPE_CHECKING:
    from auditkit_protopnet.checkpoint import Card as Card
    from auditkit_protopnet.checkpoint import load as load
    from auditkit_protopnet.checkpoint import save as save
    from auditkit_protopnet.editing import export as export
    from auditkit_protopnet.editing import remove as remove
    from auditkit_protopnet.making import import_reference as import_reference
    from auditkit_protopnet.making import train as train
    from auditkit_protopnet.network import Matches as Matches
    from auditkit_protopnet.network import ProtoPNet as ProtoPNet
    from auditkit_protopnet.recipe import Recipe as Recipe

# Imported on first use: every audit imports this package, and that of a table needs no torch.
_HOMES = {
    "Card": "checkpoint",
    "Matches": "network",
    "ProtoPNet": "network",
    "Recipe": "recipe",
    "export": "editing",
    "import_reference": "making",
    "load": "checkpoint",
    "remove": "editing",
    "save": "checkpoint",
    "train": "making",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [ProtoPNetAudit(), Alternative()]


@hookimpl
def auditkit_model_loaders() -> list[ModelLoader]:
    return [ProtoPNetLoader()]
