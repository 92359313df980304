"""One decision beside its precedents, and beside the nearest case with the other outcome."""

import re

import numpy as np

from auditkit import wording
from auditkit.plugin import (
    Context,
    Dataset,
    Example,
    Exhibit,
    Explanation,
    Gallery,
    Rows,
    Shelf,
    Table,
    Texts,
)
from auditkit.similarity.sensitivity import swap_each_column
from auditkit_cases.casebase import build_case_base, retrieve, reuse
from auditkit_cases.content import spelling
from auditkit_cases.library import Entry
from auditkit_cases.rulings import LIBRARY
from auditkit_cases.settings import CaseSettings

NO_PRECEDENT = "This case has no precedent but itself and its own person."
_DIFFERENCES_SHOWN = 8
_WORDS_SHOWN = 30

Precedent = tuple[int, float]
"""A position in the case base, and its distance."""


class Presenter:
    """Names and shows precedents, including retained ones that are no longer in the data."""

    def __init__(self, context: Context[CaseSettings]) -> None:
        self.subject, self.base = context.subject, context.shared(build_case_base)
        self.pictures: dict[str, object] = {}

    def name(self, position: int) -> str:
        data, row = self.base.locate(position)
        entry = self.base.ruling(position)
        return (
            f"library entry {entry.number}" if entry and data.split == LIBRARY else data.case(row)
        )

    def examples(self, precedents: list[Precedent]) -> list[Example]:
        examples = []
        for position, distance in precedents:
            data, row = self.base.locate(position)
            note = self.base.view.closeness(distance).capitalize()
            if self.base.ruling(position):
                note += f"; reviewed as “{self.outcome(position)}”"
            if data.split != LIBRARY:
                examples.append(Example(case=data.case(row), note=note))
            elif self.subject.kind == "image":
                self.pictures[name := self.name(position)] = data.inputs.take(np.array([row]))[0]
                examples.append(Example(picture=name, note=f"{note} ({name})"))
        return examples

    def shelf(self, title: str, case: str, precedents: list[Precedent]) -> Shelf:
        itself = Example(case=case, note="This case")
        return Shelf(title=title, examples=[itself, *self.examples(precedents)])

    def outcome(self, position: int) -> str:
        return self.subject.label_name(self.base.outcomes[position])

    def reviews(self, precedents: list[Precedent]) -> list[Exhibit]:
        """A gallery shows a case as recorded, and cannot show one that has left the data."""
        rows = [
            [self.name(at), self.base.view.closeness(distance), self.outcome(at), _ruling(entry)]
            for at, distance in dict(precedents).items()
            if (entry := self.base.ruling(at))
        ]
        columns = ["Case", "Likeness", "Outcome", "Review"]
        table = Table(title="Reviewed precedents", personal=True, columns=columns, rows=rows)
        return [table] if rows else []


def explain_case(context: Context[CaseSettings], case: str, versus: int) -> Explanation:
    subject, shown = context.subject, Presenter(context)
    base, (data, row) = shown.base, subject.locate(case)
    rows = np.array([row])
    decided = int(subject.task.decide(context.outputs(data).probabilities[rows])[0])
    found = retrieve(context, data, rows, context.settings.precedents)
    if not found.exists.any():
        return Explanation(summary=NO_PRECEDENT)
    other = retrieve(context, data, rows, 1, versus)
    precedents, contrast = (
        list(zip(f.positions[f.exists].tolist(), f.distances[f.exists].tolist(), strict=True))
        for f in (found, other)
    )
    agreeing = sum(base.outcomes[position] == decided for position, _ in precedents)
    reused = int(reuse(context, found)[0])
    sentences = [
        f"{agreeing} of the {wording.count(len(precedents), 'nearest precedent')} had the outcome "
        f"“{subject.class_name(decided)}”, so "
        + (
            "precedent agrees with the model."
            if reused == decided
            else f"precedent points to “{subject.class_name(reused)}” instead."
        )
    ]
    alternative = f"the outcome “{subject.class_name(versus)}”"
    differences: list[Exhibit] = []
    if contrast:
        nearest = contrast[0][0]
        differences, gist = _differences(context, shown, data, row, nearest, decided)
        sentences.append(f"The nearest case with {alternative} is {shown.name(nearest)}{gist}.")
    else:
        sentences.append(f"No precedent had {alternative}.")
    if entry := base.rulings.by_case.get((data.split, row)):
        outcome = subject.words.class_name(entry.review.outcome)
        sentences.append(f"This case was itself reviewed as “{outcome}” ({_ruling(entry)}).")
    shelves = [shown.shelf("The nearest precedents", case, precedents)]
    if contrast:
        shelves.append(shown.shelf(f"The nearest with {alternative}", case, contrast))
    caption = f"Cases are compared by {base.view.description}."
    gallery = Gallery(title="This case beside its precedents", caption=caption, shelves=shelves)
    return Explanation(
        summary=" ".join(sentences),
        exhibits=[gallery, *differences, *shown.reviews(precedents + contrast)],
        pictures=shown.pictures,
    )


def _ruling(entry: Entry) -> str:
    return f"{entry.review.by}, {entry.review.at[:10]}: {entry.review.note}"


def _differences(
    context: Context[CaseSettings],
    shown: Presenter,
    data: Dataset,
    row: int,
    position: int,
    decided: int,
) -> tuple[list[Exhibit], str]:
    """What sets a case apart from a precedent, as exhibits and as the end of a sentence."""
    other_data, other_row = shown.base.locate(position)
    own, other = data.inputs.take(np.array([row])), other_data.inputs.take(np.array([other_row]))
    name, words = shown.name(position), context.subject.words
    title = "What differs from the nearest case with the other outcome"
    if isinstance(data.inputs, Texts):
        only = [_words_only_in(own[0], other[0]), _words_only_in(other[0], own[0])]
        columns = ["Words only in this case", f"Words only in {name}"]
        return [Table(title=title, personal=True, columns=columns, rows=[[*only]])], ""
    if not isinstance(data.inputs, Rows):
        return [], ""
    names = [n for n in own if spelling(own[n].iloc[0]) != spelling(other[n].iloc[0])]
    if not names:
        return [], ", which has the same values in every column that the model reads"
    before = context.outputs(data).probabilities[row, decided]
    after = swap_each_column(context, own, other, names)[:, 0, decided]
    order = np.argsort(after, kind="stable")[:_DIFFERENCES_SHOWN]
    decision = context.subject.class_name(decided)
    table = Table(
        title=title,
        caption=f"They differ in {wording.count(len(names), 'column')}. The model gives "
        f"“{decision}” a probability of {wording.number(before)}; the last column shows what it "
        "would give if only that value were the other case's, lowest first.",
        personal=True,
        columns=["Column", "This case", name, f"Probability of “{decision}”"],
        rows=[
            [
                words.column(names[at]),
                *(words.value(names[at], side[names[at]].iloc[0]) for side in (own, other)),
                float(after[at]),
            ]
            for at in order
        ],
    )
    gist = f"; it differs in {wording.count(len(names), 'column')}"
    if after[order[0]] < before - 1e-6:
        gist += f", of which “{words.column(names[order[0]])}” weighs most against the decision"
    return [table], gist


def _words_only_in(text: str, other: str) -> str:
    own, theirs = (dict.fromkeys(re.findall(r"\w+", side.casefold())) for side in (text, other))
    only = [word for word in own if word not in theirs]
    return ", ".join(only[:_WORDS_SHOWN]) + (", …" if len(only) > _WORDS_SHOWN else "")
