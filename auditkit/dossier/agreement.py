"""Where methods point at the same things, and where they contradict each other."""

from dataclasses import dataclass

from auditkit.evidence.store import Dossier


@dataclass(frozen=True)
class CrossReferences:
    agreements: list[str]
    contradictions: list[str]


def cross_references(dossier: Dossier) -> CrossReferences:
    return CrossReferences([], [])
