"""Sampled values for any table model, within a budget of model runs."""

from functools import partial

import numpy as np

from auditkit import stats
from auditkit.attribution.method import AttributionContext
from auditkit.attribution.outliers import ordinary_rows
from auditkit.attribution.scores import Contrast, closest_contrasts, natural_scorer
from auditkit.attribution.solver import Values, shares, without_rounding
from auditkit.attribution.tables import Pool, reference
from auditkit.plugin import Dataset, Estimate, Floats, Indices, Model, batches
from auditkit_shap.checks import agreement_check, precision_check
from auditkit_shap.sampled import PAIRS_A_COLUMN, Designs, Sampler, walks

SAMPLES = 16_000
_DECISIONS_IN_A_SUMMARY = 8
"""The summary's budget, counted in single decisions."""
_ROWS_A_CASE = 8
_LEAST_ROWS = LEAST_CASES = 30
_MOST_ROWS = 10_000
_RUNS_IN_A_SHARD = 32_768
_CASES_WALKED = 8
SOLVER = "sampled in complementary pairs by leverage, or over every coalition where that is cheaper"


class SampledSolver:
    def __init__(self, context: AttributionContext) -> None:
        self.context, self.settings = context, context.settings
        self.samples = context.settings.samples or SAMPLES
        self.reference = reference(context.subject)
        self.scorer = natural_scorer(context.subject, context.outputs(context.test))
        self.designs = Designs(int(context.rng("designs").integers(1 << 62)))

    def summary(self) -> Values:
        context, test, rng = self.context, self.context.test, self.context.rng("summary")
        rows = ordinary_rows(context, test, self.settings.cases or _MOST_ROWS, rng)
        others = self._background(rng)
        pool = Pool(test.inputs.take(rows), self.reference.inputs.take(others))
        sampler = Sampler(pool, self.scorer, self.designs)
        cost = sampler.runs_a_row()
        draws = int(_DECISIONS_IN_A_SUMMARY * self.samples / cost)
        count = self.settings.cases or max(draws // _ROWS_A_CASE, LEAST_CASES)
        cases = rng.permutation(pool.cases)[:count]
        depth = int(np.clip(draws // len(cases), _ROWS_A_CASE, 64))
        backgrounds = rng.choice(pool.background, (len(cases), depth))
        rows = rows[cases]
        outputs = context.outputs(test)
        contrasts = closest_contrasts(context.subject.goal, outputs.predictions[rows])

        shards = batches(len(cases), max(int(_RUNS_IN_A_SHARD / (cost * depth)), 1))
        parts = [(cases[shard], backgrounds[shard], contrasts[shard]) for shard in shards]
        drawn = np.concatenate(context.map(partial(_draw, sampler), parts, "SHAP values"))
        drawn = without_rounding(drawn)
        first = slice(_CASES_WALKED)
        walked = walks(pool, self.scorer, cases[first], backgrounds[first], contrasts[first], rng)
        people = None if test.people is None else test.people[rows]
        estimates, noise = mean_sizes(drawn, people)
        checks = [
            agreement_check(drawn[first], walked),
            precision_check(noise),
        ]
        procedure = {
            "solver": SOLVER,
            "cases": f"{len(cases):,} of {len(test):,}",
            "background": f"{depth} for each case, drawn from {len(others):,} of "
            f"{len(self.reference):,} {self.reference.split} cases",
            "model runs": f"about {round(cost * backgrounds.size, -2):,.0f}",
        }
        return Values(
            estimates,
            self.scorer.unit,
            checks,
            procedure,
            shares=_shares(drawn, people),
            cases=len(rows),
        )

    def decision(self, data: Dataset, row: int, contrast: Contrast) -> Values:
        rng, case, pair = self.context.rng("decision"), np.array([row]), np.array([contrast])
        others = rng.permutation(self._background(rng))
        others = others[: max(self.samples // 8, _LEAST_ROWS)]
        pool = Pool(data.inputs.take(case), self.reference.inputs.take(others))
        cost = Sampler(pool, self.scorer, self.designs).runs_a_row()
        depth = min(max(int(self.samples / cost), _LEAST_ROWS), len(others))
        # Once the background is used up, what is left of the budget buys more coalitions.
        pairs = max(round(2 * PAIRS_A_COLUMN * self.samples / (cost * depth)) / 2, PAIRS_A_COLUMN)
        sampler, background = (
            Sampler(pool, self.scorer, self.designs, pairs),
            pool.background[None, :depth],
        )
        drawn = without_rounding(sampler.draws(pool.cases, background, pair))
        walked = without_rounding(walks(pool, self.scorer, pool.cases, background, pair, rng))

        people = None if self.reference.people is None else self.reference.people[others[:depth]]
        estimates = [
            _signed_if_seen(stats.mean(column, people), seen)
            for column, seen in zip(drawn[0].T, walked[0].any(axis=0), strict=True)
        ]
        size = np.square(drawn.mean(axis=1)).sum()
        noise = np.sqrt(drawn.var(axis=1, ddof=1).sum() / depth / size) if size else 0.0
        checks = [
            agreement_check(drawn, walked),
            precision_check(float(noise)),
        ]
        background_used = f"{depth:,} of {len(self.reference):,} {self.reference.split} cases"
        procedure = {"solver": SOLVER, "background": background_used}
        return Values(estimates, self.scorer.unit, checks, procedure)

    def rough(self, model: Model, row: int, contrast: Contrast) -> Floats:
        others = ordinary_rows(
            self.context, self.reference, _ROWS_A_CASE, self.context.rng("rough")
        )
        pool = Pool(
            self.context.test.inputs.take(np.array([row])), self.reference.inputs.take(others)
        )
        sampler = Sampler(pool, self.scorer.under(model), self.designs)
        drawn = sampler.draws(pool.cases, pool.background[None], np.array([contrast]))
        return without_rounding(drawn[0].mean(axis=0))

    def _background(self, rng: np.random.Generator) -> Indices:
        return ordinary_rows(
            self.context, self.reference, self.settings.background or _MOST_ROWS, rng
        )


def mean_sizes(drawn: Floats, people: Indices | None) -> tuple[list[Estimate], float]:
    """Each column's mean absolute value from noisy draws, and the share that is noise.

    The estimate lies midway between `_size_bounds`, and the interval spans both.
    """
    lower, upper = _size_bounds(drawn)
    estimates = []
    for below, above in zip(lower.T, upper.T, strict=True):
        least, most = stats.mean(below, people), stats.mean(above, people)
        value = max((least.value + most.value) / 2, 0.0)
        estimates.append(Estimate(value=value, low=least.low, high=most.high))
    return estimates, float((upper - lower).sum() / (2 * upper.sum())) if upper.any() else 0.0


def _size_bounds(drawn: Floats) -> tuple[Floats, Floats]:
    """Noise inflates a mean's size. Giving each draw the others' sign deflates it about as much."""
    totals = drawn.sum(axis=1, keepdims=True)
    upper = np.abs(drawn.mean(axis=1))
    return np.minimum((drawn * np.sign(totals - drawn)).mean(axis=1), upper), upper


def _shares(drawn: Floats, people: Indices | None) -> list[Estimate]:
    lower, upper = _size_bounds(drawn)
    versions = [found for s in ((lower + upper) / 2, lower, upper) if (found := shares(s, people))]
    ends = np.array([[stats.ends(share) for share in version] for version in versions])
    return [
        Estimate(value=share.value, low=ends[:, at, 0].min(), high=ends[:, at, 1].max())
        for at, share in enumerate(versions[0] if versions else [])
    ]


def _draw(sampler: Sampler, shard: tuple[Indices, Indices, Indices]) -> Floats:
    return sampler.draws(*shard)


def _signed_if_seen(effect: Estimate, seen: bool) -> Estimate:
    """A column that never moved the score by itself may not be given as a reason by chance."""
    if seen or effect.low is None or effect.high is None:
        return effect
    return Estimate(value=effect.value, low=min(effect.low, 0), high=max(effect.high, 0))
