"""How one column's distribution differs between two splits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from auditkit import stats
from auditkit.plugin import Floats, Indices

_MOST_CATEGORIES = 20
_LEAST_CASES = 10


@dataclass(frozen=True)
class Shift:
    distance: float
    """The largest difference between the splits in the share of cases that are below one value
    (Kolmogorov and Smirnov), or in one set of categories (total variation)."""
    p_value: float
    log_events: float
    """The logarithm of the number of such shares that noise can move, for the interval."""
    how: str

    def reach(self, size: float, tail: float) -> float:
        return float(np.sqrt((self.log_events - np.log(tail)) / (2 * size)))


@dataclass(frozen=True)
class RareShift:
    """Of the value, or the missing values, whose odds have most surely multiplied or shrunk."""

    p_value: float = 1.0
    shares: tuple[float, float] = (0.0, 0.0)
    is_missing: bool = False


@dataclass(frozen=True)
class Shifts:
    overall: Shift
    rare: RareShift
    rest: Shift
    """Of numbers, without the missing ones and the commonest value."""
    size: float
    """The largest of the three, on scales where each has the noise of a share near one half."""


_NO_SHIFT = Shift(0.0, 1.0, 0.0, "")


@dataclass(frozen=True, eq=False)
class Splits:
    """A column holds the training cases, then the test cases."""

    trained: int
    sizes: tuple[float, float]
    """In people."""
    people: Indices | None = None

    @property
    def size(self) -> float:
        return 1 / (1 / self.sizes[0] + 1 / self.sizes[1])

    def compare(self, column: pd.Series, factor: float, least_share: float) -> Shifts:
        """A value counts as `rare` if its odds change by `factor`, from or to `least_share`."""
        if (numbers := stats.numbers_in(column)) is None:
            cells = pd.factorize(column, use_na_sentinel=False)[0]
            values = np.arange(cells.max() + 1)
            tallies = _tallies(cells, self.trained, len(values))
            overall, rest, weight = self._categories(cells), _NO_SHIFT, 0.0
        else:
            cells = np.where(np.isnan(numbers), -np.inf, numbers)
            train, test = np.sort(cells[: self.trained]), np.sort(cells[self.trained :])
            overall, values, tallies = _numbers(train, test, self.size)
            mode = values[np.where(values > -np.inf, tallies.sum(axis=0), -1).argmax()]
            rest, weight = self._rest(cells, train, test, mode)
        enough = tallies.sum(axis=0) >= _LEAST_CASES
        values = values[enough]
        shares = tallies[:, enough] / [[self.trained], [len(cells) - self.trained]]
        gaps = np.abs(np.diff(np.arcsin(np.sqrt(shares)), axis=0))
        size = max(overall.distance, gaps.max(initial=0), weight * rest.distance)
        rare, odds = RareShift(), shares * (1 - shares[::-1])
        seen = np.minimum(shares, 1 - shares).max(axis=0) >= least_share
        moved = np.flatnonzero((odds.max(axis=0) >= factor * odds.min(axis=0)) & seen)
        for at in moved[np.argsort(-gaps[0, moved], stable=True)[:3]]:
            members = cells == values[at]
            p_value = len(values) * self._p_value_of_share(members)
            if p_value < rare.p_value:
                rare = RareShift(
                    p_value, tuple(shares[:, at]), pd.isna(column.iloc[members.argmax()])
                )
        return Shifts(overall, rare, rest, size)

    def _p_value_of_share(self, members: stats.Flags) -> float:
        """The binomial test of how the rarer side falls among the splits, in people's worth."""
        members = members if members.mean() <= 0.5 else ~members
        if not (count := int(members.sum())):
            return 1.0
        people = None if self.people is None else self.people[members]
        worth = stats.effective_people(count, people) / count
        old, new = (side.sum() * worth for side in np.split(members, [self.trained]))
        chance = self.trained / len(members)
        sides = [(old, new, chance), (new, old, 1 - chance)]
        return 2 * min(float(special.betainc(a, b + 1, p)) for a, b, p in sides if a)

    def _rest(self, cells: Floats, train: Floats, test: Floats, mode: float) -> tuple[Shift, float]:
        """Also returns the root of the share of cases that it rests on."""
        sides = [side[(side != mode) & (side > -np.inf)] for side in (train, test)]
        if not min(map(len, sides)) or sum(map(len, sides)) > 0.99 * len(cells):
            return _NO_SHIFT, 0.0
        sizes: list[float] = [len(side) for side in sides]
        if self.people is not None:
            kept = (cells != mode) & (cells > -np.inf)
            people = np.split(self.people[kept], [len(sides[0])])
            sizes = [stats.effective_people(len(own), own) for own in people]
        size = 1 / (1 / sizes[0] + 1 / sizes[1])
        return _numbers(sides[0], sides[1], size)[0], (size / self.size) ** 0.5

    def _categories(self, codes: Indices) -> Shift:
        counts, smaller = np.bincount(codes), min(self.sizes)
        # The chi-squared test needs about five cases in each cell.
        enough = np.flatnonzero(counts / len(codes) * smaller >= 5)
        kept = enough[np.argsort(-counts[enough], stable=True)][:_MOST_CATEGORIES]
        position = np.full(len(counts), len(kept))
        position[kept] = np.arange(len(kept))
        cells = position[codes]
        rare = cells == len(kept)
        # Pooling the rare values would hide that the test data spells or codes them all anew.
        if rare.mean() * smaller >= 5:
            new = rare & _new_to_training(codes, self.trained, self.people)
            if new.mean() * smaller >= 5:
                cells[new] += 1
        tallies = _tallies(cells, self.trained, len(kept) + 2)
        tallies = tallies[:, tallies.any(axis=0)]
        train, test = tallies / tallies.sum(axis=1, keepdims=True)
        statistic = self.size * ((train - test) ** 2 * len(codes) / tallies.sum(axis=0)).sum()
        p_value = special.chdtrc(len(train) - 1, statistic) if len(train) > 1 else 1.0
        distance = min(np.abs(train - test).sum() / 2, 1)
        return Shift(distance, p_value, len(train) * np.log(2), "has a different mix of values")


def _tallies(cells: Indices, trained: int, count: int) -> Indices:
    return np.array([np.bincount(side, minlength=count) for side in np.split(cells, [trained])])


def _numbers(train: Floats, test: Floats, size: float) -> tuple[Shift, Floats, Indices]:
    """From sorted numbers, missing ones as −∞. Also returns the common values, and their counts."""
    # The gap between the shares is widest just below a test value, or at one.
    starts = np.flatnonzero(np.append(True, test[1:] != test[:-1]))
    # A value that is common in training must be compared even if the test data lacks it.
    tenth = train[::_LEAST_CASES]
    values = np.union1d(test[starts], tenth[1:][tenth[1:] == tenth[:-1]])
    below, up_to = (
        np.array([np.searchsorted(split, values, side) for split in (train, test)])
        for side in ("left", "right")
    )
    scale = np.array([1 / len(train), -1 / len(test)])
    widest = max((scale @ below).max(), (scale @ up_to).min(), key=abs)
    how = "tends to be higher" if widest > 0 else "tends to be lower"
    more_missing = np.isneginf(test).mean() - np.isneginf(train).mean()
    if abs(more_missing) > abs(widest) / 2:
        how = f"is missing {'more' if more_missing > 0 else 'less'} often"
    distance = min(abs(widest), 1)
    shift = Shift(distance, special.kolmogorov(distance * np.sqrt(size)), np.log(2), how)
    return shift, values, up_to - below


def _new_to_training(codes: Indices, trained: int, people: Indices | None) -> stats.Flags:
    """Whether no other person has the case's value in training: without drift, equally rare."""
    people = np.arange(len(codes)) if people is None else people
    first, last = np.full((2, codes.max() + 1), [[people.max() + 1], [-1]])
    np.minimum.at(first, codes[:trained], people[:trained])
    np.maximum.at(last, codes[:trained], people[:trained])
    new: stats.Flags = (first[codes] >= people) & (last[codes] <= people)
    return new
