"""The training cases behind single decisions, and their test against refitting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auditkit.plugin import (
    Check,
    Context,
    Curve,
    Dataset,
    Example,
    Floats,
    Gallery,
    Indices,
    Metric,
    Series,
    Shelf,
    Table,
)
from auditkit.wording import count, number
from auditkit_influence.estimator import ALL_OTHERS, Estimator, Targets, largest_first
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.settings import InfluenceSettings

_RANDOM_REFITS = 20
_LEAST_CORRELATION = 0.9
_LARGEST_ERROR = 0.5
_IN_A_GALLERY = 3


def label_targets(
    context: Context[InfluenceSettings], data: Sequence[Dataset], rows: Indices
) -> Targets:
    """The log-odds of each case's recorded label, of which its loss is a falling function."""
    logits, labels = [], []
    for split, row in zip(data, rows, strict=True):
        outputs = context.outputs(split)
        logits.append(
            (
                outputs.logits
                if outputs.logits is not None
                else np.log(outputs.probabilities.clip(1e-300))
            )[row]
        )
        labels.append(split.labels[row])
    return Targets(data, rows, np.array(logits), np.array(labels), np.full(len(rows), ALL_OTHERS))


@dataclass(frozen=True, eq=False)
class Traced:
    targets: Targets
    effects: Floats
    raising: list[Indices]
    """For each target, the cases that raise its log-odds most: leaving one out lowers them."""
    lowering: list[Indices]
    refitted: Floats
    """Like `effects`, from real refits. NaN where there was none."""
    random: Indices

    def shown(self) -> tuple[Indices, Indices]:
        """The pairs of target and training case that readers see."""
        cases = [np.concatenate(pair) for pair in zip(self.raising, self.lowering, strict=True)]
        return np.repeat(np.arange(len(cases)), [len(c) for c in cases]), np.concatenate(cases)

    def pairs(self) -> dict[str, tuple[Floats, Floats]]:
        """Estimated and refitted changes, for the shown cases and for random ones."""
        if not len(self.random):
            return {}
        at = {"shown": self.shown(), "random": (slice(None), self.random)}
        return {k: (self.effects[v].ravel(), self.refitted[v].ravel()) for k, v in at.items()}


def trace(context: Context[InfluenceSettings], estimator: Estimator, targets: Targets) -> Traced:
    effects, top = estimator.effects(targets), context.settings.top
    raising, lowering = ([_top(row, top) for row in side] for side in (-effects, effects))
    refitted, random = np.full_like(effects, np.nan), np.arange(0)
    if isinstance(estimator, HeadEstimator):
        random = context.rng("refits").permutation(effects.shape[1])[:_RANDOM_REFITS]
        cases = np.unique(np.concatenate([*raising, *lowering, random]))
        logits = estimator.logits_after(estimator.refits(list(cases[:, None])), targets)
        refitted[:, cases] = (targets.log_odds(logits) - targets.log_odds(targets.logits)).T
    return Traced(targets, effects, raising, lowering, refitted, random)


def _top(scores: Floats, amount: int) -> Indices:
    cases = largest_first(scores)[:amount]
    return cases[scores[cases] > 0]


def refit_checks(traced: Traced) -> tuple[list[Check], dict[str, Metric]]:
    checks, metrics = [], {}
    for kind, (estimated, real) in traced.pairs().items():
        spread = estimated.std() * real.std()
        together = np.mean((estimated - estimated.mean()) * (real - real.mean()))
        error = float(np.linalg.norm(estimated - real) / max(np.linalg.norm(real), 1e-12))
        # Changes that are all alike have no correlation, and are judged by their error alone.
        has_spread = spread > 1e-9 * np.mean(real**2)
        correlation = float(np.clip(together / spread, -1, 1)) if has_spread else None
        which = (
            "each case shown"
            if kind == "shown"
            else f"each of {count(len(traced.random), 'random case')}"
        )
        agreement = ""
        if correlation is not None:
            agreement = f"correlate at {number(correlation)} (at least {_LEAST_CORRELATION} is required) and "
            metrics[f"refit_correlation_{kind}"] = Metric(
                value=correlation, label=f"Correlation with refitting, {kind} cases"
            )
        metrics[f"refit_error_{kind}"] = Metric(value=error)
        checks.append(
            Check(
                name=f"refits_{kind}",
                passed=error <= _LARGEST_ERROR
                and (correlation is None or correlation >= _LEAST_CORRELATION),
                message=f"We refitted without {which}. Estimated and real changes {agreement}"
                f"differ by {error:.1%} (at most {_LARGEST_ERROR:.0%}).",
                value=correlation,
                limit=_LEAST_CORRELATION,
            )
        )
    return checks, metrics


def refit_curve(traced: Traced) -> Curve:
    return Curve(
        title="Estimated influence against real refits",
        caption="Each point is one training case and one decision. A point on the line was "
        "estimated exactly.",
        x_axis="Estimated change in log-odds without the case",
        y_axis="Change after refitting",
        series=[
            Series(label=f"{kind.capitalize()} cases", x=x.tolist(), y=y.tolist(), style="points")
            for kind, (x, y) in traced.pairs().items()
        ],
        diagonal="Perfect estimate",
    )


def shelves(
    traced: Traced, at: int, train: Dataset, titles: tuple[str, str], most: int
) -> list[Shelf]:
    def example(case: int) -> Example:
        note = f"Without it: {_signed(traced.effects[at, case])} log-odds"
        if not np.isnan(real := traced.refitted[at, case]):
            note += f" (refitted: {_signed(real)})"
        return Example(case=train.case(case), note=note)

    return [
        Shelf(title=title, examples=[example(case) for case in cases[:most]])
        for title, cases in zip(titles, (traced.raising[at], traced.lowering[at]), strict=True)
        if len(cases)
    ]


def _signed(value: float) -> str:
    return ("+" if value > 0 else "") + number(float(value), 2)


def galleries(traced: Traced, chosen: dict[str, str], train: Dataset) -> list[Gallery]:
    return [
        Gallery(
            title=f"Training cases behind {case}",
            caption="Helpful cases move the model toward this case's recorded label, and harmful "
            "ones away from it.",
            shelves=[
                Shelf(title="The decision", examples=[Example(case=case, note=why.capitalize())]),
                *shelves(traced, at, train, ("Most helpful", "Most harmful"), _IN_A_GALLERY),
            ],
        )
        for at, (case, why) in enumerate(chosen.items())
    ]


def influence_table(traced: Traced, chosen: Sequence[str], train: Dataset) -> Table:
    targets = traced.targets
    odds = targets.log_odds(targets.logits)
    rows: list[list[str | float | None]] = []
    for at, case in zip(*traced.shown(), strict=True):
        effect, real = float(traced.effects[at, case]), float(traced.refitted[at, case])
        influence = float(len(train) * np.exp(-np.logaddexp(0, odds[at])) * effect)
        role = "harmful" if effect > 0 else "helpful"
        rows.append(
            [
                chosen[at],
                train.case(case),
                role,
                influence,
                effect,
                None if np.isnan(real) else real,
            ]
        )
    return Table(
        title="The most influential training cases",
        caption="Influence is below zero for a case that helped. The changes are in the log-odds "
        "of the recorded label, when the training case is left out.",
        columns=[
            "Decision",
            "Training case",
            "Role",
            "Influence",
            "Estimated change",
            "Refitted change",
        ],
        rows=rows,  # type: ignore[arg-type]
        personal=True,
        export="influential_cases",
    )
