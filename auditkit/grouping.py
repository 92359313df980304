"""Sort cases into groups whose names and sizes are safe to print. Plugins may use this."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from auditkit import stats
from auditkit.plugin import Floats, Indices, Subject

LEAST_PEOPLE_SHOWN = 10
LEAST_PEOPLE_JUDGED = 30
RARE = "(rare values)"
_HOSTING = " (with rare values)"
_MOST_NUMBERS_AS_CATEGORIES = 12
_MOST_WORDS_AMONG_NUMBERS = 8
_BANDS = 4
_UNRECORDED = re.compile(
    r"\(?missing\)?|\?|n/a|unknown\b.*|un(recorded|specified|disclosed)|declined"
    r"|not (known|recorded|stated|specified|given)|prefer not to say",
    re.IGNORECASE,
)
_NUMBER = r"([-+]?\d*\.?\d+(?:e[-+]?\d+)?)"
# Each spelling of a number, with the side of it on which the true value may lie.
_SPELLINGS = {
    _NUMBER: 0.0,
    rf"(?:>=?|≥|over|above) ?{_NUMBER}": np.inf,
    rf"{_NUMBER} ?(?:\+|plus|(?:and|or) (?:over|above|more|older))": np.inf,
    rf"(?:<=?|≤|under|below) ?{_NUMBER}": -np.inf,
    rf"{_NUMBER} (?:and|or) (?:under|below|less|younger)": -np.inf,
}


@dataclass(frozen=True)
class Group:
    keys: tuple[str, ...]
    """Such as ``sex=female``, under the raw names. An intersection has two."""
    value: str
    shown: str
    """Such as "Sex: female"."""
    band: int | None = field(default=None, compare=False)
    """Its place among bands cut at the quartiles, whose edges move from sample to sample."""

    @property
    def is_pool(self) -> bool:
        """A pool of rare values is no group of people, so it is shown but not judged."""
        return any(key.endswith(f"={RARE}") for key in self.keys)

    @property
    def is_unrecorded(self) -> bool:
        """Its people may belong to any group, so clearing it clears none of those."""
        return any(_UNRECORDED.fullmatch(key.rpartition("=")[2]) for key in self.keys)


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
    unhidden: "Grouping | None" = None
    """The same column with each rare value as a group, if it has any. This is personal."""
    unbanded: "Grouping | None" = None
    """If whole numbers were cut at the quartiles: each common one in order, then the rest."""
    trained: Mapping[Group, int] = field(default_factory=dict)
    """How many people each group has in training, before any is pooled. This is personal."""

    def members(self) -> list[Indices]:
        order = np.argsort(self.codes, kind="stable")
        return np.split(order, np.bincount(self.codes, minlength=len(self.groups)).cumsum()[:-1])


def count_people(codes: Indices, people: Indices | None, groups: int) -> Indices:
    if people is not None:
        codes = pd.unique(people.astype(np.int64) * groups + codes) % groups
    return np.bincount(codes, minlength=groups)


def by_column(subject: Subject, column: str, edges: Sequence[float] | None = None) -> Grouping:
    """One group for each value. Many numbers are cut at `edges`, or at their quartiles.

    An empty list of edges keeps numbers apart, as codes.
    """
    test, words = subject.test, subject.words
    parts = [data.table[column] for data in (test, subject.train) if data is not None]
    cells = pd.concat(parts, ignore_index=True)
    is_numeric = pd.api.types.is_numeric_dtype(cells)
    codes, values = pd.factorize(cells, sort=is_numeric, use_na_sentinel=False)
    numbers, sides = read_numbers(pd.Series(values))
    bands, quartiles = np.full(len(values), -1), 0
    if edges is None and _is_quantity(pd.Series(values), numbers, sides, codes[: len(test)]):
        edges = _round_quartiles(numbers[codes[: len(test)]])
        quartiles = len(edges) + 1
    names = _band_names([words.value(column, float(e)) for e in edges]) if edges else []
    if edges:
        bands = np.digitize(numbers, edges)
        # "Over 30" may lie in several bands, and so stays a group of its own.
        bands[np.isnan(numbers) | (bands != np.digitize(numbers + sides, edges))] = -1
    spelt = pd.Series([words.value(column, value) or "(missing)" for value in values[bands < 0]])
    merged, distinct = pd.factorize(spelt, sort=not is_numeric)
    bands[bands < 0] = len(names) + merged
    groups = [
        _group(subject, column, name, at + 1 if at < quartiles else None)
        for at, name in enumerate([*names, *distinct])
    ]
    grouping = _hide_rare(subject, column, groups, bands[codes])
    if quartiles and not np.any(numbers[np.isfinite(numbers)] % 1):
        plain = np.where(sides == 0, numbers, np.nan)[codes[: len(test)]]
        grouping = replace(grouping, unbanded=_unbanded(subject, grouping, plain))
    if subject.train is not None:
        sizes = count_people(bands[codes[len(test) :]], subject.train.people, len(groups))
        trained = {groups[at]: int(sizes[at]) for at in np.flatnonzero(sizes)}
        grouping = replace(grouping, trained=trained)
    return grouping


def _unbanded(subject: Subject, banded: Grouping, numbers: Floats) -> Grouping | None:
    """A number that all but fills its band is left to it: subtraction would reveal the rest."""
    [column], people = banded.columns, subject.test.people
    values, first, codes = np.unique(numbers, return_index=True, return_inverse=True)
    sizes = count_people(codes, people, len(values))
    beside = banded.people[banded.codes[first]] - sizes
    is_common = np.isfinite(values) & (np.minimum(sizes, beside) >= LEAST_PEOPLE_SHOWN)
    if not is_common.any():
        return None
    names = [subject.words.value(column, float(value)) for value in values[is_common]]
    groups = [_group(subject, column, name) for name in (*names, "(others)")]
    codes = np.where(is_common, is_common.cumsum() - 1, len(names))[codes]
    return Grouping((column,), groups, codes, count_people(codes, people, len(groups)))


def read_numbers(values: pd.Series) -> tuple[Floats, Floats]:
    """Each value as a number, or NaN; and an infinity for the open side of "90+" or "<18"."""
    numbers, sides = np.full(len(values), np.nan), np.zeros(len(values))
    if pd.api.types.is_numeric_dtype(values):
        known = stats.numbers_in(values)
        return numbers if known is None else known, sides
    texts = [" ".join(str(value).casefold().replace("−", "-").split()) for value in values]
    is_decimal = any(re.search(r"\d,(\d{1,2}|\d{4,})(?!\d)", text) for text in texts)
    for at, text in enumerate(texts):
        plain = text.replace(".", "").replace(",", ".") if is_decimal else text.replace(",", "")
        for spelling, side in _SPELLINGS.items():
            if match := re.fullmatch(spelling, plain):
                numbers[at], sides[at] = float(match[1]), side
                if side < 0 and re.match(r"<(?!=)|under|below", plain):
                    numbers[at] = np.nextafter(numbers[at], side)
                break
    return numbers, sides


def _is_quantity(values: pd.Series, numbers: Floats, sides: Floats, tested: Indices) -> bool:
    """Whether a column's distinct values are many numbers, with at most a few words among them."""
    is_plain = ~np.isnan(numbers) & (sides == 0)
    words = int((~is_plain & values.notna().to_numpy()).sum())
    if is_plain.sum() <= _MOST_NUMBERS_AS_CATEGORIES or words > _MOST_WORDS_AMONG_NUMBERS:
        return False
    if words or pd.api.types.is_numeric_dtype(values):
        return True
    # Numbers that are stored as text may be codes. They stay apart if they can be judged so.
    return bool(np.bincount(tested)[tested].mean() < LEAST_PEOPLE_JUDGED)


def _group(subject: Subject, column: str, value: str, band: int | None = None) -> Group:
    return Group((f"{column}={value}",), value, f"{subject.words.column(column)}: {value}", band)


def _hide_rare(subject: Subject, column: str, groups: list[Group], codes: Indices) -> Grouping:
    """Pool the values that few people have.

    A pool that is itself tiny joins the largest group. Merely leaving it out would not hide it:
    its results would be the total less the printed groups.
    """
    test = subject.test
    tested = codes[: len(test)]
    sizes = count_people(tested, test.people, len(groups))
    common = np.flatnonzero(sizes >= LEAST_PEOPLE_SHOWN)
    shown, position = [groups[at] for at in common], np.full(len(groups), len(common))
    position[common] = np.arange(len(common))
    pooled = count_people(position[tested], test.people, len(common) + 1)[-1]
    if pooled >= LEAST_PEOPLE_SHOWN or not len(common):
        shown.append(_group(subject, column, RARE))
    else:
        # Between groups of one size the labels decide, so that their names do not.
        totals = np.bincount(tested, test.labels, len(groups))
        largest = int(np.lexsort((totals[common], sizes[common]))[-1])
        position[position == len(common)] = largest
        if pooled:
            host = shown[largest]
            shown[largest] = Group(
                host.keys, host.value + _HOSTING, host.shown + _HOSTING, host.band
            )
    people = count_people(position[tested], test.people, len(shown))
    unhidden = Grouping((column,), groups, tested, sizes) if pooled else None
    return Grouping(
        (column,), shown, position[tested], people, position[codes[len(test) :]], unhidden
    )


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
