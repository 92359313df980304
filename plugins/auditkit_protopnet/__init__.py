"""Trains, imports and audits ProtoPNets: image models whose explanation is their computation."""

from auditkit.plugin import AnyMethod, ModelLoader, hookimpl
from auditkit_protopnet.alternative import Alternative
from auditkit_protopnet.checkpoint import Card, load, save
from auditkit_protopnet.editing import export, remove
from auditkit_protopnet.loader import ProtoPNetLoader
from auditkit_protopnet.making import import_reference, train
from auditkit_protopnet.method import ProtoPNetAudit
from auditkit_protopnet.network import Matches, ProtoPNet
from auditkit_protopnet.recipe import Recipe

__all__ = [
    "Card",
    "Matches",
    "ProtoPNet",
    "Recipe",
    "export",
    "import_reference",
    "load",
    "remove",
    "save",
    "train",
]


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [ProtoPNetAudit(), Alternative()]


@hookimpl
def auditkit_model_loaders() -> list[ModelLoader]:
    return [ProtoPNetLoader()]
