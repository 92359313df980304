"""Sort cases into groups whose names and sizes are safe to print. Plugins may use this."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from auditkit import stats
from auditkit.plugin import Floats, Indices, Subject

LEAST_PEOPLE_SHOWN = 10
_RARE = "(rare values)"
_MOST_NUMBERS_AS_CATEGORIES = 12
_BANDS = 4


@dataclass(frozen=True)
class Group:
    keys: tuple[str, ...]
    """Such as ``sex=female``, under the raw names. An intersection has two."""
    value: str
    shown: str
    """Such as "Sex: female"."""

    @property
    def is_pool(self) -> bool:
        """A pool of rare values is no group of people, so it is shown but not judged."""
        return any(key.endswith(f"={_RARE}") for key in self.keys)


@dataclass(frozen=True, eq=False)
class Grouping:
    """One way to divide the test cases: by a column, or by two."""

    columns: tuple[str, ...]
    groups: list[Group]
    codes: Indices
    """Each test case's position in `groups`."""
    people: Indices
    """How many people each group has among the test cases."""
    train_codes: Indices | None = None

    def members(self) -> list[Indices]:
        order = np.argsort(self.codes, kind="stable")
        return np.split(order, np.bincount(self.codes).cumsum()[:-1])


def count_people(codes: Indices, people: Indices | None, groups: int) -> Indices:
    if people is not None:
        codes = pd.unique(people.astype(np.int64) * groups + codes) % groups
    return np.bincount(codes, minlength=groups)


def by_column(subject: Subject, column: str, edges: Sequence[float] | None = None) -> Grouping:
    """One group for each value. Many numbers are cut at `edges`, or at their quartiles."""
    test, words = subject.test, subject.words
    parts = [data.table[column] for data in (test, subject.train) if data is not None]
    cells = pd.concat(parts, ignore_index=True)
    numbers = stats.numbers_in(cells) if pd.api.types.is_numeric_dtype(cells) else None
    if numbers is not None and (edges or cells.nunique() > _MOST_NUMBERS_AS_CATEGORIES):
        edges = edges or _round_quartiles(numbers[: len(test)])
        names = [*_band_names([words.value(column, float(e)) for e in edges]), "(missing)"]
        codes = np.where(np.isnan(numbers), len(names) - 1, np.digitize(numbers, edges))
    else:
        codes, values = pd.factorize(cells, sort=numbers is not None, use_na_sentinel=False)
        spelt = pd.Series([words.value(column, value) or "(missing)" for value in values])
        merged, distinct = pd.factorize(spelt, sort=numbers is None)
        codes, names = merged[codes], list(distinct)
    codes, names, values = _hide_rare(codes, names, len(test), test.people)
    groups = [
        Group((f"{column}={value}",), name, f"{words.column(column)}: {name}")
        for name, value in zip(names, values, strict=True)
    ]
    people = count_people(codes[: len(test)], test.people, len(groups))
    return Grouping((column,), groups, codes[: len(test)], people, codes[len(test) :])


def _hide_rare(
    codes: Indices, names: list[str], tested: int, people: Indices | None
) -> tuple[Indices, list[str], list[str]]:
    """Pool the values that few people have.

    A pool that is itself tiny joins the largest group. Merely leaving it out would not hide it:
    its results would be the total less the printed groups.
    """
    sizes = count_people(codes[:tested], people, len(names))
    common = np.flatnonzero(sizes >= LEAST_PEOPLE_SHOWN)
    values = [names[at] for at in common]
    shown, position = list(values), np.full(len(names), len(common))
    position[common] = np.arange(len(common))
    pooled = count_people(position[codes[:tested]], people, len(common) + 1)[-1]
    if pooled >= LEAST_PEOPLE_SHOWN or not len(common):
        return position[codes], [*shown, _RARE], [*values, _RARE]
    largest = int(sizes[common].argmax())
    position[position == len(common)] = largest
    if pooled:
        shown[largest] += " (with rare values)"
    return position[codes], shown, values


def _round_quartiles(numbers: Floats) -> list[float]:
    """Rounded, so that an edge is easy to read and is no one's own value."""
    known = numbers[np.isfinite(numbers)]
    if not len(known):
        return [0.0]
    cuts = np.quantile(known, np.arange(1, _BANDS) / _BANDS)
    spread, above = np.ptp(cuts), known[known > cuts[-1]]
    if not spread:
        if cuts[0] > known.min() or len(above) < LEAST_PEOPLE_SHOWN:
            return [float(cuts[0])]  # half the cases have this very value
        cuts = np.array([np.quantile(above, 0.05)])  # mostly zeros: set the others apart
        spread = cuts[0] - known.min()
    return [float(edge) for edge in np.unique(cuts.round(-int(np.floor(np.log10(spread / 4)))))]


def _band_names(edges: list[str]) -> list[str]:
    between = [f"{low} to under {high}" for low, high in pairwise(edges)]
    return [f"under {edges[0]}", *between, f"{edges[-1]} or more"]
