"""What is wrong with the prototypes, and how much it matters."""

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import Estimate, Finding, Floats
from auditkit_protopnet.audited import Audited
from auditkit_protopnet.survey import Survey
from auditkit_protopnet.trials import Trials

_SUPPORT_THAT_MATTERS = 0.05
_LEAST_STABILITY = 0.8


def support_share(audited: Audited, support: Floats, prototypes: stats.Flags) -> Estimate:
    """The mean share of a test decision's support that these prototypes give."""
    if not prototypes.any():
        return Estimate(value=0)
    shares = stats.mean(support[:, prototypes].sum(1), audited.context.test.people)
    low, high = np.clip(stats.ends(shares), 0, 1)
    return Estimate(value=min(shares.value, 1), low=low, high=high)


def fault_findings(audited: Audited, survey: Survey, support: Floats) -> list[Finding]:
    findings = []
    for fault, flags in survey.faults.items():
        if not flags.any():
            continue
        share = support_share(audited, support, flags)
        matters = stats.ends(share)[0] > _SUPPORT_THAT_MATTERS
        if fault == "marker":
            _, mark = survey.strongest_mark()
            matters |= stats.ends(stats.share(mark.turned))[0] > _SUPPORT_THAT_MATTERS
        flagged = np.flatnonzero(flags)
        findings.append(
            Finding(
                code="protopnet.weak_prototypes" if matters else "protopnet.minor_faults",
                severity="warning" if matters else "info",
                message=(
                    f"{_state(fault, survey)}, with {wording.percent(share.value)} of the support "
                    f"for test decisions{_proof(audited, survey) if fault == 'marker' else ''}."
                ),
                action=_action(fault),
                cases=[audited.context.train.case(r) for r in np.unique(survey.sources[flagged])],
                about=[f"prototype {number}" for number in audited.numbers[flagged]],
            )
        )
    return findings


def stability_findings(trials: Trials) -> list[Finding]:
    if stats.ends(trials.stability)[1] >= _LEAST_STABILITY:
        return []
    return [
        Finding(
            code="protopnet.unstable",
            severity="warning",
            message=(
                "After slight noise or a small shift, the leading prototype drops out of the first "
                f"three in {wording.percent(1 - trials.stability.value)} of the pictures tried."
            ),
            action="Read a decision's prototypes as a group, or train on more pictures.",
        )
    ]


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
