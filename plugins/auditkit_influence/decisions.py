"""The training cases behind single decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from auditkit.plugin import (
    Curve,
    Dataset,
    Example,
    Floats,
    Gallery,
    Indices,
    Series,
    Shelf,
    Table,
)
from auditkit.wording import number
from auditkit_influence.estimator import Estimator, SolverFailure, largest_first
from auditkit_influence.head.estimator import HeadEstimator
from auditkit_influence.provenance import provenance
from auditkit_influence.settings import InfluenceContext
from auditkit_influence.solvers import ratio
from auditkit_influence.targets import Targets

_RANDOM_REFITS = 20
IN_A_GALLERY = 4
SPECIFIC = "Most specific to this decision"


@dataclass(frozen=True, eq=False)
class Effects:
    """What leaving out each training case does to each target."""

    effects: Floats
    raising: list[Indices]
    """For each target, the cases that raise its log-odds most: leaving one out lowers them."""
    lowering: list[Indices]
    refitted: Floats
    """Like `effects`, from real refits. NaN where there was none."""
    random: Indices
    is_first_order: bool
    unit: str = field(default="log-odds", kw_only=True)
    unit_size: float = field(default=1.0, kw_only=True)
    """A large change, in that unit."""

    def sides(self) -> list[list[Indices]]:
        return [self.raising, self.lowering]

    def shown(self) -> tuple[Indices, Indices]:
        """The pairs of target and training case that readers see."""
        cases = [np.concatenate(each) for each in zip(*self.sides(), strict=True)]
        return np.repeat(np.arange(len(cases)), [len(c) for c in cases]), np.concatenate(cases)

    def pairs(self) -> dict[str, tuple[Floats, Floats]]:
        """Estimated and refitted changes, for the shown cases and for random ones."""
        if not len(self.random):
            return {}
        shown, random = self.shown(), self.random
        return {
            "shown": (self.effects[shown], self.refitted[shown]),
            "random": (self.effects[:, random].ravel(), self.refitted[:, random].ravel()),
        }


@dataclass(frozen=True, eq=False)
class Traced(Effects):
    targets: Targets
    specific: list[Indices]
    """For each target, further cases that pushed toward the decision and do little else."""

    def sides(self) -> list[list[Indices]]:
        return [*super().sides(), self.specific]


def picks(context: InfluenceContext, effects: Floats) -> tuple[list[Indices], list[Indices]]:
    """For each target, the cases that raise it most, and those that lower it most."""
    top = _each_way(context)
    return [_top(row, top) for row in -effects], [_top(row, top) for row in effects]


def _each_way(context: InfluenceContext) -> int:
    """With the specific cases, which an amount lacks, that makes ten."""
    return context.settings.top or (5 if context.subject.is_regression else 3)


def random_cases(context: InfluenceContext) -> Indices:
    return context.rng("refits").permutation(len(context.train))[:_RANDOM_REFITS]


def trace(context: InfluenceContext, estimator: Estimator, targets: Targets) -> Traced:
    effects = estimator.effects(targets)
    raising, lowering = picks(context, effects)
    specific = _specific(context, estimator, targets, effects)
    refitted = np.full_like(effects, np.nan)
    random: Indices = np.arange(0)
    if isinstance(estimator, HeadEstimator):
        random = random_cases(context)
        cases = np.unique(np.concatenate([*raising, *lowering, *specific, random]))
        changes = estimator.refits(list(cases[:, None]))
        if np.isnan(changes).any():
            raise SolverFailure(
                "A refit did not converge, so the scores cannot be checked. A model with no "
                "penalty may have no optimum; a larger damping gives it one."
            )
        refitted[:, cases] = (
            targets.log_odds(estimator.logits_after(changes, targets)) - targets.log_odds()
        ).T
    is_first_order = estimator.name != "exact"
    return Traced(effects, raising, lowering, refitted, random, is_first_order, targets, specific)


def _specific(
    context: InfluenceContext, estimator: Estimator, targets: Targets, effects: Floats
) -> list[Indices]:
    """Odd cases pull hard on every decision, and crowd out records that were aimed at one.

    So each effect is weighted by its ratio to the case's pull at large, ``√(∇Lᵀ H⁻¹ ∇L)``.
    """
    decided = context.subject.task.decide(special.softmax(targets.logits, axis=1))
    pushes = np.where((decided == targets.toward)[:, None], -effects, effects).clip(min=0)
    scores = ratio(pushes**2, np.sqrt(estimator.own().self_influence.clip(min=0)))
    for row, push in zip(scores, pushes, strict=True):
        row[_top(push, _each_way(context))] = 0
    return [_top(row, context.settings.specific) for row in scores]


def _top(scores: Floats, amount: int) -> Indices:
    cases = largest_first(scores)[:amount]
    return cases[scores[cases] > 0]


def concentration_curve(traced: Traced) -> Curve:
    sizes = -np.sort(-np.abs(traced.effects), axis=1).cumsum(axis=1)
    shares = (sizes / sizes[:, -1:].clip(1e-300)).mean(axis=0)
    counts = np.unique(np.geomspace(1, len(shares), 60).round().astype(int))
    return Curve(
        title="How few training cases hold the influence",
        caption="Averaged over the chosen decisions. An early rise means that a few cases decide.",
        x_axis="The most influential training cases",
        y_axis="Share of all estimated influence",
        series=[Series(label="Chosen decisions", x=counts.tolist(), y=shares[counts - 1].tolist())],
        log_x=True,
    )


def shelves(
    traced: Effects, at: int, train: Dataset, titles: Sequence[str], most: int | None = None
) -> list[Shelf]:
    def example(case: int) -> Example:
        note = f"Without it: {_signed(traced.effects[at, case])} {traced.unit}"
        if not np.isnan(real := traced.refitted[at, case]):
            note += f" (refitted: {_signed(real)})"
        return Example(case=train.case(case), note=note)

    return [
        Shelf(title=title, examples=[example(case) for case in side[at][:most]])
        for title, side in zip(titles, traced.sides(), strict=False)
        if len(side[at])
    ]


def _signed(value: float) -> str:
    return ("+" if value > 0 else "") + number(float(value), 2)


def galleries(context: InfluenceContext, traced: Traced, chosen: dict[str, str]) -> list[Gallery]:
    train, hedge = context.train, provenance(context).hedge
    titles = ("Most helpful", "Most harmful", SPECIFIC)
    return [
        Gallery(
            title=f"Training cases behind {case}",
            caption=hedge(
                "Helpful cases move the model toward this case's recorded label, and harmful ones "
                "away from it. Specific cases pushed toward the decision, and move others less."
            ),
            shelves=[
                Shelf(title="The decision", examples=[Example(case=case, note=why.capitalize())]),
                *shelves(traced, at, train, titles, IN_A_GALLERY),
            ],
        )
        for at, (case, why) in enumerate(chosen.items())
    ]


def influence_table(context: InfluenceContext, traced: Traced) -> Table:
    targets, train = traced.targets, context.train
    doubt = targets.doubt()
    rows: list[list[str | float | None]] = []
    for at, case in zip(*traced.shown(), strict=True):
        effect, real = float(traced.effects[at, case]), float(traced.refitted[at, case])
        influence = float(len(train) * doubt[at] * effect)
        role = "harmful" if effect > 0 else "helpful"
        rows.append(
            [
                targets.case(at),
                train.case(case),
                role,
                "being specific" if case in traced.specific[at] else "its size",
                influence,
                effect,
                None if np.isnan(real) else real,
            ]
        )
    return Table(
        title="The most influential training cases",
        caption=provenance(context).hedge(
            "Influence is below zero for a case that helped. The changes are in the log-odds of "
            "the recorded label, when the training case is left out."
        ),
        columns=[
            "Decision",
            "Training case",
            "Role",
            "Listed for",
            "Influence",
            "Estimated change",
            "Refitted change",
        ],
        rows=rows,
        personal=True,
        export="influential_cases",
    )
