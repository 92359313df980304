"""Clause maps: which evidence speaks to which clause of a law or standard."""

from auditkit.evidence.base import FORMAT_VERSION, Record


class Clause(Record):
    id: str
    asks: str
    evidence: list[str] = []
    """Names of methods or of families. "explainers" stands for every family."""
    requires: list[str] = []
    """Findings or metrics, such as ``data.overlap``, that must have been examined in full.

    Otherwise the clause is open.
    """
    contradicted_by: list[str] = []
    """Codes of findings that show the opposite of what it asks for."""
    statement: bool = False
    """Whether a person has to answer it."""


class ClauseMap(Record):
    name: str
    """As written in ``[dossier] clauses``."""
    title: str
    notes: list[str] = []
    clauses: list[Clause]


class Compliance(Record):
    """The maps that the team chose, and its own answers, stored as ``clauses.json``."""

    format_version: int = FORMAT_VERSION
    maps: list[ClauseMap] = []
    statements: dict[str, str] = {}
    """Markdown, by the map's name and the clause's id: ``eu-ai-act Annex IV 1(a)``."""
