"""Audit a trained model through examples and concepts, and write a signed dossier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from auditkit.baselines import diff as diff
    from auditkit.baselines import open_baseline as open_baseline
    from auditkit.errors import InputError as InputError
    from auditkit.evaluation import Audit as Audit
    from auditkit.evaluation import evaluate as evaluate
    from auditkit.evidence.store import Dossier as Dossier
    from auditkit.evidence.store import read_dossier as read_dossier
    from auditkit.explanation import explain as explain
    from auditkit.publishing import check as check
    from auditkit.publishing import run as run
    from auditkit.reproduction import reproduce as reproduce
    from auditkit.signing import generate_key as generate_key
    from auditkit.signing import load_key as load_key
    from auditkit.signing import renew as renew
    from auditkit.signing import sign as sign
    from auditkit.signing import verify as verify
    from auditkit.starting.audit_file import init as init

# Imported on first use, so that `verify` and `--help` never pay for torch.
_HOMES = {
    "Audit": "evaluation",
    "Dossier": "evidence.store",
    "InputError": "errors",
    "check": "publishing",
    "diff": "baselines",
    "evaluate": "evaluation",
    "explain": "explanation",
    "generate_key": "signing",
    "init": "starting.audit_file",
    "load_key": "signing",
    "open_baseline": "baselines",
    "read_dossier": "evidence.store",
    "renew": "signing",
    "reproduce": "reproduction",
    "run": "publishing",
    "sign": "signing",
    "verify": "signing",
}


def __dir__() -> list[str]:
    return sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'auditkit' has no attribute {name!r}")
    return getattr(import_module(f"auditkit.{_HOMES[name]}"), name)
