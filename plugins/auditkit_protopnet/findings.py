"""What is wrong with the prototypes, and how much it matters."""

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import Estimate, Examination, Finding, Floats, Metric, Result, SpoiledTest
from auditkit_protopnet.audited import Audited
from auditkit_protopnet.marks import FEWEST_PICTURES
from auditkit_protopnet.survey import Survey
from auditkit_protopnet.trials import Trials

_SUPPORT_THAT_MATTERS = 0.05
_LEAST_STABILITY, _GROSS_INSTABILITY = 0.8, 0.6
_SOUGHT = {
    "marker": "Prototypes that respond to a fixed mark",
    "background": "Prototypes that respond to the edge of the picture",
    "duplicate": "Prototypes that are the same patch",
    "impure": "Prototypes that lie among other classes",
    "unused": "Prototypes that are hardly used",
}


def support_share(audited: Audited, support: Floats, prototypes: stats.Flags) -> Estimate:
    """The mean share of a test decision's support that these prototypes give."""
    if not prototypes.any():
        return Estimate(value=0)
    shares = stats.mean(support[:, prototypes].sum(1), audited.context.test.people)
    low, high = np.clip(stats.ends(shares), 0, 1)
    return Estimate(value=min(shares.value, 1), low=low, high=high)


def report_fault(audited: Audited, survey: Survey, support: Floats, fault: str) -> Result:
    flags, train, name = survey.faults[fault], audited.context.train, f"{fault}_support"
    share = support_share(audited, support, flags)
    sizes = {name: share}
    if fault == "marker":
        turned = stats.share(survey.strongest_mark()[1].turned) if survey.marks else None
        sizes["mark_effect"] = turned or Estimate(value=0)
    large = [key for key, size in sizes.items() if stats.ends(size)[0] > _SUPPORT_THAT_MATTERS]
    is_blind = fault == "marker" and len(train) - np.bincount(train.labels).max() < FEWEST_PICTURES
    result = Result(
        metrics={key: Metric(**size.model_dump()) for key, size in sizes.items()}
        | {fault: Metric(value=flags.sum())},
        contributions={name: support[:, flags].sum(1)},
        examined=[
            Examination(
                sought=_SOUGHT[fault],
                covers=["weak_prototypes", "minor_faults", fault, *sizes],
                cases=len(train),
                extent="partial" if is_blind else "full",
                note="There are too few training pictures to find a mark." if is_blind else "",
            )
        ],
    )
    if not flags.any():
        return result
    # A mark that turns decisions flatters the pictures without it too: its absence is a cue.
    finding = (SpoiledTest if "mark_effect" in large else Finding)(
        code="protopnet.weak_prototypes" if large else "protopnet.minor_faults",
        severity="warning" if large else "info",
        message=(
            f"{_state(fault, survey)}, with {wording.percent(share.value)} of the support "
            f"for test decisions{_proof(audited, survey) if fault == 'marker' else ''}."
        ),
        action=_action(fault),
        cases=[train.case(row) for row in np.unique(survey.sources[flags])],
        about=[f"prototype {number}" for number in audited.numbers[flags]],
        metrics=list(sizes),
    )
    return result + Result(findings=[finding])


def report_stability(trials: Trials) -> Result:
    low, high = stats.ends(trials.stability)
    is_open = low < _GROSS_INSTABILITY and high >= _LEAST_STABILITY
    note = "Too few pictures were tried to tell whether the leading prototypes are stable."
    examination = Examination(
        sought="Leading prototypes that a small change displaces",
        covers=["unstable", "stability"],
        cases=trials.cases,
        extent="partial" if is_open else "full",
        note=note if is_open else "",
    )
    finding = Finding(
        code="protopnet.unstable",
        severity="warning",
        message=(
            "After slight noise or a small shift, the leading prototype drops out of the first "
            f"three in {wording.percent(1 - trials.stability.value)} of the pictures tried."
        ),
        action="Read a decision's prototypes as a group, or train on more pictures.",
        metrics=["stability"],
    )
    return Result(examined=[examination], findings=[finding] if high < _LEAST_STABILITY else [])


def _state(fault: str, survey: Survey) -> str:
    total, count = len(survey.weak), int(survey.faults[fault].sum())
    of_all, one = f"{count:,} of {total:,} prototypes", count == 1
    places = [place for place in survey.places if place]
    match fault:
        case "marker":
            place = survey.strongest_mark()[1].place
            return f"{of_all} {'responds' if one else 'respond'} to a fixed mark ({place})"
        case "background":
            usual = max(sorted(places), key=places.count)
            usual = "all along it" if usual == "border" else usual
            return (
                f"{of_all} {'keeps' if one else 'keep'} matching at the edge (most often: {usual})"
            )
        case "duplicate":
            return (
                f"Only {total - count:,} of {total:,} prototypes are distinct; the rest are copies"
            )
        case "impure":
            return f"{of_all} {'lies' if one else 'lie'} nearer to pictures of other classes"
    return f"{of_all} {'is' if one else 'are'} hardly used"


def _proof(audited: Audited, survey: Survey) -> str:
    prototype, mark = survey.strongest_mark()
    name = audited.context.subject.class_name(audited.owners[prototype])
    return (
        f"; painting the mark onto {len(mark.turned)} training pictures of other classes turned "
        f"{mark.turned.sum()} of them to {name}"
    )


def _action(fault: str) -> str:
    if fault == "marker":
        return (
            "Look at the mark in the annex. Unless it belongs to what is classified, take it out "
            "of the pictures and train again: dropping these prototypes is not enough."
        )
    if fault == "background":
        return (
            "Look at them in the annex. If they show a backdrop or a frame, clean the pictures and "
            "train again: other prototypes may draw on it too."
        )
    return "Look at them in the annex, and drop them with `auditkit protopnet remove`."
