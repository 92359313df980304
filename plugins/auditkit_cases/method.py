"""The `cases` method: retrieve precedents for the test cases, and compare them with the model."""

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import (
    Check,
    Context,
    Dataset,
    Examination,
    Explanation,
    Finding,
    Floats,
    Method,
    Metric,
    NotApplicable,
    Result,
)
from auditkit.similarity import find_copies
from auditkit_cases import amounts, library
from auditkit_cases.casebase import CaseBase, Found, build_case_base, retrieve, reuse
from auditkit_cases.exhibits import accuracy_by_backing, contradictions
from auditkit_cases.explanation import Presenter, explain_case
from auditkit_cases.settings import CaseSettings, library_path

_LEAST_CORRELATION = 0.3
_LEAST_PRECEDENTS_TO_CONTRADICT = 3
_CONTRADICTIONS_LISTED = 100


class Cases(Method[CaseSettings]):
    name = "cases"
    position = 60
    title = "Precedents"
    question = "Does the model decide cases as the most similar past cases turned out?"
    regression_question = "Does the model predict what the most similar past cases came to?"
    tasks = ("classification", "regression")
    family = "cases"
    settings = CaseSettings
    findings = ("contradicts_precedent",)
    metrics = (
        "agreement",
        "chance_agreement",
        "precedent_accuracy",
        "model_accuracy",
        "contradicted_share",
        "reviewed_cases",
        "revised_outcomes",
        *amounts.METRICS,
    )
    shares = ("*agreement", "*_accuracy", "contradicted_share")

    def validate(self, context: Context[CaseSettings]) -> None:
        if "library" in context.settings.model_fields_set:
            context.path(context.settings.library, "library")  # a typo must not lose the reviews
        library.read(library_path(context))

    def run(self, context: Context[CaseSettings]) -> Result:
        test, settings = context.test, context.settings
        base = context.shared(build_case_base)
        fresh = np.flatnonzero(~find_copies(context).overlap().copied)
        if not len(fresh):
            raise NotApplicable("Every test case is a copy of a training case.")
        sampled = np.sort(context.rng("sample").permutation(fresh)[: settings.sample])
        found = retrieve(context, test, sampled, settings.precedents)
        if not (served := found.exists[:, 0]).any():
            raise NotApplicable("No test case has a precedent but itself and its own person.")
        rows, found = sampled[served], Found(found.positions[served], found.distances[served])
        counts = found.exists.sum(axis=1)
        enough = counts >= min(settings.precedents, _LEAST_PRECEDENTS_TO_CONTRADICT)
        shared = _check_view(context, base, found, context.outputs(test).predictions[rows])
        shared += Result(
            examined=[_examination(enough, len(test) - len(fresh))],
            limits=_limits(context, base, len(sampled) < len(fresh)),
            procedure=_procedure(context, base, len(fresh), len(sampled), len(rows)),
        )
        if context.subject.is_regression:
            return amounts.compare_amounts(context, rows, found, enough) + shared
        people = None if test.people is None else test.people[rows]
        probabilities = context.outputs(test).probabilities[rows]
        decisions, reused = context.subject.task.decide(probabilities), reuse(context, found)
        outcomes = base.outcomes[found.positions]
        backing = (found.exists & (outcomes == decisions[:, None])).sum(axis=1)
        unanimous = (~found.exists | (outcomes == outcomes[:, :1])).all(axis=1)
        contradicted = unanimous & enough & (backing == 0)
        right = decisions == test.labels[rows]

        def share(hits: stats.Flags, label: str) -> Metric:
            more_would_help = len(test) if len(sampled) == len(fresh) else None
            estimate = stats.share(hits, people).model_dump()
            return Metric(**estimate, label=label, sample_size=more_would_help)

        classes = len(context.subject.task.classes)
        mixes = [np.bincount(side, minlength=classes) / len(rows) for side in (decisions, reused)]
        reviews = [entry.review for entry in base.rulings.by_case.values()]
        metrics = {
            "agreement": share(decisions == reused, "Decisions that agree with precedent"),
            "chance_agreement": Metric(
                value=mixes[0] @ mixes[1], label="Agreement by chance alone"
            ),
            "precedent_accuracy": share(
                reused == test.labels[rows], "Accuracy of following precedent"
            ),
            "model_accuracy": share(right, "Accuracy of the model on the same cases"),
            "contradicted_share": share(contradicted, "Decisions against every precedent"),
            "reviewed_cases": Metric(value=len(reviews)),
            "revised_outcomes": Metric(value=sum(r.outcome != r.recorded for r in reviews)),
        }
        exhibits = accuracy_by_backing(right, backing / counts, people)
        findings, shown = [], Presenter(context)
        if contradicted.any():
            confidence = context.subject.task.confidence(probabilities)
            at = np.flatnonzero(contradicted)[np.argsort(-confidence[contradicted], kind="stable")]
            findings.append(_finding([test.case(row) for row in rows[at]], len(rows)))
            exhibits += contradictions(shown, rows[at], found, at, decisions[at])
        return (
            Result(
                answer=_answer(context, base, metrics, len(rows)),
                metrics=metrics,
                findings=findings,
                exhibits=exhibits,
                pictures=shown.pictures,
                inputs={"case library": base.rulings.digest} if base.rulings.digest else {},
            )
            + shared
        )

    def explain(self, context: Context[CaseSettings], case: str, versus: int) -> Explanation:
        return explain_case(context, case, versus)

    def explain_amount(self, context: Context[CaseSettings], case: str) -> Explanation:
        return amounts.explain_amount(context, case)


def _check_view(
    context: Context[CaseSettings], base: CaseBase, found: Found, predictions: Floats
) -> Result:
    """Labels play no part in this, so neither a hard task nor a poor model can fail it."""
    theirs = base.collect(found.positions, lambda d, rows: context.outputs(d).predictions[rows])
    theirs = (theirs * found.exists[..., None]).sum(axis=1) / found.exists.sum(axis=1)[:, None]
    outputs, size = "probabilities", 1.0
    if context.subject.is_regression:
        outputs, size = "predictions", context.subject.regression.spread
    if np.ptp(np.vstack([predictions, theirs]), axis=0).max() < 1e-9 * size:
        message = f"The model gives the test cases and their precedents all the same {outputs}."
        check = Check(name="alike_to_the_model", passed=True, message=message)
        answer = f"{message} So the precedents explain nothing about it."
        return Result(answer=answer, checks=[check], describes_data_only=True)
    own, theirs = (side - side.mean(axis=0) for side in (predictions, theirs))
    scale = np.linalg.norm(own) * np.linalg.norm(theirs)
    correlation = float((own * theirs).sum() / scale) if scale else 0.0
    limit = max(_LEAST_CORRELATION, 2 / len(own) ** 0.5)
    check = Check(
        name="alike_to_the_model",
        passed=correlation >= limit,
        value=correlation,
        limit=limit,
        message=f"Precedents must be alike in the model's eyes. Its {outputs} for a case and "
        f"for that case's precedents correlate at {wording.number(correlation, 2)}, where random "
        f"precedents would give 0. At least {wording.number(limit, 2)} is required"
        + (", which takes more test cases." if limit >= 1 else "."),
    )
    return Result(checks=[check])


def _examination(enough: stats.Flags, copies: int) -> Examination:
    note = f"It leaves out {wording.count(copies, 'copy', 'copies')} of training cases." * bool(
        copies
    )
    return Examination(
        sought="Test cases where the model goes against every precedent",
        covers=["contradicts_precedent"],
        cases=int(enough.sum()),
        extent="full" if enough.mean() >= 0.5 else "partial",
        note=note if enough.mean() >= 0.5 else "Most test cases have too few precedents.",
    )


def _finding(cases: list[str], looked_up: int) -> Finding:
    return Finding(
        code="cases.contradicts_precedent",
        severity="info",
        message=f"In {len(cases):,} of {wording.count(looked_up, 'test case')}, the nearest "
        "precedents all had one outcome and the model decided on another.",
        action="Have an expert compare these cases with their precedents. Where a precedent's "
        "outcome is wrong, correct it with “auditkit cases revise”.",
        cases=cases[:_CONTRADICTIONS_LISTED],
    )


def _answer(
    context: Context[CaseSettings], base: CaseBase, metrics: dict[str, Metric], cases: int
) -> str:
    agreement, chance, ours, theirs = (
        f"{metrics[name].value:.1%}"
        for name in ("agreement", "chance_agreement", "model_accuracy", "precedent_accuracy")
    )
    sentences = [
        f"The model agrees with the nearest precedents on {agreement} of "
        f"{wording.count(cases, 'test case')}; chance alone would give {chance}.",
        f"The model is right on {ours} of these cases, and following precedent on {theirs}.",
    ]
    if context.subject.train is None:
        sentences.append("No training data was given, so the precedents are other test cases.")
    if reviewed := len(base.rulings.by_case):
        sentences.append(
            f"The precedents include {wording.count(reviewed, 'reviewed case')}, "
            f"{metrics['revised_outcomes'].value:,.0f} with a revised outcome."
        )
    if unused := len(base.rulings.unused):
        sentences.append(
            f"{wording.count(unused, 'entry', 'entries')} of the case library could not be used "
            "with this model and data."
        )
    return " ".join(sentences)


def _limits(context: Context[CaseSettings], base: CaseBase, is_sample: bool) -> list[str]:
    limits = [
        "A precedent is a case that the model sees as similar. The model does not consult it.",
        "Agreement is no sign of a sound model: past outcomes can be wrong or unfair.",
    ]
    if context.subject.is_regression and context.subject.train is None:
        limits.append("No training data was given, so the precedents are other test cases.")
    if context.test.people is None:
        limits.append(
            "No column says whose case is whose, so a precedent may be the same person's."
        )
    if is_sample:
        limits.append("Only a sample was looked up; other test cases may go against precedent too.")
    if base.rulings.by_case:
        limits.append(
            "Reviews change precedents only: accuracy uses the recorded labels. The reviewers' "
            "names are as they typed them."
        )
    return limits


def _procedure(
    context: Context[CaseSettings], base: CaseBase, fresh: int, sampled: int, served: int
) -> dict[str, str]:
    def part(used: int, of: int, data: Dataset) -> str:
        whole = wording.count(of, "training case" if data.split == "train" else "test case")
        whole += " that are no copies of training cases" * (of < len(data))
        return f"All {whole}" if used >= of else f"A random {used:,} of {whole}"

    unserved = f"; {sampled - served:,} had no precedent and are left out" * (served < sampled)
    nearest = context.settings.precedents
    copies = ", one with equal inputs" if base.marks.by_content else ""
    return {
        "Compared by": base.view.description,
        "Looked up": part(sampled, fresh, context.test) + unserved,
        "Searched": part(context.settings.most_cases, len(base.datasets[0]), base.datasets[0])
        + (", and every reviewed case" if base.rulings.by_case else ""),
        "Never a precedent": f"The case itself, a copy of it{copies}, or one with the same id "
        "or person",
        "Reuse": f"The mean amount of the nearest {nearest}"
        if context.subject.is_regression
        else f"A vote of the nearest {nearest}, under the model's own decision rule",
    }
