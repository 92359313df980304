"""The audit of a ProtoPNet."""

from typing import Any

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import (
    Bar,
    Bars,
    Check,
    Context,
    Estimate,
    Exhibit,
    Floats,
    Metric,
    Result,
    Table,
)
from auditkit_protopnet import stages
from auditkit_protopnet.audited import Audited, open_protopnet, skill_check
from auditkit_protopnet.boxes import CONTROLS
from auditkit_protopnet.decisions import patch_check, sum_check
from auditkit_protopnet.declarations import FAULTS, ProtoPNetSettings
from auditkit_protopnet.editing import try_removal
from auditkit_protopnet.findings import report_fault, report_stability, support_share
from auditkit_protopnet.galleries import Album, mark_gallery, prototype_galleries
from auditkit_protopnet.survey import NEAREST, Survey, near_copies, needed, survey_prototypes
from auditkit_protopnet.trials import Trials, run_trials

_LEAST_BOXES = 0.5

_LIMITS = [
    "The similarity is the model's own. Two patches that it finds alike may not look alike to a "
    "person, and it does not say what they share.",
    "A box shows where the best match lies. It does not show all that the model uses, or that "
    "the decision would change without it.",
    "Background is found only at the picture's edge, and a mark only if it keeps its place and "
    "colour, away from the centre. Other shortcuts are found only by looking at the prototypes.",
]
_PROCEDURE = {
    "Support": "Similarity × weight for the class decided on, where that is positive",
    "Background and marks": f"From each prototype's {NEAREST} nearest training pictures",
    "Small changes": "Noise of 2% of the range, and a shift of 1% or one pixel",
    "Boxes": "A third of each side, placed by gradient, covered in the mean colour",
}


def audit(context: Context[ProtoPNetSettings]) -> Result:
    audited, test = open_protopnet(context), context.test
    checks = [
        patch_check(audited),
        sum_check(audited.similarities(test), audited.weights, context.outputs(test).logits),
        skill_check(context),
    ]
    if not all(check.passed for check in checks):
        return _withheld(checks)
    survey, trials = survey_prototypes(audited), run_trials(audited, context.settings.cases)
    support, album = audited.support(test), Album(audited)
    metrics = _metrics(audited, survey, trials, support)
    exhibits: list[Exhibit] = [
        _condition_bars(survey),
        _covering_bars(trials),
        *([mark_gallery(album, survey)] if survey.marks else []),
        *prototype_galleries(album, survey, support.mean(0), context.settings.shown),
        _prototype_table(audited, survey, support.mean(0)),
    ]
    whole = Result(
        answer=_answer(survey, metrics),
        metrics=metrics,
        checks=[*checks, _box_check(trials)],
        exhibits=exhibits,
        pictures=album.pictures,
        limits=_LIMITS,
        procedure=_PROCEDURE,
    )
    faults = [report_fault(audited, survey, support, fault) for fault in survey.faults]
    return sum(faults, whole) + report_stability(trials)


def _withheld(checks: list[Check]) -> Result:
    causes = {
        "prototypes_are_patches": (
            "not every prototype is a patch of these training pictures (the model was trained on "
            "others, or changed after its push)"
        ),
        "sums": "they do not add up to the model's scores",
        "beats_chance": "the model is not shown to beat guessing on the test pictures",
    }
    cause = ", and ".join(causes[check.name] for check in checks if not check.passed)
    answer = f"The prototypes are not offered as evidence: {cause}."
    return Result(answer=answer, checks=checks, examined=[])


def _answer(survey: Survey, metrics: dict[str, Metric]) -> str:
    total, weak = len(survey.weak), int(survey.weak.sum())
    lost = wording.percent(max(metrics["box_effect"].value, 0))
    state = "None is flagged as weak."
    if weak:
        state = (
            f"{wording.count(weak, 'is', 'are')} weak, with "
            f"{wording.percent(metrics['weak_support'].value)} of the support for test decisions."
        )
    return (
        f"The model decides by comparing a picture with {wording.count(total, 'prototype')}, each "
        f"a patch of a training picture. {state} On average, covering the box round a decision's "
        f"leading match removes {lost} of that similarity."
    )


def _metrics(
    audited: Audited, survey: Survey, trials: Trials, support: Floats
) -> dict[str, Metric]:
    test, total = audited.context.test, len(survey.weak)

    def measured(estimate: Estimate, label: str | None, **more: Any) -> Metric:
        return Metric(**estimate.model_dump(), label=label, **more)

    copies = near_copies(audited.similarities(audited.context.train))
    metrics = {
        "prototypes": Metric(value=total),
        "distinct": Metric(
            value=total - survey.faults["duplicate"].sum(), label="Distinct prototypes"
        ),
        "near_copies": Metric(value=copies.sum()),
        "purity": Metric(
            value=survey.purity.mean(), label="Share of their nearest pictures in their own class"
        ),
        "prototypes_for_90": measured(
            stats.mean(needed(support).sum(1).astype(float), test.people),
            "Prototypes that give 90% of a decision's support",
            sample_size=len(test),
        ),
        "weak_support": measured(
            support_share(audited, support, survey.weak),
            "Share of the support from weak prototypes",
            sample_size=len(test),
        ),
        "stability": measured(
            trials.stability,
            "Leading prototype stays in the first three after small changes",
            better="higher",
        ),
        "place_stability": measured(trials.place_stability, "Its match stays in place"),
        "boxes_confirmed": measured(trials.boxes, None),
        "box_effect": measured(
            trials.box_effect, "Share of its similarity lost with its box covered"
        ),
    }
    kept = stages.sparing_each_class(~survey.weak, survey.purity, audited.owners)
    metrics["accuracy_change_without_weak"] = Metric(value=0)
    if not kept.all():
        removed = wording.count(int((~kept).sum()), "weak prototype")
        metrics["accuracy_change_without_weak"] = measured(
            try_removal(audited, kept).change,
            f"Change in accuracy after removing {removed} and refitting",
            sample_size=len(test),
        )
    return metrics


def _box_check(trials: Trials) -> Check:
    chance = 1 / (CONTROLS + 1)
    return Check(
        name="boxes",
        passed=trials.boxes.value >= _LEAST_BOXES and stats.ends(trials.boxes)[0] > chance,
        message=(
            f"In {wording.percent(trials.boxes.value)} of {trials.cases} test pictures, covering "
            f"the box spoiled the patch's match more than covering any of {CONTROLS} other places. "
            f"It must be at least half, and clearly above the {wording.percent(chance)} of chance. "
            "This confirms where the match lies, not that the decision needs it."
        ),
        value=trials.boxes.value,
        limit=_LEAST_BOXES,
    )


def _condition_bars(survey: Survey) -> Bars:
    counts = {"No fault found": ~survey.weak}
    counts |= {fault.capitalize(): flags for fault, flags in survey.faults.items()}
    meanings = [f"{fault.capitalize()}: {text}." for fault, text in FAULTS.items()]
    return Bars(
        title="The state of the prototypes",
        caption=" ".join([*meanings, "Support is all that counts for the class decided on."]),
        axis="Prototypes",
        bars=[Bar(label=label, value=flags.sum()) for label, flags in counts.items()],
    )


def _covering_bars(trials: Trials) -> Bars:
    return Bars(
        title="How much a box accounts for",
        caption=(
            f"The leading prototype of each of {trials.cases} test decisions. With its box "
            "covered, it takes the next best match. Even a blank picture has some similarity."
        ),
        axis="Mean similarity",
        bars=[Bar(label=name, **mean.model_dump()) for name, mean in trials.similarities.items()],
    )


def _prototype_table(audited: Audited, survey: Survey, shares: Floats) -> Table:
    context = audited.context
    return Table(
        title="Every prototype",
        caption="Those that count for most come first.",
        personal=True,
        export="prototypes",
        columns=["Prototype", "Class", "From", "Weight", "Support", "Purity", "Faults"],
        rows=[
            [
                int(audited.numbers[p]),
                context.subject.class_name(audited.owners[p]),
                context.train.case(survey.sources[p]),
                *(audited.weights[audited.owners[p], p], shares[p], survey.purity[p]),
                survey.describe(p),
            ]
            for p in np.argsort(-shares, kind="stable")
        ],
    )
