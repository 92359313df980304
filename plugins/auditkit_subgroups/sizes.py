"""The size of each possible gap, by which a baseline tells one that grew from chance.

They are recorded whether or not anything is found, and tested only once a warning names them.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, hypot, log2, sqrt

from auditkit import stats
from auditkit.grouping import LEAST_PEOPLE_SHOWN, Group, Grouping
from auditkit.plugin import Indices, Metric, Result
from auditkit_subgroups.gaps import ERRORS, Comparison, Study
from auditkit_subgroups.measures import Measure

WARNED_OF = (*ERRORS, "refusal_rate")
# A smaller group may have been too small to name in the baseline's sample.
_LEAST_PEOPLE_FOLLOWED = 2 * LEAST_PEOPLE_SHOWN
# Another sample may round a quartile the other way, which swaps some of a band's people.
_SHARE_THAT_AN_EDGE_MOVES = 0.1
_SUSPECT_LEVEL = 0.2
# Among many codes, one that is barely warned of may well have looked ordinary in the baseline.
_SURE_LEVEL_OF_A_CODE = 0.0003
# At the levels that a baseline tests at, this makes one grade noise, and two a change.
_ERROR_OF_A_GRADE = 0.3


def gap_sizes(study: Study) -> Result:
    measures = [study.measures[name] for name in WARNED_OF if name in study.measures]
    compared = defaultdict(list)
    for comparison in study.comparisons:
        compared[comparison.grouping.columns, comparison.measure.name].append(comparison)
    metrics = {
        _excess_name(measure, grouping): _excess(
            study, measure, compared[grouping.columns, measure.name]
        )
        for grouping in (*study.columns, *study.crossed)
        for measure in measures
    }
    for grouping in (*study.columns, *study.crossed):
        among = [c for measure in measures for c in compared[grouping.columns, measure.name]]
        metrics[_grade_name(grouping)] = _grade(study, among)
    for grouping in (each for each in study.columns if len(each.groups) > 1):
        for group, rows in zip(grouping.groups, grouping.members(), strict=True):
            metrics |= {
                _level_name(measure, grouping, group): level
                for measure in measures
                if (level := _level(study, measure, group, rows))
            }
    return Result(metrics=metrics)


def metrics_of(study: Study, gaps: Sequence[Comparison]) -> list[str]:
    """With a column go all its groups, so that one that goes bad is not hidden by a worse one."""
    names = [_excess_name(gap.measure, gap.grouping) for gap in gaps]
    names += [_grade_name(gap.grouping) for gap in gaps if _is_small(gap, study.min_people)]
    flagged = {(gap.grouping.columns, gap.measure.name): gap.measure for gap in gaps}
    names += [
        _level_name(measure, grouping, group)
        for (columns, _), measure in flagged.items()
        for grouping in study.columns
        if grouping.columns == columns and len(grouping.groups) > 1
        for group, people in zip(grouping.groups, measure.people_in(grouping), strict=True)
        if people >= _LEAST_PEOPLE_FOLLOWED and not group.is_pool
    ]
    return list(dict.fromkeys(names))


def _excess_name(measure: Measure, grouping: Grouping) -> str:
    return f"excess.{measure.name}.{' & '.join(grouping.columns)}"


def _grade_name(grouping: Grouping) -> str:
    return f"excess.small_groups.{' & '.join(grouping.columns)}"


def _is_small(comparison: Comparison, least: int) -> bool:
    return comparison.is_code or bool(comparison.grouping.people[comparison.at] < least)


def _grade(study: Study, comparisons: Sequence[Comparison]) -> Metric:
    """2 if a small group is warned of, 1 if one is suspect, and 0 if none is.

    Two samples of a few people hardly ever differ beyond noise. So a warning on them is put down to
    chance only if the baseline showed some sign of it, where the group may have been larger.
    """
    small = [c for c in comparisons if _is_small(c, 2 * study.min_people)]
    is_warned_of = any(
        c.p_value * len(small) < _SURE_LEVEL_OF_A_CODE or not c.is_code
        for c in small
        if _is_small(c, study.min_people) and c in study.material
    )
    value = 2 if is_warned_of else int(any(c.p_value * len(small) < _SUSPECT_LEVEL for c in small))
    return Metric(value=value, low=value, high=2, standard_error=_ERROR_OF_A_GRADE)


def _level_name(measure: Measure, grouping: Grouping, group: Group) -> str:
    key = group.keys[0] if group.band is None else f"{grouping.columns[0]}=band {group.band}"
    return f"group.{measure.name}.{key}"


def _excess(study: Study, measure: Measure, comparisons: Sequence[Comparison]) -> Metric:
    """How far some group surely lies beyond the others. It is coarse, as that group may be tiny.

    A lower bound does not jump when a group becomes large enough to judge.
    """
    told = [
        c
        for c in comparisons
        if (c.people >= LEAST_PEOPLE_SHOWN and not c.is_code) or c in study.material
    ]
    value = error = 0.0
    if told:
        top = max(told, key=lambda c: (c.sure_excess, c.standard_error))
        step = error = 2 ** (ceil(2 * log2(top.standard_error)) / 2)
        if study.is_secret(top) and top.people >= LEAST_PEOPLE_SHOWN:
            step = max(step, _ten_people(top.people))
        value, error = max(round(top.sure_excess / step), 0) * step, max(error, step / 2)
    return Metric(value=value, low=value, high=value + measure.scale, standard_error=error)


def _ten_people(people: int) -> float:
    """Their share of so many, rounded up so that it does not tell how many."""
    return 2.0 ** ceil(log2(LEAST_PEOPLE_SHOWN / people))


def _level(study: Study, measure: Measure, group: Group, rows: Indices) -> Metric | None:
    """A group's own figure, without its sign. A withheld one is rounded to steps of ten people."""
    if (own := measure.within(rows)) is None:
        return None
    if measure.tells_classes and group in study.withheld:
        rows = rows[measure.counted[rows]]
        step = _ten_people(len(rows if measure.people is None else set(measure.people[rows])))
        value = round(abs(own.value) / step) * step
        error = hypot(sqrt(step / LEAST_PEOPLE_SHOWN) / 2, step / sqrt(12))
        low, high = max(value - 2 * error, 0), min(value + 2 * error, 1)
        return Metric(value=value, low=low, high=high, standard_error=error)
    low, high = stats.ends(own)
    moved = 0.0
    if group.band:
        moved = _SHARE_THAT_AN_EDGE_MOVES * (own.value - measure.values[measure.counted].mean())
    return Metric(
        value=abs(own.value),
        low=max(low, -high, 0),
        high=max(high, -low),
        standard_error=hypot((high - low) / 4, moved),
    )
