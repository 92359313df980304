"""Attributions for pictures and texts, within a budget of arithmetic.

The budget counts operations and not seconds, so the evidence is the same on every run.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from auditkit.attribution.draws import draw
from auditkit.attribution.games import Game
from auditkit.attribution.images import Colour, Regions, mean_colour
from auditkit.attribution.randomisation import ROUNDS, randomisation_checks
from auditkit.attribution.routes import Route
from auditkit.attribution.scores import (
    Contrast,
    closest_contrasts,
    drift_check,
    natural_scorer,
)
from auditkit.attribution.solver import LEAST_CASES, AttributionSettings, Fit, Fitter
from auditkit.attribution.tables import reference, sample_rows
from auditkit.attribution.texts import Words
from auditkit.engine.context import Context
from auditkit.evidence.records import Check
from auditkit.subject.arrays import Floats
from auditkit.subject.data import Dataset
from auditkit.subject.model import Model
from auditkit.subject.operations import operations

_OPERATIONS = 4e12
"""For the whole method: about 15 seconds on two cores."""
_LEAST_COST = _OPERATIONS / 16_000
_UNKNOWN_COST = _OPERATIONS / 1_000
_LEAST_RUNS, _MOST_RUNS = 16, 1024
_RUNS_A_PART, _RUNS_A_SURVEYED_PART = 10, 6
_FINEST_GRID, _MOST_CASES, _MOST_DEPTH = 7, 200, 4
_PICTURES_FOR_THE_FILL = 32
_RUNS_WORTH_A_ROUTE = 64


@dataclass(frozen=True, eq=False)
class Examined:
    """It comes back from a worker, so it holds neither the data nor the model."""

    case: str
    contrast: Contrast
    names: list[str]
    """Of the parts."""
    in_passages: bool
    runs: int
    fit: Fit
    drift: float
    """How far the whole case, put together from its parts, lies from the model's prediction."""


class Study:
    def __init__(self, context: Context[Any], fitter: Fitter) -> None:
        self.context, self.fitter, self.subject = context, fitter, context.subject
        self.settings: AttributionSettings = context.settings
        self.scorer = natural_scorer(self.subject, context.outputs(context.test))
        self._featured = [self.subject.locate(case) for case in context.chosen_cases()]
        self._examined: dict[tuple[str, Contrast], Examined] = {}
        self._randomisation: list[Check] = []
        self.trial_runs = 0
        """Spent on a survey that was begun again."""
        self._costs: dict[int, float] = {}

    def decision(self, data: Dataset, row: int, contrast: Contrast | None = None) -> Examined:
        contrast = contrast or self._closest(data, row)
        if (key := (data.case(row), contrast)) not in self._examined:
            self._examined[key] = self._examine(data, row, contrast, self._runs(data, row))
        return self._examined[key]

    def featured(self) -> list[Examined]:
        """The decisions that the dossier explains, or the first test case if there are none."""
        cases = self._featured or [(self.context.test, 0)]
        found = self.context.map(lambda case: self.decision(*case), cases, "Explaining decisions")
        self._examined |= {(each.case, each.contrast): each for each in found}
        return found

    def survey(self) -> list[Examined]:
        """Random test cases, with what the decisions leave of the budget; none if too few.

        If the first few show that the method needs more runs a case, fewer cases get more each.
        """
        if len(rows := self._surveyed(1)) < LEAST_CASES:
            return []
        first = self._survey(rows[:LEAST_CASES], 1)
        needed = min(self.fitter.shortfall([c.fit for c in first if c.names]), _MOST_DEPTH)
        for depth in range(math.ceil(needed), 1, -1):
            if len(fewer := self._surveyed(depth)) >= LEAST_CASES:
                self.trial_runs = sum(case.runs for case in first)
                return self._survey(fewer, depth)
        return first + self._survey(rows[LEAST_CASES:], 1)

    def checks(self, examined: list[Examined]) -> list[Check]:
        drift = drift_check(self.subject, max(case.drift for case in examined))
        return [*self.fitter.checks([case.fit for case in examined]), drift]

    def randomisation(self, examined: list[Examined]) -> list[Check]:
        """Done once, on the first cases offered: it tests the method on this network."""
        if self._randomisation or (network := self.subject.model.network) is None:
            return self._randomisation
        cases: list[Examined] = []
        left = _OPERATIONS / 8
        for case in [case for case in examined if len(case.names) > 2][:ROUNDS]:
            left -= case.runs * self._cost(*self.subject.locate(case.case))
            if left < 0 and cases:
                break
            cases.append(case)

        turns = count(1)

        def attribute(model: Model, at: int) -> Floats:
            c = cases[at]
            return self._fit(c.case, c.contrast, self.parts(c), c.runs, model, next(turns)).values

        originals = [case.fit.values for case in cases]
        rng = self._rng("scramble")
        self._randomisation = randomisation_checks(network, originals, attribute, rng)
        return self._randomisation

    def parts(self, examined: Examined) -> Regions | Words:
        return self._parts(*self.subject.locate(examined.case))

    @cached_property
    def grid(self) -> int:
        fitting = math.isqrt(_parts_afforded(self._runs(self.context.test, 0)))
        return self.settings.grid or min(fitting, _FINEST_GRID)

    @cached_property
    def _fill(self) -> Colour:
        data = reference(self.subject)
        rows = sample_rows(len(data), _PICTURES_FOR_THE_FILL, self._rng("fill"))
        return mean_colour([data.inputs.take(row)[0].reduce(4) for row in rows[:, None]])

    def _rng(self, purpose: str) -> np.random.Generator:
        """All methods draw the same cases, colour, coalitions and scrambled weights."""
        return replace(self.context, method="attribution").rng(purpose)

    def _examine(self, data: Dataset, row: int, contrast: Contrast, runs: int) -> Examined:
        case, parts = data.case(row), self._parts(data, row)
        runs = min(max(runs, 5 * len(parts.names)), 2 ** len(parts.names))
        fit = self._fit(case, contrast, parts, runs, self.scorer.model)
        whole = parts.scores(self.scorer, np.ones((1, len(parts.names)), dtype=bool))
        drift = np.abs(
            self.scorer.predictions(whole) - self.context.outputs(data).probabilities[row]
        )
        in_passages = isinstance(parts, Words) and parts.in_passages
        return Examined(case, contrast, parts.names, in_passages, runs, fit, float(drift.max()))

    def _fit(
        self,
        case: str,
        contrast: Contrast,
        parts: Regions | Words,
        runs: int,
        model: Model,
        scrambling: int = 0,
    ) -> Fit:
        if not parts.names:
            return Fit([], {})
        width = len(parts.names)
        key, scorer = (case, scrambling, tuple(parts.names), runs), self.scorer.under(model)
        game = Game(
            self.context, key, scorer, parts, contrast, lambda: draw(width, runs, self._rng(case))
        )
        is_sampled = _RUNS_WORTH_A_ROUTE <= runs < 2**width
        return game.fit(self.fitter, self._route(model, parts) if is_sampled else None)

    def _route(self, model: Model, parts: Regions | Words) -> Route | None:
        network = model.network
        if network is None or not isinstance(parts, Regions) or not parts.input_shape:
            return None
        if self._cost(self.context.test, 0) <= _LEAST_COST:
            return None
        stem = self.context.once(("stem", parts.grid, parts.input_shape), parts.stem)
        return Route(network, parts, stem) if stem else None

    def _parts(self, data: Dataset, row: int) -> Regions | Words:
        content = data.inputs.take(np.array([row]))[0]
        if self.subject.kind == "text":
            return Words(content, _parts_afforded(self._runs(data, row)))
        return Regions(self.subject.model, content, self._fill, self.grid)

    def _closest(self, data: Dataset, row: int) -> Contrast:
        predictions = self.context.outputs(data).predictions[[row]]
        decision, rival = closest_contrasts(self.subject.goal, predictions)[0].tolist()
        return decision, rival

    def _runs(self, data: Dataset, row: int) -> int:
        # The randomisation check repeats one of the decisions.
        share = _OPERATIONS / (max(len(self._featured), 3) + 1) / self._cost(data, row)
        return self.settings.samples or int(np.clip(share, _LEAST_RUNS, _MOST_RUNS))

    def _surveyed(self, depth: int) -> list[int]:
        test, rows = self.context.test, []
        spent = [self._runs(*case) * self._cost(*case) for case in self._featured]
        left = _OPERATIONS - sum(spent) - max(spent, default=0)
        order = self._rng("survey").permutation(len(test))
        for row in order[: self.settings.cases or _MOST_CASES].tolist():
            left -= self._survey_runs(row, depth) * self._cost(test, row)
            if left < 0 and self.settings.cases is None:
                break
            rows.append(row)
        return rows

    def _survey(self, rows: list[int], depth: int) -> list[Examined]:
        def examine(row: int) -> Examined:
            test, runs = self.context.test, self._survey_runs(row, depth)
            return self._examine(test, row, self._closest(test, row), runs)

        return self.context.map(examine, rows, "Examining cases")

    def _survey_runs(self, row: int, depth: int) -> int:
        is_image = self.subject.kind == "image"
        parts = self.grid**2 if is_image else len(self._parts(self.context.test, row).names)
        return max(_RUNS_A_SURVEYED_PART * depth * parts, 2**parts if parts < 8 else 0)

    def _cost(self, data: Dataset, row: int) -> float:
        """The operations in one run of the model on this case."""
        model, is_text = self.subject.model, self.subject.kind == "text"
        if model.network is None:
            is_light = is_text and self.context.outputs(self.context.test).embeddings is not None
            return _LEAST_COST if is_light else _UNKNOWN_COST
        # Counting costs a run, so it is done once for pictures, and for each length of text.
        if not is_text:
            first = partial(_operations, model, self.context.test, 0)
            return max(self.context.once("operations", first), _LEAST_COST)
        size = round(2 * math.log2(1 + len(data.inputs.take(np.array([row]))[0])))
        if size not in self._costs:
            self._costs[size] = _operations(model, data, row)
        return max(self._costs[size], _LEAST_COST)


def _parts_afforded(runs: int) -> int:
    """With very few runs, every combination of a few parts says more than a sample of many."""
    return runs // _RUNS_A_PART if runs >= 9 * _RUNS_A_PART else int(math.log2(runs))


def _operations(model: Model, data: Dataset, row: int) -> float:
    assert model.network is not None
    return operations(model.network, data.inputs.take(np.array([row])))
