"""Shapley values of any table model, one background row at a time.

Values against a background are the mean of the values against each of its rows. Each row gets its
own coalitions, so the spread between rows holds both errors: the coalitions' and the background's.
"""

from dataclasses import dataclass

import numpy as np

from auditkit.attribution.scores import Scorer, gaps
from auditkit.attribution.solver import on_one_thread
from auditkit.attribution.tables import Pool
from auditkit.plugin import Floats, Indices
from auditkit_shap.leverage import Design, design, enumerates, runs_needed

PAIRS_A_COLUMN = 2
_LEAST_PAIRS = 15
_BYTES_OF_DESIGNS = 1 << 27
_NO_PLAYERS = Design(np.zeros((0, 0), dtype=bool), np.zeros((0, 0)))


class Designs:
    """A design depends on no case, so each is made once, while memory allows."""

    def __init__(self, seed: int) -> None:
        self._seed, self._room = seed, _BYTES_OF_DESIGNS
        self._kept: dict[tuple[int, int, int], Design] = {}

    def get(self, players: int, pairs: int, slot: int) -> Design:
        """Different slots are independent."""
        if not players:
            return _NO_PLAYERS
        key = players, pairs, 0 if enumerates(players, pairs) else slot
        if (plan := self._kept.get(key)) is None:
            plan = design(players, pairs, np.random.default_rng([self._seed, *key]))
            if (size := 3 * plan.operator.nbytes) < self._room:
                self._kept[key], self._room = plan, self._room - size
        return plan


@dataclass(frozen=True, eq=False)
class Sampler:
    pool: Pool
    scorer: Scorer
    designs: Designs
    pairs_a_column: float = PAIRS_A_COLUMN

    def runs_a_row(self) -> float:
        """About how many model runs one case takes against one background row."""
        cases, background = (np.resize(r, 256) for r in (self.pool.cases, self.pool.background))
        counts = np.maximum(self.pool.differ(cases, background).sum(axis=1), 1).tolist()
        return float(np.mean([runs_needed(count, self._pairs(count)) for count in counts]))

    def draws(self, cases: Indices, backgrounds: Indices, contrasts: Indices) -> Floats:
        """``[cases, rows, columns]``: each case's values against each of its background rows."""
        width, depth = len(self.pool.columns), backgrounds.shape[1]
        own, other = np.repeat(cases, depth), backgrounds.ravel()
        # A column in which the two rows agree is worth exactly nothing.
        players = [np.flatnonzero(row) for row in self.pool.differ(own, other)]
        with on_one_thread():
            designs = [
                self.designs.get(len(p), self._pairs(len(p)), at % depth)
                for at, p in enumerate(players)
            ]
        sizes = [len(plan.masks) for plan in designs]
        spans = [slice(end - size, end) for end, size in zip(np.cumsum(sizes), sizes, strict=True)]
        keep = np.zeros((sum(sizes), width), dtype=bool)
        for span, columns, plan in zip(spans, players, designs, strict=True):
            keep[span, columns if len(columns) < width else slice(None)] = plan.masks
        draw = np.repeat(np.arange(len(own)), sizes)
        scores = np.empty(len(keep))
        for block, scored in self.pool.blocks(self.scorer, own[draw], other[draw], keep):
            scores[block] = gaps(scored, contrasts[draw[block] // depth])
        values = np.zeros((len(own), width))
        for at, (span, columns, plan) in enumerate(zip(spans, players, designs, strict=True)):
            values[at, columns] = plan.values(scores[span])
        return values.reshape(len(cases), depth, width)

    def _pairs(self, players: int) -> int:
        return max(int(self.pairs_a_column * players), _LEAST_PAIRS)


def walks(
    pool: Pool,
    scorer: Scorer,
    cases: Indices,
    backgrounds: Indices,
    contrasts: Indices,
    rng: np.random.Generator,
) -> Floats:
    """The same as `Sampler.draws` by Shapley's definition: add the columns in a random order."""
    width, depth = len(pool.columns), backgrounds.shape[1]
    turns = rng.permuted(np.tile(np.arange(width), (backgrounds.size, 1)), axis=1)
    keep = (turns[:, None, :] < np.arange(width + 1)[:, None]).reshape(-1, width)
    case = np.repeat(np.arange(len(cases)), depth * (width + 1))
    scores = pool.scores(scorer, cases[case], np.repeat(backgrounds.ravel(), width + 1), keep)
    steps = np.diff(gaps(scores, contrasts[case]).reshape(-1, width + 1), axis=1)
    return np.take_along_axis(steps, turns, axis=1).reshape(len(cases), depth, width)
