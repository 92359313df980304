"""Fill the Jinja templates."""

import base64
import hashlib
import json
import mimetypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import jinja2
from markupsafe import Markup

from auditkit import wording
from auditkit.dossier import overview
from auditkit.dossier.agreement import cross_references
from auditkit.dossier.charts import draw_curve, place_bars
from auditkit.dossier.coverage import coverage
from auditkit.errors import InputError, first_line
from auditkit.evidence.annex import Annex, CaseDetails
from auditkit.evidence.exhibits import Annexed, Curve, Estimate, Example, Exhibit, PublicExhibit
from auditkit.evidence.manifest import ANNEX_FOLDER
from auditkit.evidence.records import Evidence
from auditkit.evidence.store import Dossier


@dataclass(frozen=True)
class Branding:
    logo: Path | None = None
    templates: Path | None = None
    """A folder whose files replace our templates of the same name."""


class Pages:
    """The documents of one dossier. Each chart is drawn once for all of them."""

    def __init__(self, dossier: Dossier, branding: Branding) -> None:
        self._dossier = dossier
        self._environment = environment(self._read_annex_file, branding)
        self._environment.globals |= {
            "dossier": dossier,
            "manifest": dossier.manifest,
            "scope": dossier.scope,
            "judgement": dossier.judgement,
            "findings": overview.ranked_findings(dossier),
            "decision_rule": overview.decision_rule(dossier.scope),
            "not_examined": overview.not_examined(dossier),
            "chapters": [r for r in dossier.evidence.values() if r.status in ("ok", "unreliable")],
            "cross_references": cross_references(dossier),
            "coverage": coverage(dossier),
        }

    def main(self, *, printed: bool, squeeze: int = 0, page_one_only: bool = False) -> str:
        """`squeeze` shortens page one, step by step, when it overflows."""
        dossier = self._dossier
        # With personal data, the main document's templates never see the annex.
        annex = None if dossier.scope.personal else dossier.annex
        return render(
            self._environment,
            "dossier.html",
            printed=printed,
            squeeze=squeeze,
            page_one_only=page_one_only,
            annex=annex,
            exhibits={name: _exhibits(record, annex) for name, record in dossier.evidence.items()},
        )

    def annex(self) -> str:
        return render(self._environment, "annex.html", printed=False, annex=self._dossier.annex)

    def _read_annex_file(self, path: str) -> bytes:
        return (self._dossier.folder / ANNEX_FOLDER / path).read_bytes()


def environment(read_picture: Callable[[str], bytes], branding: Branding) -> jinja2.Environment:
    packaged = jinja2.PackageLoader("auditkit")
    own = [jinja2.FileSystemLoader(branding.templates)] if branding.templates else []
    loader = jinja2.ChoiceLoader([*own, packaged, jinja2.PrefixLoader({"auditkit": packaged})])
    pages = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = loader.get_source(pages, "tables.js")[0]
    draw = cache(lambda content: draw_curve(Curve.model_validate_json(content)))
    pages.filters |= {
        "number": wording.number,
        "estimate": wording.estimate,
        "count": wording.count,
        "cell": _cell,
        "gravest_first": overview.gravest_first,
        "first_sentence": lambda text: re.split(r"(?<=\.) (?=[A-Z0-9])", text, maxsplit=1)[0],
        "sort_key": lambda cell: cell.value if isinstance(cell, Estimate) else cell,
        "setting": lambda value: json.dumps(value, ensure_ascii=False),
        "placed": place_bars,
        "drawn": lambda curve: draw(curve.model_dump_json()),
        "picture": lambda path: _data_url(path, read_picture(path)),
        "comparison": _comparison,
    }
    pages.globals |= {
        "logo": branding.logo and _data_url(branding.logo.name, branding.logo.read_bytes()),
        "script": Markup(script),
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return pages


def render(pages: jinja2.Environment, template: str, **values: Any) -> str:
    try:
        return pages.get_template(template).render(**values)
    except jinja2.TemplateError as error:
        raise InputError(f"a template for {template} is faulty: {first_line(error)}") from error


def _exhibits(record: Evidence, annex: Annex | None) -> list[Exhibit | PublicExhibit]:
    if annex is None:
        return list(record.exhibits)
    personal = iter(annex.exhibits.get(record.method, []))
    return [next(personal) if isinstance(e, Annexed) else e for e in record.exhibits]


def _cell(value: str | float | Estimate | None) -> str:
    if value is None:
        return "–"
    if isinstance(value, Estimate):
        return wording.estimate(value)
    return value if isinstance(value, str) else wording.number(value)


def _comparison(
    examples: list[Example], cases: dict[str, CaseDetails]
) -> list[tuple[str, list[str], bool]]:
    """Table rows side by side: each column, its values and whether they vary."""
    rows = [cases[example.case].values for example in examples if example.case]
    columns = dict.fromkeys(column for row in rows for column in row)
    lines = [(column, [row.get(column, "") for row in rows]) for column in columns]
    return [(column, values, len(set(values)) > 1) for column, values in lines]


def _data_url(name: str, content: bytes) -> str:
    kind = mimetypes.types_map[PurePosixPath(name).suffix.lower()]
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
