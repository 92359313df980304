"""Each clause beside the evidence and the statement that speak to it."""

from dataclasses import dataclass

from markdown_it import MarkdownIt
from markupsafe import Markup

from auditkit.evidence.clauses import Clause, ClauseMap
from auditkit.evidence.records import Evidence, Finding
from auditkit.evidence.store import Dossier

# No raw HTML, and nothing that would fetch a file or outrank the dossier's own headings.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
_MARKDOWN.add_render_rule("heading_open", lambda *_: '<p class="lead">')
_MARKDOWN.add_render_rule("heading_close", lambda *_: "</p>")


@dataclass(frozen=True)
class Covered:
    clause: Clause
    evidence: list[Evidence]
    statement: Markup | None
    unexamined: list[str]
    """Those of the names that it requires that were not examined in full."""
    contradictions: list[Finding]

    @property
    def is_open(self) -> bool:
        """The team's statement can stand in for missing evidence, but not outweigh any."""
        is_lacking = self.clause.statement or not self.evidence or bool(self.unexamined)
        return not self.contradictions and self.statement is None and is_lacking


@dataclass(frozen=True)
class Coverage:
    map: ClauseMap
    clauses: list[Covered]

    @property
    def open_count(self) -> int:
        return sum(covered.is_open for covered in self.clauses)

    @property
    def contradicted_count(self) -> int:
        return sum(bool(covered.contradictions) for covered in self.clauses)


def coverage(dossier: Dossier) -> list[Coverage]:
    reliable = {name: record for name, record in dossier.evidence.items() if record.status == "ok"}
    faults = [f for record in reliable.values() for f in record.findings if f.severity != "info"]

    def is_examined(full_name: str) -> bool:
        method, _, name = full_name.partition(".")
        return method in reliable and reliable[method].extent(name) == "full"

    def cover(clause_map: ClauseMap, clause: Clause) -> Covered:
        text = dossier.compliance.statements.get(f"{clause_map.name} {clause.id}")
        return Covered(
            clause,
            [record for record in reliable.values() if _names(record) & set(clause.evidence)],
            Markup(_MARKDOWN.render(text)) if text else None,
            [name for name in clause.requires if not is_examined(name)],
            [finding for finding in faults if finding.code in clause.contradicted_by],
        )

    return [
        Coverage(clause_map, [cover(clause_map, clause) for clause in clause_map.clauses])
        for clause_map in dossier.compliance.maps
    ]


def _names(record: Evidence) -> set[str]:
    return {record.method, record.family, "explainers"} if record.family else {record.method}
