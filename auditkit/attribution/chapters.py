"""The chapter and the grounds for pictures and texts."""

from collections import defaultdict

import numpy as np

from auditkit import stats, wording
from auditkit.attribution import report
from auditkit.attribution.images import Regions
from auditkit.attribution.solver import LEAST_CASES
from auditkit.attribution.study import Examined, Study
from auditkit.engine.result import Explanation, Result
from auditkit.errors import NotApplicable
from auditkit.evidence.exhibits import Estimate, Example, Exhibit, Gallery, Shelf
from auditkit.subject.subject import Subject

_TINTS = "Orange regions pushed toward the decision, and blue ones toward the alternative."
_PICTURES_SHOWN = 4
_INFLATION = 0.41
"""The most that noise adds to the mean size of a value, as a share of half its 95% interval."""
_LIMITS = {
    "image": [
        "Regions show where the model looked, not what it saw there.",
        "A region is hidden by painting it over, which makes pictures unlike any real one.",
    ],
    "text": [
        "A word is hidden by leaving it out, which can make a text that nobody would write.",
        "Punctuation and the order of words are not examined.",
    ],
}


def chapter(study: Study) -> Result:
    subject, unit = study.subject, study.scorer.unit
    featured, survey = study.featured(), study.survey()
    examined = [case for case in survey or featured if case.names]
    if not examined:
        raise NotApplicable("The texts examined hold no words.")
    noun, part = ("picture", "region") if subject.kind == "image" else ("text", "word")
    sizes = report.never_negative(_mean_sizes(study.subject, survey))
    shown = {name: name if subject.kind == "image" else f"“{name}”" for name in sizes}
    top = [shown[name] for name in report.ranked(sizes)[:3] if report.is_positive(sizes[name])]
    counted = wording.count(len(examined), noun)
    if not survey:
        answer = (
            f"The annex shows which {part}s moved the decision on {counted}. That is too few to "
            "say what the model relies on in general."
        )
    elif not top:
        answer = f"No {part} was shown to move decisions across the {counted} examined."
    elif subject.kind == "image":
        answer = (
            f"Across {counted}, each cut into {study.grid} × {study.grid} regions from the top "
            f"left, decisions were moved most by {'; '.join(top)}."
        )
    else:
        answer = (
            f"Of the words found in at least {LEAST_CASES} of the {counted} examined, the "
            f"strongest {'are' if len(top) > 1 else 'is'} {report.series(top)}."
        )
    exhibits = report.importance_exhibits(sizes, shown, unit, part)[:1] if sizes else []
    gallery, pictures = _gallery(study, featured[:_PICTURES_SHOWN], "Where the model looked")
    runs = study.trial_runs + sum(case.runs for case in [*featured, *survey])
    return Result(
        answer=answer,
        metrics=report.importance_metrics(sizes, shown, unit)
        | study.fitter.metrics([case.fit for case in examined]),
        exhibits=[*exhibits, *gallery],
        pictures=pictures,
        examined=[report.examination(sizes, part, len(examined))] if survey else [],
        checks=[*study.checks(examined), *study.randomisation(examined)],
        describes_data_only=report.explain_nothing([e for c in examined for e in c.fit.estimates]),
        limits=_LIMITS[subject.kind],
        procedure={
            "solver": study.fitter.description,
            "cases": f"{len(featured):,} chosen, and {len(survey):,} of {len(subject.test):,} "
            "test cases at random",
            "parts": _describe_parts(study, examined),
            "model runs": f"at most {runs:,}",
            "explained": f"each decision against its runner-up ({unit})",
        },
    )


def grounds(study: Study, case: Examined) -> Explanation | None:
    if not case.names:
        return None
    subject, unit, name = study.subject, study.scorer.unit, case.case
    reasons = report.reasons(case.names, case.fit.estimates)
    basis = "compared with " + (
        "a plain colour" if subject.kind == "image" else "leaving words out"
    )
    gallery, pictures = _gallery(study, [case], "The regions behind the decision")
    return Explanation(
        summary=report.reason_summary(subject, reasons, case.contrast),
        reasons=reasons,
        unit=unit,
        exhibits=[*gallery, report.reason_bars(subject, name, reasons, case.contrast, unit, basis)],
        pictures=pictures,
        checks=[*study.checks([case]), *study.randomisation([case])],
    )


def _mean_sizes(subject: Subject, survey: list[Examined]) -> dict[str, Estimate]:
    """A word is named only if enough different people wrote it, in different texts."""
    uses: dict[str, list[tuple[float, float, int, object]]] = defaultdict(list)
    for case in survey:
        if case.in_passages:
            continue
        data, row = subject.locate(case.case)
        person = row if data.people is None else int(data.people[row])
        content = tuple(case.names) if subject.kind == "text" else row
        effects = zip(case.names, case.fit.values, case.fit.reaches, strict=True)
        for name, value, reach in effects:
            uses[name].append((abs(value), abs(value) - _INFLATION * reach, person, content))
    sizes = {}
    for name, found in uses.items():
        values, deflated, people, contents = zip(*found, strict=True)
        if min(len(set(people)), len(set(contents))) >= LEAST_CASES:
            size, least = (stats.mean(np.array(v), np.array(people)) for v in (values, deflated))
            low, high = min(stats.ends(size)[0], stats.ends(least)[0]), size.high
            sizes[name] = Estimate(value=size.value, low=low, high=high)
    return sizes


def _gallery(
    study: Study, cases: list[Examined], title: str
) -> tuple[list[Exhibit], dict[str, object]]:
    pictures: dict[str, object] = {
        case.case: parts.picture(case.fit.estimates)
        for case in cases
        if isinstance(parts := study.parts(case), Regions)
    }
    shelf = Shelf(title="", examples=[Example(case=name, picture=name) for name in pictures])
    return [Gallery(title=title, caption=_TINTS, shelves=[shelf])] if pictures else [], pictures


def _describe_parts(study: Study, examined: list[Examined]) -> str:
    if study.subject.kind == "image":
        grid = f"{study.grid} × {study.grid}"
        return f"{grid} regions, counted from the top left, hidden under the data's mean colour"
    is_cut = any(case.in_passages for case in examined)
    return "words, hidden by leaving them out" + ("; long texts in passages" if is_cut else "")
