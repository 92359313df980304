"""Charts, tables and galleries for the named concepts."""

from typing import Any

import numpy as np

from auditkit.plugin import (
    Bar,
    Bars,
    Estimate,
    Example,
    Exhibit,
    Gallery,
    Images,
    Shelf,
    Subject,
    Table,
)
from auditkit_tcav.effects import UNKNOWN
from auditkit_tcav.reliance import Conclusion
from auditkit_tcav.scores import Score
from auditkit_tcav.study import Study

Row = list[str | int | float | Estimate | None]

_BARS = 10
_TABLE_ROWS = 60
_WORST_FITS = 5
_CONCEPTS_IN_THE_GALLERY = 12
_TESTS = {
    "swap": "columns changed",
    "stamp": "mark stamped",
    "words": "words added",
    "gap": "cases compared",
}


def quoted(subject: Subject, concept: str) -> str:
    return f"“{subject.words.concept(concept)}”"


def concept_exhibits(
    subject: Subject, study: Study, conclusions: list[Conclusion]
) -> list[Exhibit]:
    exhibits: list[Exhibit] = [*_effects(subject, study), _summary(subject, study, conclusions)]
    if study.readings:
        exhibits.append(_readings(subject, study))
    if study.comparisons:
        exhibits.append(_comparisons(subject, study))
    return exhibits


def _effects(subject: Subject, study: Study) -> list[Bars]:
    bars = [
        Bar(
            label=f"{subject.words.concept(name)} → {subject.class_name(effect.position)}",
            **effect.in_others.model_dump(),
        )
        for name, trial in study.trials.items()
        for effect in trial.effects
        if effect.in_others != UNKNOWN
    ]
    if not bars:
        return []
    largest = sorted(bars, key=lambda bar: -abs(bar.value))[:_BARS]
    return [
        Bars(
            title="A class's probability with a concept, less that without it",
            caption="In test cases of the other classes. A concept that could be followed only "
            "inside the model has no bar.",
            axis="Difference in the class's probability",
            bars=sorted(largest, key=lambda bar: -bar.value),
        )
    ]


def _summary(subject: Subject, study: Study, conclusions: list[Conclusion]) -> Table:
    rows: list[Row] = []
    for conclusion in conclusions:
        name, reading = conclusion.concept, conclusion.reading
        accuracies = {layer: v.accuracy for layer, v in study.vectors.get(name, {}).items()}
        best = max(accuracies.values(), key=lambda accuracy: accuracy.value, default=None)
        rows.append(
            [
                subject.words.concept(name),
                _TESTS[study.trials[name].kind] if name in study.trials else "concept vector",
                len(study.contrasts[name].inside),
                accuracies[reading.score.layer] if reading else best,
                reading.score.p_value if reading else None,
                conclusion.state,
            ]
        )
    return Table(
        title="The concepts tested",
        caption="Held-out accuracy says how well the model's layer tells the concept's examples "
        "from the others; chance gives 0.5.",
        columns=["Concept", "Test", "Examples", "Held-out accuracy", "p-value", "Result"],
        rows=rows,
        detail=len(rows) > _BARS,
    )


def _layer(score: Score) -> str:
    return score.layer + (" *" if score.all_or_none else "")


def _footnotes(scores: list[Score], total: int) -> str:
    notes = ""
    if any(score.all_or_none for score in scores):
        notes += " * Every case has the same gradient here, so the score can only be 0 or 1."
    if total > len(scores):
        notes += f" These are the first {len(scores)} of {total:,} rows."
    return notes


def _readings(subject: Subject, study: Study) -> Table:
    shown = study.readings
    if len(shown) > _TABLE_ROWS:
        shown = sorted(shown, key=lambda r: (not r.counts, r.score.p_value))[:_TABLE_ROWS]
    return Table(
        title="Each concept, class and layer",
        caption="The score is the share of the class's cases that the concept pushes toward it. "
        "It says nothing of size. The p-values are corrected for all tests. A layer at "
        "which the concept was not learned gives no result."
        + _footnotes([reading.score for reading in shown], len(study.readings)),
        columns=["Concept", "Class", "Layer", "Held-out accuracy", "Score", "p-value"],
        rows=[
            [
                subject.words.concept(r.concept),
                subject.class_name(r.score.position),
                _layer(r.score),
                study.vectors[r.concept][r.score.layer].accuracy.value,
                r.score.share if r.counts else None,
                r.score.p_value if r.counts else None,
            ]
            for r in shown
        ],
        detail=True,
    )


def _comparisons(subject: Subject, study: Study) -> Table:
    shown = study.comparisons
    if len(shown) > _TABLE_ROWS:
        shown = sorted(shown, key=lambda pair: pair.score.p_value)[:_TABLE_ROWS]
    word = subject.words.concept
    return Table(
        title="Concept against concept",
        caption="A score above 0.5 means that the class leans to the first concept rather than "
        "the second. It means little where the accuracy in telling the two apart is near 0.5."
        + _footnotes([pair.score for pair in shown], len(study.comparisons)),
        columns=["First", "Second", "Class", "Layer", "Held-out accuracy", "Score", "p-value"],
        rows=[
            [
                word(pair.first),
                word(pair.second),
                subject.class_name(pair.score.position),
                _layer(pair.score),
                pair.accuracy.value,
                pair.score.share,
                pair.score.p_value,
            ]
            for pair in shown
        ],
        detail=True,
    )


def worst_fits(subject: Subject, study: Study) -> tuple[list[Exhibit], dict[str, Any]]:
    """The examples that look least like their concept, at the layer that learned it best."""
    title = "The examples that fit their concept least"
    shelves: list[Shelf] = []
    texts: list[Row] = []
    pictures: dict[str, Any] = {}
    for name, vectors in list(study.vectors.items())[:_CONCEPTS_IN_THE_GALLERY]:
        margins = max(vectors.values(), key=lambda vector: vector.accuracy.value).margins
        examples = []
        for at in np.argsort(margins, kind="stable")[:_WORST_FITS]:
            position = int(study.contrasts[name].inside[at])
            part, row = study.pool.locate(position)
            note = "recognised" if margins[at] > 0 else "not recognised"
            if part.data is not None:
                examples.append(Example(case=part.data.case(row), note=note))
                continue
            (item,) = part.inputs.take(np.array([row]))
            if isinstance(part.inputs, Images):
                pictures[key := f"example-{position}"] = item
                examples.append(Example(picture=key, note=f"{part.inputs.name(row)}: {note}"))
            else:
                texts.append([subject.words.concept(name), item, note])
        if examples:
            shelves.append(Shelf(title=subject.words.concept(name), examples=examples))
    exhibits: list[Exhibit] = []
    caption = "Each was scored by a vector that was fitted without it."
    if shelves:
        exhibits.append(Gallery(title=title, caption=caption, shelves=shelves, detail=True))
    if texts:
        columns = ["Concept", "Example", "Result"]
        exhibits.append(
            Table(
                title=title,
                caption=caption,
                columns=columns,
                rows=texts,
                personal=True,
                detail=True,
            )
        )
    return exhibits, pictures
