"""Move personal exhibits out of the evidence, and resolve cases while the data is at hand."""

import csv
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from auditkit import wording
from auditkit.engine.passes import Passes
from auditkit.engine.result import Explanation, Result
from auditkit.evidence.annex import CaseDetails, Grounds
from auditkit.evidence.base import split_case
from auditkit.evidence.exhibits import (
    Annexed,
    Estimate,
    Exhibit,
    Gallery,
    PublicExhibit,
    Table,
    cases_in,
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
    cases: dict[str, CaseDetails] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """Pictures and exported tables, by path within the annex."""

    def take(self, method: str, result: Result) -> tuple[list[PublicExhibit], list[Exhibit]]:
        """Part a result's exhibits into those for its evidence and those for the annex."""
        for finding in result.findings:
            for case in finding.cases:
                self.subject.locate(case)
            self.resolve(finding.cases[:_CASES_RESOLVED_FOR_A_FINDING])
        public: list[PublicExhibit] = []
        personal: list[Exhibit] = []
        for exhibit in self._resolved(method, result.exhibits, result.pictures):
            if isinstance(exhibit, Gallery) or exhibit.personal:
                personal.append(exhibit)
                cases = sorted(cases_in(exhibit), key=split_case)
                public.append(Annexed(title=exhibit.title, cases=cases))
            else:
                public.append(exhibit)
        return public, personal

    def take_grounds(self, method: str, case: str, explanation: Explanation) -> Grounds:
        folder = f"{method}/{case.replace(':', '-')}"
        content = {key: getattr(explanation, key) for key in Grounds.model_fields}
        content["exhibits"] = self._resolved(folder, explanation.exhibits, explanation.pictures)
        return Grounds(**content)

    def resolve(self, cases: Iterable[str]) -> None:
        for case in sorted(set(cases) - set(self.cases), key=split_case):
            self.cases[case] = self._details(case)

    def _resolved(
        self, folder: str, exhibits: Iterable[Exhibit], pictures: Mapping[str, Any]
    ) -> list[Exhibit]:
        paths = {name: f"{folder}/picture-{n}.png" for n, name in enumerate(pictures)}
        self.files |= {paths[name]: _png(picture) for name, picture in pictures.items()}
        resolved = []
        for exhibit in exhibits:
            self.resolve(cases_in(exhibit))
            if isinstance(exhibit, Gallery):
                exhibit = _with_picture_paths(exhibit, paths)
            elif isinstance(exhibit, Table) and exhibit.export:
                exhibit = self._export(folder, exhibit)
            resolved.append(exhibit)
        return resolved

    def _export(self, folder: str, table: Table) -> Table:
        path = f"{folder}/{table.export}.csv"
        self.files[path] = _csv(table)
        shown = table.rows[:_ROWS_SHOWN_OF_AN_EXPORT]
        where = f"The whole table ({wording.count(len(table.rows), 'row')}) is in annex/{path}."
        return table.model_copy(update={"rows": shown, "caption": f"{table.caption} {where}"})

    def _details(self, case: str) -> CaseDetails:
        data, row = self.subject.locate(case)
        subject, words, inputs = self.subject, self.subject.words, data.inputs
        if subject.is_regression:
            decision, probability = subject.amount(self.passes.amounts(data)[row]), None
        else:
            probabilities = self.passes.outputs(data).probabilities[[row]]
            decided = subject.task.decide(probabilities)[0]
            decision, probability = subject.class_name(decided), probabilities[0, decided]
        columns = [*(inputs.frame.columns if isinstance(inputs, Rows) else []), *data.groups]
        cells = data.table.iloc[[row]].astype(object).iloc[0].to_dict() if columns else {}
        known_as = None if data.ids is None else str(data.ids[row])
        picture = None
        if isinstance(inputs, Images):
            picture = f"pictures/{data.split}-{row}.png"
            self.files[picture] = _png(inputs.take(np.array([row]))[0])
            known_as = known_as or inputs.name(row)
        return CaseDetails(
            id=known_as,
            label=subject.label_name(data.labels[row]),
            decision=decision,
            probability=probability,
            values={words.column(c): words.value(c, cells[c]) for c in columns},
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
    rows: list[Iterable[object]] = [table.columns, *table.rows]
    csv.writer(content).writerows(map(_csv_cell, row) for row in rows)
    return content.getvalue().encode("utf-8-sig")


def _csv_cell(cell: object) -> object:
    if isinstance(cell, Estimate):
        return cell.value
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
