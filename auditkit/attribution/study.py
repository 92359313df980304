"""Attributions for pictures and texts, within a budget of arithmetic.

The budget counts operations and not seconds, so the evidence is the same on every run.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from auditkit.attribution.images import Colour, Regions, mean_colour
from auditkit.attribution.randomisation import ROUNDS, randomisation_checks
from auditkit.attribution.scores import (
    Contrast,
    Scorer,
    closest_contrasts,
    drift_check,
    gaps,
    natural_scorer,
)
from auditkit.attribution.solver import LEAST_CASES, AttributionSettings, Fit, Fitter
from auditkit.attribution.tables import Masks, reference, sample_rows
from auditkit.attribution.texts import Words
from auditkit.engine.context import Context
from auditkit.evidence.records import Check
from auditkit.subject.arrays import Floats
from auditkit.subject.data import Dataset
from auditkit.subject.model import Model

_OPERATIONS = 4e12
"""For the whole method: about 15 seconds on two cores."""
_LEAST_COST = _OPERATIONS / 16_000
_UNKNOWN_COST = _OPERATIONS / 1_000
_OPERATIONS_AN_ACTIVATION = 40
_LEAST_RUNS, _MOST_RUNS = 16, 1024
_RUNS_A_PART, _RUNS_A_SURVEYED_PART = 10, 6
_FINEST_GRID, _MOST_CASES = 7, 200
_PICTURES_FOR_THE_FILL = 32


@dataclass(frozen=True, eq=False)
class Examined:
    data: Dataset
    row: int
    contrast: Contrast
    parts: Regions | Words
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
        self._costs: dict[object, float] = {}

    def decision(self, data: Dataset, row: int, contrast: Contrast | None = None) -> Examined:
        contrast = contrast or self._closest(data, row)
        if (key := (data.case(row), contrast)) not in self._examined:
            self._examined[key] = self._examine(data, row, contrast, self._runs(data, row))
        return self._examined[key]

    def featured(self) -> list[Examined]:
        """The decisions that the dossier explains, or the first test case if there are none."""
        cases = self._featured or [(self.context.test, 0)]
        return self.context.map(lambda case: self.decision(*case), cases, "Explaining decisions")

    def survey(self) -> list[Examined]:
        """Random test cases, with what the decisions leave of the budget; none if too few."""
        test, rows = self.context.test, []
        spent = [self._runs(*case) * self._cost(*case) for case in self._featured]
        left = _OPERATIONS - sum(spent) - max(spent, default=0)
        order = self.context.rng("survey").permutation(len(test))
        for row in order[: self.settings.cases or _MOST_CASES].tolist():
            left -= self._survey_runs(row) * self._cost(test, row)
            if left < 0 and self.settings.cases is None:
                break
            rows.append(row)

        def examine(row: int) -> Examined:
            return self._examine(test, row, self._closest(test, row), self._survey_runs(row))

        return (
            self.context.map(examine, rows, "Examining cases") if len(rows) >= LEAST_CASES else []
        )

    def checks(self, examined: list[Examined]) -> list[Check]:
        drift = drift_check(self.subject, max(case.drift for case in examined))
        return [*self.fitter.checks([case.fit for case in examined]), drift]

    def randomisation(self, examined: list[Examined]) -> list[Check]:
        """Done once, on the first cases offered: it tests the method on this network."""
        if self._randomisation or (network := self.subject.model.network) is None:
            return self._randomisation
        cases: list[Examined] = []
        left = _OPERATIONS / 8
        for case in [case for case in examined if len(case.parts.names) > 2][:ROUNDS]:
            left -= case.runs * self._cost(case.data, case.row)
            if left < 0 and cases:
                break
            cases.append(case)

        def attribute(model: Model, at: int) -> Floats:
            case, scorer = cases[at], self.scorer.under(model)
            return self._fit(
                scorer, case.data.case(case.row), case.contrast, case.parts, case.runs
            ).values

        originals = [case.fit.values for case in cases]
        rng = self.context.rng("scramble")
        self._randomisation = randomisation_checks(network, originals, attribute, rng)
        return self._randomisation

    @cached_property
    def grid(self) -> int:
        fitting = math.isqrt(_parts_afforded(self._runs(self.context.test, 0)))
        return self.settings.grid or min(fitting, _FINEST_GRID)

    @cached_property
    def _fill(self) -> Colour:
        data = reference(self.subject)
        rows = sample_rows(len(data), _PICTURES_FOR_THE_FILL, self.context.rng("fill"))
        return mean_colour([data.inputs.take(row)[0].reduce(4) for row in rows[:, None]])

    def _examine(self, data: Dataset, row: int, contrast: Contrast, runs: int) -> Examined:
        parts = self._parts(data, row)
        runs = min(max(runs, 5 * len(parts.names)), 2 ** len(parts.names))
        fit = self._fit(self.scorer, data.case(row), contrast, parts, runs)
        whole = parts.scores(self.scorer, np.ones((1, len(parts.names)), dtype=bool))
        drift = np.abs(
            self.scorer.predictions(whole) - self.context.outputs(data).probabilities[row]
        )
        return Examined(data, row, contrast, parts, runs, fit, float(drift.max()))

    def _fit(
        self, scorer: Scorer, case: str, contrast: Contrast, parts: Regions | Words, runs: int
    ) -> Fit:
        def score(keep: Masks) -> Floats:
            distinct, places = np.unique(keep, axis=0, return_inverse=True)
            return gaps(parts.scores(scorer, distinct), contrast)[places]

        if not parts.names:
            return Fit([], {})
        return self.fitter.fit(score, len(parts.names), runs, self.context.rng(case))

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

    def _survey_runs(self, row: int) -> int:
        is_image = self.subject.kind == "image"
        parts = self.grid**2 if is_image else len(self._parts(self.context.test, row).names)
        return max(_RUNS_A_SURVEYED_PART * parts, 2**parts if parts < 8 else 0)

    def _cost(self, data: Dataset, row: int) -> float:
        """The operations in one run of the model on this case."""
        model, is_text = self.subject.model, self.subject.kind == "text"
        if model.network is None:
            is_light = is_text and self.context.outputs(self.context.test).embeddings is not None
            return _LEAST_COST if is_light else _UNKNOWN_COST
        # Counting costs a run, so it is done once for pictures, and for each length of text.
        size = 0
        if is_text:
            size = round(2 * math.log2(1 + len(data.inputs.take(np.array([row]))[0])))
        if size not in self._costs:
            self._costs[size] = _operations(model, data.inputs.take(np.array([row])))
        return max(self._costs[size], _LEAST_COST)


def _parts_afforded(runs: int) -> int:
    """With very few runs, every combination of a few parts says more than a sample of many."""
    return runs // _RUNS_A_PART if runs >= 9 * _RUNS_A_PART else int(math.log2(runs))


def _operations(model: Model, case: Any) -> float:
    from torch.utils.flop_counter import FlopCounterMode

    network = model.network
    assert network is not None
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network.forward(network.encode(case))
    activations = sum(math.prod(shape) for shape in network.layers.values())
    return float(counter.get_total_flops() + _OPERATIONS_AN_ACTIVATION * activations)
