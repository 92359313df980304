"""The team's own answers to clauses: a Markdown file with one heading for each."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from auditkit.config import DossierSpec
from auditkit.errors import InputError, suggestion
from auditkit.evidence.clauses import ClauseMap, Compliance
from auditkit.subject.files import existing

_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_HEADING = re.compile(r"^## +(.*?)\s*$", re.MULTILINE)


def questions(maps: Iterable[ClauseMap]) -> str:
    """A statements file with nothing answered yet."""
    parts = [
        "<!-- Answer in Markdown under each heading. A clause that is left empty is printed as\n"
        "open. Comments like this one are left out. Name no person whose data was audited. -->"
    ]
    for clause_map in maps:
        parts += [
            f"## {clause_map.name} {clause.id}\n<!-- {clause.asks} -->\n"
            for clause in clause_map.clauses
            if clause.statement
        ]
    return "\n\n".join(parts)


def read_compliance(
    spec: DossierSpec, folder: Path, installed: Mapping[str, ClauseMap]
) -> Compliance:
    for name in spec.clauses:
        if name not in installed:
            raise InputError(f"there is no clause map {name!r}; {suggestion(name, installed)}")
    maps = [installed[name] for name in dict.fromkeys(spec.clauses)]
    if spec.statements is None:
        return Compliance(maps=maps)
    path = existing(folder, spec.statements, "dossier.statements")
    statements = _read_statements(path)
    known = {f"{m.name} {clause.id}": m.name for m in installed.values() for clause in m.clauses}
    for heading, text in statements.items():
        if heading not in known:
            hint = suggestion(heading, known)
            raise InputError(f"{path.name}: the heading {heading!r} names no clause; {hint}")
        if text and known[heading] not in spec.clauses:
            raise InputError(
                f"{path.name} answers {heading!r}: add {known[heading]!r} to [dossier] clauses"
            )
    return Compliance(maps=maps, statements={key: text for key, text in statements.items() if text})


def _read_statements(path: Path) -> dict[str, str]:
    try:
        content = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path.name} as UTF-8 text: {error}") from error
    preamble, *parts = _HEADING.split(_COMMENT.sub("", content))
    if re.sub(r"(?m)^# .*", "", preamble).strip():
        raise InputError(f"{path.name} has text above its first '## ' heading, under no clause")
    statements: dict[str, str] = {}
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        if heading in statements:
            raise InputError(f"{path.name} has the heading {heading!r} twice")
        statements[heading] = text.strip()
    return statements
