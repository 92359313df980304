"""Label other cases by their nearest prototype, and by random picks instead."""

from dataclasses import dataclass

import numpy as np

from auditkit import kernels, stats, wording
from auditkit.plugin import Check, Context, Curve, Dataset, Estimate, Floats, Indices, Series
from auditkit_prototypes.settings import PrototypeSettings
from auditkit_prototypes.summary import Summary, at_most, nearest, rows_by_class

_MOST_CASES = 4_000
_LEAST_CASES = 10
_DRAWS = 20
_CURVE_POINTS = 8
_TIMES_AS_MANY = 20
_MOST_IN_REFERENCE = 20_000
_SLACK = 0.03
_LEAST_LEAD = 0.2
"""Of the way from guessing to full agreement with the model."""
_MANY_CASES, _LEAST_OF_A_GROUP = 200, 5


@dataclass(frozen=True, eq=False)
class Accuracy:
    """Every figure is a balanced accuracy: the mean over classes of the share labelled right."""

    cases: int
    chance: float
    sizes: Indices
    curve: list[Estimate]
    random: Floats
    """``[draws, sizes]``, with each prototype swapped for a random case of its class."""
    reference_size: int
    reference: Estimate
    """With many more cases, picked at random."""

    def agreement_check(self) -> Check:
        """Prototypes explain the model only if likeness to them tells what it answers."""
        ours, needed = self.curve[-1], self.chance + _LEAST_LEAD * (1 - self.chance)
        return Check(
            name="reproduces_model",
            passed=ours.value >= needed and stats.ends(ours)[0] > self.chance,
            value=ours.value,
            limit=needed,
            message=f"For {wording.count(self.cases, 'other case')}, the nearest prototype gives "
            f"the model's own answer with a balanced accuracy of {wording.estimate(ours)}. It must "
            f"reach {wording.number(needed)}, and surely beat guessing "
            f"({wording.number(self.chance)}).",
        )

    def sufficiency_check(self) -> Check | None:
        """None where guessing would pass, so that a pass would say nothing."""
        ours, number = self.curve[-1], wording.number
        # Each side gets the benefit of its interval, so that few cases cannot fail the check.
        halfway = (self.chance + stats.ends(self.reference)[0]) / 2 - _SLACK
        if (needed := halfway - (stats.ends(ours)[1] - ours.value)) <= self.chance:
            return None
        return Check(
            name="enough_prototypes",
            passed=ours.value >= needed,
            value=ours.value,
            limit=needed,
            message=f"Labelling {wording.count(self.cases, 'case')} by the nearest prototype has a "
            f"balanced accuracy of {number(ours.value)}. With "
            f"{wording.count(self.reference_size, 'case')} picked at random it is "
            f"{number(self.reference.value)}, and guessing gives {number(self.chance)}. The "
            f"prototypes must keep half of that lead, which allowing for noise takes "
            f"{number(needed)}." + ("" if ours.value >= needed else " Ask for more prototypes."),
        )

    def exhibit(self) -> Curve:
        sizes, style = self.sizes.tolist(), "both" if len(self.sizes) > 1 else "points"
        low, high = np.quantile(self.random, [0.05, 0.95], axis=0).tolist()
        return Curve(
            title="How well the prototypes tell the groups apart",
            caption="Each case gets the group of its nearest prototype. The range for the random "
            "picks holds nine draws in ten. Where the groups overlap, both lines stay near "
            f"guessing ({wording.number(self.chance, 2)}).",
            x_axis="Prototypes used",
            y_axis="Balanced accuracy",
            series=[
                Series(label="Prototypes", x=sizes, y=[e.value for e in self.curve], style=style),
                Series(
                    label="Random picks",
                    x=sizes,
                    y=self.random.mean(axis=0).tolist(),
                    low=low,
                    high=high,
                ),
            ],
        )


def for_checks(
    context: Context[PrototypeSettings], summary: Summary, on_test: Accuracy | None
) -> Accuracy | None:
    """On the training cases where that suffices, so that a fresh test sample cannot flip a check.

    A model that has memorised them answers them unlike any new case, so the test cases come next.
    """
    left = len(summary.data) - len(summary.prototypes)
    if summary.data is context.test or left < _MANY_CASES:
        return on_test
    on_train = measure_accuracy(context, summary, summary.data)
    return on_train if on_train and on_train.agreement_check().passed else on_test or on_train


def measure_accuracy(
    context: Context[PrototypeSettings], summary: Summary, test: Dataset
) -> Accuracy | None:
    """None where there are too few cases, or too few classes, to tell anything apart."""
    data, rng = summary.data, context.rng("accuracy")
    held_out = _held_out(test, summary, rng)
    if len(summary.pools) < 2 or sum(map(len, held_out)) < _LEAST_CASES:
        return None
    rows = np.concatenate(held_out)
    queries, truth = summary.space.points(test, rows), test.labels[rows]
    people = None if test.people is None else test.people[rows]
    weights = np.concatenate([np.full(len(own), 1 / len(own)) for own in held_out]) / len(held_out)
    pools = {
        label: _strangers(summary, pool, rows, people, data is test)
        for label, pool in summary.pools.items()
    }

    labels = data.labels[summary.prototypes]
    picks = np.tile(summary.prototypes, (1 + _DRAWS, 1))
    for label, slots in rows_by_class(labels).items():
        for draw in picks[1:]:
            draw[slots] = rng.choice(pools[label], len(slots), len(slots) > len(pools[label]))
    sizes = _curve_sizes(len(labels), len(pools))
    hits = _labels_by_size(summary, picks, labels, sizes, queries) == truth

    each = min(_TIMES_AS_MANY * len(labels), max(_MOST_IN_REFERENCE, len(labels))) // len(pools)
    many = np.concatenate([at_most(max(each, 1), pool, rng) for pool in pools.values()])
    reference = data.labels[many[nearest(summary.points(many), queries)[1]]] == truth
    return Accuracy(
        len(rows),
        1 / len(held_out),
        sizes,
        [stats.weighted_share(hit, weights, people) for hit in hits[0]],
        hits[1:] @ weights,
        len(many),
        stats.weighted_share(reference, weights, people),
    )


def _held_out(test: Dataset, summary: Summary, rng: np.random.Generator) -> list[Indices]:
    """Rows by class. Of the summarised data: no prototype, and at most half of a class."""
    classes = [rows for label, rows in rows_by_class(test.labels).items() if label in summary.pools]
    if summary.data is test:
        classes = [np.setdiff1d(rows, summary.prototypes) for rows in classes]
        classes = [at_most(len(rows) // 2, rows, rng) for rows in classes]
    # Among many cases, a class of one or two would be all the noise of a balanced accuracy.
    least = _LEAST_OF_A_GROUP if len(test) >= _MANY_CASES else 1
    classes = [rows for rows in classes if len(rows) >= least] or classes
    return [at_most(-(-_MOST_CASES // len(classes)), rows, rng) for rows in classes if len(rows)]


def _strangers(
    summary: Summary, pool: Indices, rows: Indices, people: Indices | None, same_split: bool
) -> Indices:
    """Keep the random picks from scoring by finding a held-out case, or its person, again."""
    if same_split:
        pool = rest if len(rest := np.setdiff1d(pool, rows)) else pool
    if people is None or summary.data.people is None:
        return pool
    strangers = pool[~np.isin(summary.data.people[pool], people)]
    return strangers if len(strangers) else pool


def _curve_sizes(prototypes: int, classes: int) -> Indices:
    rounds = np.geomspace(1, max(prototypes // classes, 1), _CURVE_POINTS).round().astype(int)
    return np.unique(np.append(np.minimum(rounds * classes, prototypes), prototypes))


def _labels_by_size(
    summary: Summary, picks: Indices, labels: Indices, sizes: Indices, queries: Floats
) -> Indices:
    """``[draws, sizes, queries]``: the label of the nearest among each draw's first picks."""
    least = np.full((len(picks), len(queries)), np.inf, np.float32)
    found = np.zeros(least.shape, labels.dtype)
    by_size = []
    for start, stop in zip([0, *sizes[:-1]], sizes, strict=True):
        points = summary.points(picks[:, start:stop].ravel()).reshape(len(picks), stop - start, -1)
        distances, winners = kernels.min_distances(points, queries)
        found = np.where(distances < least, labels[start:stop][winners], found)
        least = np.minimum(distances, least)
        by_size.append(found)
    return np.stack(by_size, axis=1)
