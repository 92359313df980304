"""The widest gaps, as metrics for rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, hypot

import numpy as np

from auditkit import stats
from auditkit.grouping import LEAST_PEOPLE_SHOWN, Grouping
from auditkit.plugin import Estimate, Examination, Metric, Result, Table
from auditkit_subgroups.gaps import ERRORS, Comparison, Study
from auditkit_subgroups.groups import judged
from auditkit_subgroups.measures import Measure, widest_gap

MEASURE_OF = {
    "error_rate_gap": "error_rate",
    "false_negative_rate_gap": "false_negative_rate",
    "false_positive_rate_gap": "false_positive_rate",
    "selection_rate_gap": "selection_rate",
    "selection_rate_ratio": "selection_rate",
    "adverse_impact_ratio": "refusal_rate",
    "mean_error_gap": "mean_error",
    "bias_gap": "bias",
}
_INTERSECTIONS_MEASURED = 3


@dataclass(frozen=True)
class Gap:
    """Within one column, or between an intersection and everyone else."""

    exact: Estimate
    bound: Estimate
    """As much of it as may be printed."""
    is_rounded: bool = False
    """Whether a figure that must not be printed has a part in it."""
    is_measured: bool = True
    """False if only such figures have."""


def widest_gaps(study: Study) -> Result:
    names = [name for name, measure in MEASURE_OF.items() if measure in study.measures]
    parts = [_widest(study, name) for name in names]
    result = sum((part for part, _ in parts), Result())
    if not (rows := [row for _, rows in parts for row in rows]):
        return result
    table = Table(
        title="The widest gaps, with the groups whose figures are blank",
        columns=["Measure", "Column", "Widest gap"],
        rows=rows,
        personal=True,
    )
    limit = (
        "Where a figure could reveal the results of a few people, it enters a gap only through an "
        "interval that is rounded outward. The annex has the exact gap."
    )
    return result + Result(exhibits=[table], limits=[limit])


def _widest(
    study: Study, name: str
) -> tuple[Result, list[list[str | int | float | Estimate | None]]]:
    """The metric for each column and for them all, and the exact gaps that they do not show."""
    measure, is_ratio = study.measures[MEASURE_OF[name]], name.endswith("ratio")
    clear = [gap for gap in study.clear if gap.measure.name == measure.name]
    if measure.name == "bias":
        # A small group with clearly larger errors counts, even if their direction is less sure.
        clear += [
            gap
            for gap in study.clear
            if gap.measure.is_main
            and not gap.is_judged
            and all(c.group != gap.group for c in clear)
        ]
    is_goal = measure.is_main or measure.name == "refusal_rate"
    if measure.name == "refusal_rate":
        measure = replace(measure, values=~measure.values.astype(bool))
    by_column = {
        grouping: gap
        for grouping in study.columns
        if (gap := _within_column(study, measure, grouping, clear, is_ratio))
    }
    metrics, examined, size = {}, [], len(measure.values)
    for grouping, gap in by_column.items():
        key, column = (
            f"{name}.{grouping.columns[0]}",
            study.subject.words.column(grouping.columns[0]),
        )
        if not gap.is_measured:
            note = f"The gap in {measure.label.lower()} by “{column}” is in the annex only."
            sought = f"The widest gap in {measure.label.lower()}"
            examined.append(
                Examination(sought=sought, covers=[key], about=[*grouping.columns], note=note)
            )
            continue
        metrics[key] = Metric(
            **gap.bound.model_dump(),
            sample_size=None if gap.is_rounded else size,
            better=("higher" if is_ratio else "lower") if is_goal else None,
            standard_error=_noise(study, measure, grouping, gap.bound, is_ratio)
            if is_goal
            else None,
        )
    is_rounded = any(gap.is_rounded for gap in by_column.values())
    if metrics:
        within = _worst([gap.bound for gap in by_column.values()], is_ratio)
        crossed = _intersections(study, measure, clear, is_ratio)
        overall = _worst([within, *(gap.bound for gap in crossed)], is_ratio)
        is_rounded |= (
            _worst([within, *(g.bound for g in crossed if g.is_rounded)], is_ratio) != within
        )
        if overall != within:
            note = "The figure allows for a combination of two groups that clearly stands out."
            sought = f"Gaps in the {measure.label.lower()} for combinations of two groups"
            examined.append(Examination(sought=sought, covers=[name], cases=size, note=note))
        if measure.name not in ERRORS:
            # Decisions are compared by one attribute at a time, so only the far end moves.
            far = "low" if is_ratio else "high"
            overall = within.model_copy(update={far: getattr(overall, far)})
        whole = Metric(
            **overall.model_dump(),
            label=_label(study, name, is_rounded),
            sample_size=size if overall == within and not is_rounded else None,
        )
        metrics = {name: whole} | metrics
    return Result(metrics=metrics, examined=examined), [
        [name, study.subject.words.column(grouping.columns[0]), gap.exact]
        for grouping, gap in by_column.items()
        if gap.is_rounded
    ]


def _label(study: Study, name: str, is_rounded: bool) -> str:
    subject, words = study.subject, study.subject.words
    measured = study.measures[MEASURE_OF[name]].label.lower()
    if name == "adverse_impact_ratio":
        measured = f"rate of decisions other than “{words.class_name(words.refusal or '')}”"
    elif name.startswith("selection"):
        measured = f"rate of deciding “{words.class_name(subject.positive_label or '')}”"
    if name.endswith("ratio"):
        return f"Lowest {measured} over the highest" + ", at most" * is_rounded
    if is_rounded:
        return f"Gap in {measured}, at least: some groups' figures are in the annex only"
    return f"Widest gap in {measured} between the groups that were judged"


def _within_column(
    study: Study, measure: Measure, grouping: Grouping, clear: Sequence[Comparison], is_ratio: bool
) -> Gap | None:
    """Among the judged groups, and the small ones that clearly stand out."""
    members = grouping.members()
    enough = judged(grouping, study.min_people) & (
        measure.people_in(grouping) >= LEAST_PEOPLE_SHOWN
    )
    small = [c for c in clear if c.grouping.columns == grouping.columns and not c.is_judged]
    compared = [
        (members[at], measure.tells_classes and grouping.groups[at] in study.withheld)
        for at in np.flatnonzero(enough)
    ]
    compared += [(gap.rows, study.is_secret(gap)) for gap in small]
    among = [grouping.unhidden or grouping, *(gap.grouping for gap in small)]
    pairs = max(len(each.groups) for each in among) * int(enough.sum()) if small else 0
    if (exact := widest_gap(measure, [rows for rows, _ in compared], is_ratio, pairs)) is None:
        return None
    shown = [rows for rows, is_secret in compared if not is_secret]
    if len(shown) == len(compared):
        return Gap(exact, exact)
    bounds = [
        _rounded(exact, measure.scale / 10, is_ratio),
        widest_gap(measure, shown, is_ratio, pairs),
    ]
    return Gap(exact, _worst([b for b in bounds if b], is_ratio), True, len(shown) > 1)


def _intersections(
    study: Study, measure: Measure, clear: Sequence[Comparison], is_ratio: bool
) -> list[Gap]:
    """Of those that clearly stand out, the furthest and the surest, each against everyone else."""
    crossed, gaps = [gap for gap in clear if gap.is_crossed], []
    furthest = sorted(crossed, key=lambda gap: (-abs(gap.own - gap.rest), gap.p_value))
    surest = sorted(crossed, key=lambda gap: -gap.sure_excess)
    cells = sum(len(grouping.groups) for grouping in study.crossed)
    for gap in {*furthest[:_INTERSECTIONS_MEASURED], *surest[:_INTERSECTIONS_MEASURED]}:
        sides = [gap.rows, np.flatnonzero(gap.grouping.codes != gap.at)]
        if exact := widest_gap(measure, sides, is_ratio, cells):
            is_secret = study.is_secret(gap)
            bound = _rounded(exact, measure.scale / (10 if is_secret else 100), is_ratio, is_secret)
            gaps.append(Gap(exact, bound, is_secret))
    return gaps


def _rounded(gap: Estimate, step: float, is_ratio: bool, is_secret: bool = True) -> Estimate:
    """Outward. A secret one keeps only its interval, and its value is the end nearer "no gap"."""
    low, high = stats.ends(gap)
    low, high = round(floor(low / step) * step, 10), round(ceil(high / step) * step, 10)
    value = (high if is_ratio else low) if is_secret else round(round(gap.value / step) * step, 10)
    return Estimate(value=value, low=low, high=high)


def _worst(gaps: Sequence[Estimate], is_ratio: bool) -> Estimate:
    ends = np.array([(gap.value, *stats.ends(gap)) for gap in gaps])
    value, low, high = ends.min(axis=0) if is_ratio else ends.max(axis=0)
    return Estimate(value=value, low=low, high=high)


def _noise(
    study: Study, measure: Measure, grouping: Grouping, gap: Estimate, is_ratio: bool
) -> float:
    """Sampling error, and the part that is due to groups which another sample might not judge."""
    members = grouping.members()
    large = [members[at] for at in np.flatnonzero(judged(grouping, 2 * study.min_people))]
    settled = gap
    if len(large) < len(members) or grouping.unhidden or grouping.unbanded:
        settled = widest_gap(measure, large, is_ratio) or gap
    low, high = stats.ends(gap)
    # One end may be cut off at "no gap", so the further one gives the error.
    return hypot(max(high - gap.value, gap.value - low) / 2, (gap.value - settled.value) / 2)
