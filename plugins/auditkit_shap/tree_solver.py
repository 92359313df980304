"""Exact values of a tree ensemble, from the model's own trees."""

from dataclasses import dataclass, replace

import numpy as np

from auditkit import stats, wording
from auditkit.attribution.method import AttributionContext
from auditkit.attribution.scores import Contrast, Scorer, closest_contrasts, gaps, natural_scorer
from auditkit.attribution.solver import Values, shares, without_rounding
from auditkit.attribution.tables import sample_rows
from auditkit.plugin import Check, Dataset, Estimate, Floats, Indices, Model, Trees, batches
from auditkit_shap.checks import exactness_check
from auditkit_shap.sampled_solver import LEAST_CASES, SampledSolver

_MICROSECONDS = 1_500_000
_MOST_MICROSECONDS = 2_000_000  # beyond it, the trees' tables would also take gigabytes
_MOST_CASES = 10_000
_CASES_IN_A_SHARD = 1024
_CASES_COMPARED = 8


@dataclass(frozen=True, eq=False)
class TreeSolver:
    context: AttributionContext
    trees: Trees
    scorer: Scorer

    def summary(self) -> Values:
        context, test = self.context, self.context.test
        affordable = int(np.clip(_MICROSECONDS / self.trees.shap_cost, LEAST_CASES, _MOST_CASES))
        rows = sample_rows(len(test), context.settings.cases or affordable, context.rng("summary"))
        predictions = context.outputs(test).predictions[rows]
        contrasts = closest_contrasts(context.subject.goal, predictions)
        shards = context.map(
            lambda shard: self._values(test, rows[shard], contrasts[shard]),
            batches(len(rows), _CASES_IN_A_SHARD),
            "SHAP values",
        )
        sizes = np.abs(np.concatenate([values for values, _ in shards]))
        people = None if test.people is None else test.people[rows]
        estimates = [stats.mean(column, people) for column in sizes.T]
        cases = {"cases": f"{len(rows):,} of {len(test):,}"}
        compared = context.rng("library").permutation(rows)[:_CASES_COMPARED]
        checks = self._checks(max(error for _, error in shards), test, compared)
        values = self._report(estimates, checks, cases)
        return replace(values, shares=shares(sizes, people), cases=len(rows))

    def decision(self, data: Dataset, row: int, contrast: Contrast) -> Values:
        values, error = self._values(data, np.array([row]), np.array([contrast]))
        checks = self._checks(error, data, np.array([row]))
        return self._report([Estimate(value=value) for value in values[0]], checks, {})

    def rough(self, model: Model, row: int, contrast: Contrast) -> Floats:
        return SampledSolver(self.context).rough(model, row, contrast)

    def _values(self, data: Dataset, rows: Indices, contrasts: Indices) -> tuple[Floats, float]:
        """``[cases, columns]``, and how far their sum is from the model's real score."""
        shap, outputs = self.trees.shap(data.inputs.take(rows)), self.context.outputs(data)
        cases, (decided, rival) = np.arange(len(rows)), contrasts.T
        sides, bases = self.scorer.widened(shap.values), self.scorer.widened(shap.base)
        values = self.scorer.scale * (sides[cases, :, decided] - sides[cases, :, rival])
        base = self.scorer.scale * (bases[decided] - bases[rival])
        real = gaps(self.scorer.read(outputs, rows), contrasts)
        error = np.abs(base + values.sum(axis=1) - real) / np.maximum(np.abs(real), 1)
        return without_rounding(values), float(error.max())

    def _checks(self, sum_error: float, data: Dataset, rows: Indices) -> list[Check]:
        compared = "The values come from the trees' structure. Their sum and the model's real score"
        checks = [exactness_check("sum", compared, sum_error)]
        if self.trees.library:
            batch, routines = data.inputs.take(rows), (self.trees.shap, self.trees.library_shap)
            ours, theirs = (self.scorer.scale * routine(batch).values for routine in routines)
            error = float(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1))
            cases = wording.count(len(rows), "case")
            compared = f"On {cases}, these values and {self.trees.library}'s own"
            checks.append(exactness_check("agreement", compared, error))
        return checks

    def _report(
        self, estimates: list[Estimate], checks: list[Check], procedure: dict[str, str]
    ) -> Values:
        procedure = {
            "solver": self.trees.shap_kind,
            "background": "the cases that the trees were trained on",
        } | procedure
        return Values(estimates, self.scorer.unit, checks, procedure)


def tree_solver(context: AttributionContext) -> TreeSolver | None:
    """None also for a forest so deep that sampling is much quicker."""
    subject, trees = context.subject, context.subject.model.trees
    if trees is None or trees.shap_obstacle or trees.shap_cost * LEAST_CASES > _MOST_MICROSECONDS:
        return None
    if subject.is_regression:
        return TreeSolver(context, trees, natural_scorer(subject, context.outputs(context.test)))
    scorer = Scorer(subject.model, trees.scale == "log-odds", len(subject.task.classes))
    return TreeSolver(context, trees, scorer)
