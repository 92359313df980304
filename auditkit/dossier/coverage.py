"""Each clause beside the evidence and the statement that speak to it."""

from dataclasses import dataclass

from markdown_it import MarkdownIt
from markupsafe import Markup

from auditkit.evidence.clauses import Clause, ClauseMap
from auditkit.evidence.records import Evidence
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

    @property
    def is_open(self) -> bool:
        return self.statement is None and (self.clause.statement or not self.evidence)


@dataclass(frozen=True)
class Coverage:
    map: ClauseMap
    clauses: list[Covered]

    @property
    def open_count(self) -> int:
        return sum(covered.is_open for covered in self.clauses)


def coverage(dossier: Dossier) -> list[Coverage]:
    reliable = [record for record in dossier.evidence.values() if record.status == "ok"]

    def cover(clause_map: ClauseMap, clause: Clause) -> Covered:
        text = dossier.compliance.statements.get(f"{clause_map.name} {clause.id}")
        return Covered(
            clause,
            [record for record in reliable if _names(record) & set(clause.evidence)],
            Markup(_MARKDOWN.render(text)) if text else None,
        )

    return [
        Coverage(clause_map, [cover(clause_map, clause) for clause in clause_map.clauses])
        for clause_map in dossier.compliance.maps
    ]


def _names(record: Evidence) -> set[str]:
    return {record.method, record.family, "explainers"} if record.family else {record.method}
