"""Revise a case's outcome, and retain it in the library."""

from datetime import UTC, datetime

import numpy as np
from pydantic import TypeAdapter, ValidationError

from auditkit.plugin import Case, Context, Dataset, InputError, Rows, Subject, Texts, suggestion
from auditkit.similarity import pixel_digest
from auditkit_cases import library
from auditkit_cases.content import as_png, cell, spelling
from auditkit_cases.library import Entry, Review
from auditkit_cases.settings import CaseSettings, library_path


def revise(context: Context[CaseSettings], case: str, outcome: str, note: str, by: str) -> Entry:
    """Rule that a case's outcome is `outcome`, which may also confirm the recorded one."""
    subject, spec = context.subject, context.data_spec
    if not note.strip() or not by.strip():
        raise InputError("a revision needs a note that says why, and the name of who made it")
    if subject.is_regression:
        raise InputError("the case library holds rulings on classes; correct an amount in the data")
    data, row = _locate(subject, case)
    inputs, picture = data.inputs, None
    content: dict[str, object]
    if isinstance(inputs, Rows):
        content = {"values": {name: cell(cells.iloc[row]) for name, cells in inputs.frame.items()}}
    elif isinstance(inputs, Texts):
        content = {"text": inputs.texts[row]}
    else:
        image = inputs.take(np.array([row]))[0]
        content, picture = {"pixels": pixel_digest(image)}, as_png(image)
    review = Review.model_validate(
        {
            "outcome": _class_named(subject, outcome),
            "note": note.strip(),
            "by": by.strip(),
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "target": spec.target,
            "recorded": subject.task.classes[data.labels[row]],
            "seen_as": case,
            "id": (spec.id and spelling(data.table[spec.id].iloc[row])) or None,
            "person": (spec.person and spelling(data.table[spec.person].iloc[row])) or None,
        }
        | content
    )
    return Entry(library.append(library_path(context), review, picture), review, picture)


def _locate(subject: Subject, case: str) -> tuple[Dataset, int]:
    try:
        return subject.locate(TypeAdapter(Case).validate_python(case))
    except ValidationError:
        raise InputError(f"a case is written like train:12 or test:7, not {case!r}") from None
    except LookupError as error:
        raise InputError(str(error)) from None


def _class_named(subject: Subject, name: str) -> str:
    """Accept a class under its own name, or its name in the vocabulary."""
    classes = subject.task.classes
    known = {subject.words.class_name(own): own for own in classes} | {own: own for own in classes}
    if name not in known:
        raise InputError(f"there is no class {name!r}; {suggestion(name, known)}")
    return known[name]
