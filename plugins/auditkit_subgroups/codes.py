"""Whole numbers may be codes, as of hospitals, and one bad code must not hide in its band."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from auditkit.grouping import Grouping
from auditkit_subgroups.gaps import Comparison, compare
from auditkit_subgroups.measures import Measure

_NEIGHBOURS_EACH_SIDE = 3


def compare_codes(numbers: Grouping, measures: Sequence[Measure], least: int) -> list[Comparison]:
    """Each number must differ both from everyone else and from the numbers next to it.

    A trend, as with age, is thus left to the bands.
    """
    is_number = np.arange(len(numbers.groups)) < len(numbers.groups) - 1
    comparisons = []
    for measure in measures:
        found = compare(numbers, [measure], least, only=is_number)
        for at, each in enumerate(found):
            near = found[max(at - _NEIGHBOURS_EACH_SIDE, 0) : at + _NEIGHBOURS_EACH_SIDE + 1]
            p_value = max(each.p_value, _against(each, [c for c in near if c is not each]))
            comparisons.append(replace(each, p_value=p_value, is_code=True))
    return comparisons


def _against(code: Comparison, neighbours: Sequence[Comparison]) -> float:
    """The p-value against their median, which a second bad code hardly moves."""
    if not neighbours:
        return 0.0
    usual, error = np.median([(each.own, each.standard_error) for each in neighbours], axis=0)
    beyond = (code.own - usual) * np.sign(code.own - code.rest)
    return float(
        special.ndtr(-beyond / np.hypot(code.standard_error, error / len(neighbours) ** 0.5))
    )
