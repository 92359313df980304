"""The groups that stand out, in words."""

from collections.abc import Collection

import numpy as np

from auditkit import wording
from auditkit.grouping import LEAST_PEOPLE_SHOWN, RARE
from auditkit.plugin import Finding, Result
from auditkit_subgroups.coverage import coverage
from auditkit_subgroups.gaps import ERRORS, Comparison, Study
from auditkit_subgroups.groups import POOL, comparable, judged
from auditkit_subgroups.sizes import metrics_of


def error_gaps(study: Study) -> Result:
    action = (
        "Find the cause: too few such training cases, poorer records, or outcomes that differ in "
        "truth. Then correct it, or record why the gap is acceptable."
    )
    groups = {gap.group for gap in study.material if gap.measure.name in ERRORS}
    failing = sum(group.value != POOL for group in groups) or len(groups)
    worse = "clearly and materially worse than everyone else"
    answer = "No two groups could be compared."
    if failing:
        answer = f"{wording.count(failing, 'group fares', 'groups fare')} {worse}."
    elif compared := _compared(study):
        answer = f"Of the {compared} large enough to judge, none fares {worse}"
        extents = [coverage(study, each, study.errors).extent for each in study.columns]
        answer += (
            ", but too many people were left out to rule out a gap."
            if "partial" in extents
            else "."
        )
    return Result(answer=answer, findings=_warnings(study, ERRORS, "gap", action))


def _compared(study: Study) -> str:
    """How many groups the answer speaks for, if any."""
    whole = sum(comparable(grouping, study.min_people).sum() for grouping in study.columns)
    crossed = sum(
        bool(is_judged) and not group.is_unrecorded
        for grouping in study.crossed
        for group, is_judged in zip(
            grouping.groups, judged(grouping, study.min_people), strict=True
        )
    )
    also = f" and {wording.count(crossed, 'combination')} of two groups" if crossed else ""
    return wording.count(whole, "group") + also if whole else ""


def adverse_impact(study: Study) -> Result:
    action = (
        "Show that the inputs behind the difference are needed, and that no model with less "
        "impact does as well. Otherwise change the model or its cut-off."
    )
    findings = _warnings(study, ["refusal_rate"], "adverse_impact", action)
    answer = "A group is refused more often than the four-fifths rule allows." if findings else ""
    return Result(answer=answer, findings=findings)


def uneven_selection(study: Study) -> Result:
    """Information only: any accurate model selects unevenly where the outcomes are uneven."""
    found = _reported(study, ["selection_rate"])
    if not (sure := [gap for gaps in found.values() for gap in gaps]):
        return Result()
    top = max(sure, key=lambda gap: (not study.is_secret(gap), abs(gap.own - gap.rest), gap.own))
    subject = study.subject
    decision = f"the model decides “{subject.words.class_name(subject.positive_label or '')}”"
    message = f"{decision} at another rate for {_who(study, top)}"
    if not study.is_secret(top):
        message = (
            f"{decision} for {_roughly(top.own)} of {_who(study, top)} and "
            f"{_roughly(top.rest)} of everyone else"
        )
    if top.is_judged and top.group not in study.withheld:
        truths = study.measures["base_rate"].values
        shares = (_roughly(s.mean()) for s in (truths[top.rows], np.delete(truths, top.rows)))
        message += f"; the true shares are {' and '.join(shares)}"
    finding = Finding(
        code="subgroups.selection_differs",
        severity="info",
        message=f"Selection rates differ: {message}.",
        action="Decide whether these differences are justified for the intended use.",
        about=list(dict.fromkeys(column for columns in found for column in columns)),
    )
    return Result(findings=[finding])


def _reported(study: Study, measures: Collection[str]) -> dict[tuple[str, ...], list[Comparison]]:
    """By column or pair. An intersection counts only where its parents show nothing."""
    gaps = [gap for gap in study.material if gap.measure.name in measures]
    whole = {(gap.group.keys[0], gap.measure.name) for gap in gaps if not gap.is_crossed}
    by_columns: dict[tuple[str, ...], list[Comparison]] = {}
    for gap in gaps:
        if not gap.is_crossed or not any((k, gap.measure.name) in whole for k in gap.group.keys):
            by_columns.setdefault(gap.grouping.columns, []).append(gap)
    return by_columns


def _warnings(study: Study, measures: Collection[str], code: str, action: str) -> list[Finding]:
    findings = []
    for columns, found in _reported(study, measures).items():
        found.sort(
            key=lambda g: (
                not g.measure.is_main,
                g.is_nameless,
                g.group.value == POOL,
                -abs(g.own - g.rest),
            )
        )
        more = f" ({wording.count(len(found) - 1, 'more gap')} in the tables)" if found[1:] else ""
        related = [
            gap
            for gap in study.material
            if gap.measure.name in measures and set(columns) <= set(gap.grouping.columns)
        ]
        findings.append(
            Finding(
                code=f"subgroups.{code}",
                severity="warning",
                message=f"For {_who(study, found[0])} {_fault(study, found[0])}{more}.",
                action=action,
                about=[*columns, *sorted({_key(gap) for gap in found})],
                metrics=metrics_of(study, related),
            )
        )
    return findings


def _key(gap: Comparison) -> str:
    if gap.is_nameless:
        return " & ".join(f"{column}={RARE}" for column in gap.grouping.columns)
    return " & ".join(gap.group.keys)


def _who(study: Study, gap: Comparison) -> str:
    if gap.group.value in (POOL, RARE) and not gap.is_crossed:
        return f"the small groups of {study.name(gap.grouping)} taken together"
    if not gap.is_nameless:
        return f"the group “{gap.group.shown}”"
    return f"a group of fewer than {LEAST_PEOPLE_SHOWN} people in {study.name(gap.grouping)}"


def _fault(study: Study, gap: Comparison) -> str:
    measure, label = gap.measure, gap.measure.label.lower()
    others = "everyone else" if gap.against is None else f"“{gap.against.shown}”"
    direction = "high" if gap.own > 0 else "low"
    if study.is_secret(gap):
        fault = f"the {label} is higher"
        if measure.is_two_sided:
            fault = (
                f"the {'predictions' if measure.spread else 'stated probabilities'} are further off"
            )
        return f"{fault} than for {others}, by a margin that the annex gives"
    if measure.name == "refusal_rate":
        return (
            f"{_roughly(1 - gap.own)} of cases are not refused, against {_roughly(1 - gap.rest)} "
            f"for {others}: less than four fifths as many"
        )
    if measure.is_rate:
        return f"the {label} is {_roughly(gap.own)}, against {_roughly(gap.rest)} for {others}"
    if measure.spread is None:
        return (
            f"the stated probabilities are {100 * abs(gap.own):.0f} percentage points too "
            f"{direction} on average, unlike those for {others}"
        )
    own, rest = (wording.number(float(f"{abs(v):.2g}"), 2) for v in (gap.own, gap.rest))
    if measure.is_main:
        return (
            f"the model is off by about {own} {measure.unit} on average, "
            f"against {rest} for {others}"
        )
    return (
        f"the predictions are about {own} {measure.unit} too {direction} on average, unlike those "
        f"for {others}"
    )


def _roughly(share: float) -> str:
    """Whole percentages: exact ones, beside the tables, could expose a tiny intersection."""
    return "under 1%" if share < 0.005 else "over 99%" if share > 0.995 else f"{share:.0%}"
