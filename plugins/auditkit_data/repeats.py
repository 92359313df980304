"""Cases that occur more than once, and would count as independent evidence."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from auditkit import stats, wording
from auditkit.plugin import Context, Dataset, Examination, Indices, Result, SpoiledTest
from auditkit.similarity import Copies, SketchMatches
from auditkit_data.shares import share_metric

_LEVEL, _CASES_NAMED = 1e-4, 20
_MOST_BY_CHANCE = 0.6


def repeats(context: Context[Any], copies: Copies) -> Result:
    test = context.test
    sets = _sets(copies, test, copies.test)
    surplus = repeated_in_test(copies)
    result = Result(
        examined=[
            Examination(
                sought="Cases repeated within the test data",
                covers=["repeated_cases", "repeats"],
                cases=len(test),
            )
        ],
        metrics={
            "repeats": share_metric(surplus, sets, "Share of test cases that repeat another"),
            # Unlike that share, it does not jump where repeats become too many for coincidence.
            "equal_cases": share_metric(pd.Series(sets).duplicated().to_numpy(), sets, None),
        },
    )
    if surplus.mean() < context.settings.overlap_tolerance or surplus.sum() < 2:
        return result
    finding = SpoiledTest(
        code="data.repeated_cases",
        severity="warning",
        message=f"Of the {len(test):,} test cases, {surplus.sum():,} "
        f"({wording.percent(surplus.mean())}) repeat another test case, so the results look "
        "surer than they are.",
        action="Keep each test case once, and never oversample test data. If one person has "
        "several cases, set [data] person.",
        cases=[test.case(row) for row in np.flatnonzero(surplus)[:_CASES_NAMED]],
        metrics=["equal_cases"],
        affected=surplus,
    )
    return result + Result(findings=[finding])


def repeated_in_test(copies: Copies) -> stats.Flags:
    return _surplus(copies, copies.subject.test, copies.test)


def redundant(copies: Copies) -> stats.Flags:
    """For the cases of both splits: whether an earlier one is the same, and not by chance."""
    subject, matches, trained = copies.subject, copies.matches, copies.trained
    in_test = repeated_in_test(copies)
    if subject.train is None:
        return in_test
    seen = np.isin(matches.identity[copies.test], matches.identity[:trained])
    in_test |= seen & matches.distinctive[copies.test]
    return np.append(_surplus(copies, subject.train, slice(trained)), in_test)


def _sets(copies: Copies, data: Dataset, part: slice) -> Indices:
    """The same number for cases with one input and one label."""
    matches, labels = copies.matches, pd.factorize(data.labels)[0]
    inputs = matches.identity[part]
    if isinstance(matches, SketchMatches):
        inputs = np.where(matches.distinctive[part], -1 - copies.sets[part], inputs)
    sets: Indices = pd.factorize(inputs * (labels.max() + 1) + labels)[0]
    return sets


def _surplus(copies: Copies, data: Dataset, part: slice) -> stats.Flags:
    sets = _sets(copies, data, part)
    surplus = np.zeros(len(sets), bool)
    rows = np.flatnonzero(np.bincount(sets)[sets] > 1)
    # Among near copies, the one that is kept must not depend on the order of the cases.
    rows = rows[np.argsort(copies.matches.identity[part][rows], stable=True)]
    if data.people is not None:
        # The intervals already allow for the cases of one person.
        people = pd.Series(data.people[rows]).groupby(sets[rows]).transform("nunique")
        rows = rows[people.to_numpy() > 1]
    sizes = np.bincount(sets)
    kept = np.where(copies.matches.distinctive[part], 1, np.ceil(sizes[sets] / _times(sizes)))
    surplus[rows] = pd.Series(rows).groupby(sets[rows]).cumcount() >= kept[rows]
    return surplus


def _times(sizes: Indices) -> int:
    """How often coarse data was repeated as a whole, from the sizes of its sets of equal cases.

    By chance each size is a Poisson count. Whatever their rates, sets of one size are then at
    most 1.23 times as common as those of the size below or above.
    """
    counts = np.append(np.bincount(sizes), 0)
    own, beside = counts[2:-1], np.maximum(counts[1:-2], counts[3:])
    stands_out = special.bdtrc(own - 1, own + beside, _MOST_BY_CHANCE) < _LEVEL
    return int(stands_out.argmax()) + 2 if stands_out.any() else 1
