"""Which groups are judged, crossed and pooled, and whose figures must not be printed."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from auditkit import stats
from auditkit.grouping import LEAST_PEOPLE_SHOWN, RARE, Group, Grouping, count_people
from auditkit.plugin import Floats, Indices, Subject

POOL = "(small groups)"


def judged(grouping: Grouping, min_people: int) -> stats.Flags:
    """The groups that are large enough to be cleared. The others can only be found worse."""
    named = [not group.is_pool for group in grouping.groups]
    enough: stats.Flags = (grouping.people >= min_people) & named
    return enough


def comparable(grouping: Grouping, min_people: int) -> stats.Flags:
    """The judged groups that say who their people are, if there are two to compare."""
    known = judged(grouping, min_people) & [not g.is_unrecorded for g in grouping.groups]
    flags: stats.Flags = known & (known.sum() > 1)
    return flags


def is_rare(grouping: Grouping) -> stats.Flags:
    rare: stats.Flags = (grouping.people > 0) & (grouping.people < LEAST_PEOPLE_SHOWN)
    return rare


def small_groups(
    subject: Subject, grouping: Grouping, min_people: int
) -> list[tuple[Grouping, stats.Flags]]:
    """What a column's own groups leave to test: each rare value alone, and the small ones pooled.

    Each comes as a grouping, with flags for those of its groups that are meant.
    """
    [column], found = grouping.columns, []

    def pool(inside: stats.Flags, value: str) -> tuple[Grouping, stats.Flags]:
        codes = inside.astype(np.int64)
        groups = [
            Group((f"{column}={name}",), name, f"{subject.words.column(column)}: {name}")
            for name in ("(others)", value)
        ]
        sizes = count_people(codes, subject.test.people, 2)
        return Grouping((column,), groups, codes, sizes), np.array([False, True])

    if (is_small := ~judged(grouping, min_people)).sum() > 1:
        found.append(pool(is_small[grouping.codes], POOL))
    if unhidden := grouping.unhidden:
        rare = is_rare(unhidden)
        found.append((unhidden, rare))
        if rare.sum() > 1 and not grouping.groups[-1].is_pool:
            found.append(pool(rare[unhidden.codes], RARE))
    return found


def intersections(groupings: Sequence[Grouping], people: Indices | None) -> list[Grouping]:
    crossed = []
    for first, second in combinations([g for g in groupings if len(g.groups) > 1], 2):
        width = len(second.groups)
        cells, codes = np.unique(first.codes * width + second.codes, return_inverse=True)
        pairs = [(first.groups[cell // width], second.groups[cell % width]) for cell in cells]
        groups = [
            Group(a.keys + b.keys, f"{a.value}, {b.value}", f"{a.shown}, {b.shown}")
            for a, b in pairs
        ]
        sizes = count_people(codes, people, len(groups))
        crossed.append(Grouping(first.columns + second.columns, groups, codes, sizes))
    return crossed


def withheld_groups(
    subject: Subject, grouping: Grouping, errors: Floats | stats.Flags
) -> list[Group]:
    """Those with only a few people in a class, and enough others to hide them among.

    Any figure that depends on the true class would, with the error and selection rates, give the
    decisions on those few. So would the totals less all the other groups.
    """
    if subject.is_regression or subject.task.positive is None:
        return []
    people, is_positive = subject.test.people, subject.test.labels == subject.task.positive

    def has_few(codes: Indices, groups: int) -> stats.Flags:
        sizes = np.array(
            [
                count_people(codes[side], None if people is None else people[side], groups)
                for side in (is_positive, ~is_positive)
            ]
        )
        return np.asarray(((sizes > 0) & (sizes < LEAST_PEOPLE_SHOWN)).any(axis=0))

    is_withheld = has_few(grouping.codes, len(grouping.groups))
    if len(grouping.columns) > 1:
        # Each column's own table gives many more totals to subtract from.
        return grouping.groups if is_withheld.any() else []
    # Between groups of one size their errors decide, so that their names do not.
    for smallest in np.lexsort((np.bincount(grouping.codes, errors), grouping.people)):
        if not has_few(is_withheld[grouping.codes].astype(int), 2)[1]:
            break
        is_withheld[smallest] = True
    return [grouping.groups[at] for at in np.flatnonzero(is_withheld)]
