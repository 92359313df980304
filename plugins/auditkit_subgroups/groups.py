"""Intersections of groups, and the groups whose figures by true class must not be printed."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from auditkit import stats
from auditkit.grouping import LEAST_PEOPLE_SHOWN, Group, Grouping, count_people
from auditkit.plugin import Indices, Subject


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


def withheld_groups(subject: Subject, grouping: Grouping) -> list[Group]:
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
    for smallest in np.argsort(grouping.people, stable=True):
        if not has_few(is_withheld[grouping.codes].astype(int), 2)[1]:
            break
        is_withheld[smallest] = True
    return [grouping.groups[at] for at in np.flatnonzero(is_withheld)]
