"""Move personal exhibits out of the evidence, and resolve cases while the data is at hand."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from auditkit.engine.method import Result
from auditkit.engine.passes import Passes
from auditkit.evidence.annex import Annex, CaseDetails
from auditkit.evidence.base import split_case
from auditkit.evidence.exhibits import (
    Annexed,
    Estimate,
    Exhibit,
    Gallery,
    PublicExhibit,
    Table,
)
from auditkit.subject.data import Images, Rows, Texts
from auditkit.subject.subject import Subject

_PICTURE_SIZE = (320, 320)
_ROWS_SHOWN_OF_AN_EXPORT = 25
_CASES_RESOLVED_FOR_A_FINDING = 10


@dataclass
class AnnexBuilder:
    subject: Subject
    passes: Passes
    exhibits: dict[str, list[Exhibit]] = field(default_factory=dict)
    cases: dict[str, CaseDetails] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """Pictures and exported tables, by path within the annex."""

    def take(self, method: str, result: Result) -> list[PublicExhibit]:
        """Keep what is personal in a result; return the exhibits that may stay in its evidence."""
        public: list[PublicExhibit] = []
        personal: list[Exhibit] = []
        paths = {name: f"{method}/picture-{n}.png" for n, name in enumerate(result.pictures)}
        self.files |= {paths[name]: _png(picture) for name, picture in result.pictures.items()}
        for finding in result.findings:
            for case in finding.cases:
                self.subject.locate(case)
            self._resolve(finding.cases[:_CASES_RESOLVED_FOR_A_FINDING])
        for exhibit in result.exhibits:
            cases = set(exhibit.cases)
            if isinstance(exhibit, Gallery):
                cases |= {e.case for shelf in exhibit.shelves for e in shelf.examples if e.case}
                exhibit = _with_picture_paths(exhibit, paths)
            self._resolve(cases)
            if not isinstance(exhibit, Gallery) and not exhibit.personal:
                public.append(exhibit)
                continue
            if isinstance(exhibit, Table) and exhibit.export:
                exhibit = self._export(method, exhibit)
            personal.append(exhibit)
            public.append(Annexed(title=exhibit.title, cases=sorted(cases, key=split_case)))
        if personal:
            self.exhibits[method] = personal
        return public

    def annex(self) -> Annex:
        cases = {case: self.cases[case] for case in sorted(self.cases, key=split_case)}
        return Annex(exhibits=self.exhibits, cases=cases, errors=self.errors)

    def _export(self, method: str, table: Table) -> Table:
        path = f"{method}/{table.export}.csv"
        self.files[path] = _csv(table)
        shown = table.rows[:_ROWS_SHOWN_OF_AN_EXPORT]
        where = f"The whole table ({len(table.rows):,} rows) is in annex/{path}."
        return table.model_copy(update={"rows": shown, "caption": f"{table.caption} {where}"})

    def _resolve(self, cases: Iterable[str]) -> None:
        for case in set(cases) - set(self.cases):
            self.cases[case] = self._details(case)

    def _details(self, case: str) -> CaseDetails:
        data, row = self.subject.locate(case)
        task, words, inputs = self.subject.task, self.subject.words, data.inputs
        probabilities = self.passes.outputs(data).probabilities[[row]]
        decision = task.decide(probabilities)[0]
        columns = [*(inputs.frame.columns if isinstance(inputs, Rows) else []), *data.groups]
        known_as = None if data.ids is None else str(data.ids[row])
        picture = None
        if isinstance(inputs, Images):
            picture = f"pictures/{data.split}-{row}.png"
            self.files[picture] = _png(inputs.take(np.array([row]))[0])
            known_as = known_as or inputs.name(row)
        return CaseDetails(
            id=known_as,
            label=self.subject.class_name(data.labels[row]),
            decision=self.subject.class_name(decision),
            probability=probabilities[0, decision],
            values={words.column(c): words.value(c, data.table[c].iloc[row]) for c in columns},
            text=inputs.texts[row] if isinstance(inputs, Texts) else None,
            picture=picture,
        )


def _with_picture_paths(gallery: Gallery, paths: dict[str, str]) -> Gallery:
    content = gallery.model_dump()
    for shelf in content["shelves"]:
        for example in shelf["examples"]:
            example["picture"] = example["picture"] and paths[example["picture"]]
    return Gallery.model_validate(content)


def _png(picture: Any) -> bytes:
    small = picture.convert("RGB")
    small.thumbnail(_PICTURE_SIZE)
    small.info.clear()  # a photo's metadata can name a person or a place
    content = io.BytesIO()
    small.save(content, "PNG", compress_level=1)
    return content.getvalue()


def _csv(table: Table) -> bytes:
    content = io.StringIO()
    csv.writer(content).writerows(map(_csv_cell, row) for row in [table.columns, *table.rows])
    return content.getvalue().encode("utf-8-sig")


def _csv_cell(cell: object) -> object:
    if isinstance(cell, Estimate):
        return cell.value
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
