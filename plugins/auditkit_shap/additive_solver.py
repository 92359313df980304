"""Establish that a model is additive, and then read its values off its terms."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from auditkit import stats
from auditkit.attribution.method import AttributionContext
from auditkit.attribution.outliers import ordinary_rows
from auditkit.attribution.scores import Contrast, Scorer, closest_contrasts, natural_scorer
from auditkit.attribution.solver import Values, shares, without_rounding
from auditkit.attribution.tables import Pool, input_columns, reference
from auditkit.plugin import Check, Dataset, Estimate, Floats, Indices, Model
from auditkit_shap.additive import TOLERANCE, Terms, measure_terms
from auditkit_shap.checks import exactness_check
from auditkit_shap.sampled import walks
from auditkit_shap.sampled_solver import SampledSolver

_PROBE_ROWS = (8, 256)
_MIXED_ROWS = 1000
_CELLS_HELD = 10_000_000
_CELLS_MEASURED = 30_000_000
_WALKS = 16
_ZERO = Estimate(value=0.0, low=0.0, high=0.0)


@dataclass(frozen=True, eq=False)
class AdditiveSolver:
    context: AttributionContext
    scorer: Scorer
    terms: Terms
    cases: Indices
    background: Indices

    def summary(self) -> Values:
        context, test, terms = self.context, self.context.test, self.terms
        predictions = context.outputs(test).predictions[self.cases]
        contrasts = closest_contrasts(context.subject.goal, predictions)
        sizes = np.abs(without_rounding(terms.values(terms.pool.cases, contrasts)))
        people = None if test.people is None else test.people[self.cases]
        estimates = context.map(partial(stats.mean, people=people), list(sizes.T), "SHAP values")
        procedure = self._procedure() | {"cases": f"{len(self.cases):,} of {len(test):,}"}
        check = self._check(terms, terms.pool.cases, contrasts)
        values = Values(estimates, self.scorer.unit, [check], procedure)
        return replace(values, shares=shares(sizes, people), cases=len(sizes))

    def decision(self, data: Dataset, row: int, contrast: Contrast) -> Values:
        rng, whole, pair = self.context.rng("decision"), self.terms.pool, np.array(contrast)
        # The same first row puts the case's terms on the same footing as the background's.
        pool = Pool(whole.frame.iloc[:1], data.inputs.take(np.array([row])))
        pool = Pool(pool.frame, whole.frame.take(rng.choice(whole.background, _WALKS)))
        terms, case = measure_terms(pool, self.scorer), np.array([1])
        scores = self.scorer.read(self.context.outputs(data), np.array([row]))
        misses = terms.miss(pool.codes[case], scores), terms.miss_on_mixed(self.scorer, 200, rng)
        if not max(misses) <= TOLERANCE:
            return SampledSolver(self.context).decision(data, row, contrast)

        people = reference(self.context.subject).people
        people = None if people is None else people[self.background]
        effects = [
            stats.mean(
                terms.column(at, case, pair) - self.terms.column(at, whole.background, pair), people
            )
            for at in range(len(pool.columns))
        ]
        real = without_rounding(np.array([effect.value for effect in effects]))
        estimates = [e if value else _ZERO for e, value in zip(effects, real, strict=True)]
        check = self._check(terms, case, pair[None])
        return Values(estimates, self.scorer.unit, [check], self._procedure())

    def rough(self, model: Model, row: int, contrast: Contrast) -> Floats:
        return SampledSolver(self.context).rough(model, row, contrast)

    def _procedure(self) -> dict[str, str]:
        data = reference(self.context.subject)
        return {
            "solver": "exact: the model was tested and found to add one term for each column",
            "background": f"{len(self.background):,} of {len(data):,} {data.split} cases",
        }

    def _check(self, terms: Terms, cases: Indices, contrasts: Indices) -> Check:
        rng, pool = self.context.rng("check"), terms.pool
        picked, others = rng.choice(len(cases), _WALKS), rng.choice(pool.background, _WALKS)
        cases, contrasts = cases[picked], contrasts[picked]
        walked = walks(pool, self.scorer, cases, others[:, None], contrasts, rng)[:, 0]
        ours = [
            terms.column(at, cases, contrasts) - terms.column(at, others, contrasts)
            for at in range(len(pool.columns))
        ]
        error = float(np.abs(np.transpose(ours) - walked).max() / max(1, np.abs(walked).max()))
        compared = "These values and a second calculation, which adds the columns in random orders,"
        return exactness_check("agreement", compared, error)


def additive_solver(context: AttributionContext) -> AdditiveSolver | None:
    """Try a few rows first, so that a model with interactions is turned away cheaply."""
    subject, settings, rng = context.subject, context.settings, context.rng("additive")
    test, others = subject.test, reference(subject)
    scorer = replace(natural_scorer(subject, context.outputs(test)), log_odds=True)
    width = len(input_columns(subject))
    affordable = max(_CELLS_HELD // (width * scorer.class_count), _PROBE_ROWS[-1])
    for probe in (*_PROBE_ROWS, None):
        cases = ordinary_rows(context, test, probe or settings.cases or affordable, rng)
        background = ordinary_rows(context, others, probe or settings.background or affordable, rng)
        pool = Pool(test.inputs.take(cases), others.inputs.take(background))
        terms = measure_terms(pool, scorer)
        real = np.vstack(
            [
                scorer.read(context.outputs(test), cases),
                scorer.read(context.outputs(others), background),
            ]
        )
        if not terms.miss(pool.codes, real) <= TOLERANCE:
            return None
        if terms.measured_one_by_one:
            rows = _CELLS_MEASURED // (2 * width * terms.measured_one_by_one)
            affordable = min(affordable, max(rows, _PROBE_ROWS[-1]))
    if not terms.miss_on_mixed(scorer, _MIXED_ROWS, rng) <= TOLERANCE:
        return None
    return AdditiveSolver(context, scorer, terms, cases, background)
