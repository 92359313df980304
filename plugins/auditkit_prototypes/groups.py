"""The groups that get prototypes. They come from the model's answers, not from the labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from auditkit import stats
from auditkit.plugin import Context, Dataset, Floats, Indices, NotApplicable, Task
from auditkit_prototypes.settings import PrototypeSettings

_BANDS_OF_AMOUNTS, _BANDS_OF_DOUBT = 3, 5
_CASES_OF_OTHER_DECISIONS, _SHARE_OF_OTHER_DECISIONS = 50, 0.1
_NEGLIGIBLE = 1e-5


@dataclass(frozen=True, eq=False)
class Groups:
    context: Context[PrototypeSettings]
    """Its subject has a class for each group, and each case's group as its label."""
    noun: str
    """What a group is: a decision, a band or a class."""
    account: str
    """A sentence on how they were formed."""
    follows_model: bool = True
    scores: Callable[[Dataset], Floats] | None = None
    edges: Floats | None = None
    """For bands: where the `scores` were cut."""

    def band_and_neighbour(self, data: Dataset, row: int) -> tuple[int, int]:
        """The band that the model puts a case in, and the nearest other one."""
        assert self.scores is not None
        assert self.edges is not None
        score = self.scores(data)[row]
        own, edge = np.searchsorted(self.edges, score), np.abs(self.edges - score).argmin()
        return int(own), int(edge + (own == edge))


def form_groups(context: Context[PrototypeSettings]) -> Groups:
    subject = context.subject
    data = subject.train or subject.test
    predictions = context.outputs(data).predictions
    unit = subject.regression.spread if subject.is_regression else 1
    if np.ptp(predictions, axis=0).max() <= _NEGLIGIBLE * unit:
        return _by_labels(context)
    if subject.is_regression:
        account = "The cases were grouped into bands of the predicted amount."
        return _by_amounts(context, context.amounts, account)
    counts = np.bincount(context.decisions(data))
    others = len(data) - counts.max()
    if others < min(_CASES_OF_OTHER_DECISIONS, _SHARE_OF_OTHER_DECISIONS * len(data)):
        return _by_doubt(context, int(counts.argmax()))
    decided = _relabelled(context, subject.task, context.decisions)
    return Groups(decided, "decision", "The cases were grouped by the model's decision.")


def _by_labels(context: Context[PrototypeSettings]) -> Groups:
    account = (
        "The model gives every case the same answer, so they were grouped by their recorded "
        "outcome, and explain nothing about the model."
    )
    if not context.subject.is_regression:
        return Groups(context, "class", account, follows_model=False)
    return replace(_by_amounts(context, lambda data: data.labels, account), follows_model=False)


def _by_amounts(
    context: Context[PrototypeSettings], amounts: Callable[[Dataset], Floats], account: str
) -> Groups:
    subject = context.subject
    edges = stats.bands(amounts(subject.train or subject.test), _BANDS_OF_AMOUNTS)
    if not len(edges):
        raise NotApplicable("All cases have the same amount, so there are no kinds to tell apart.")
    shown = [subject.amount(edge) for edge in edges]
    middle = [f"over {low}, up to {high}" for low, high in pairwise(shown)]
    names = (f"up to {shown[0]}", *middle, f"over {shown[-1]}")
    return _in_bands(context, amounts, edges, names, account)


def _by_doubt(context: Context[PrototypeSettings], usual: int) -> Groups:
    """A model of a rare event may never decide for it, and still rank the cases."""
    subject = context.subject

    def probabilities(data: Dataset) -> Floats:
        return context.outputs(data).probabilities[:, usual]

    name = subject.class_name(usual)
    edges = stats.bands(probabilities(subject.train or subject.test), _BANDS_OF_DOUBT)[:1]
    if not len(edges):
        raise NotApplicable(f"Every case is decided “{name}”, with the same probability.")
    account = (
        f"Few cases or none are decided otherwise than “{name}”, so those with the lowest "
        "probability of it were set against the rest."
    )
    names = f"least likely {name}", f"more likely {name}"
    return _in_bands(context, probabilities, edges, names, account)


def _in_bands(
    context: Context[PrototypeSettings],
    scores: Callable[[Dataset], Floats],
    edges: Floats,
    names: tuple[str, ...],
    account: str,
) -> Groups:
    banded = _relabelled(context, Task(names), lambda data: np.searchsorted(edges, scores(data)))
    return Groups(banded, "band", account, scores=scores, edges=edges)


def _relabelled(
    context: Context[PrototypeSettings], task: Task, group: Callable[[Dataset], Indices]
) -> Context[PrototypeSettings]:
    splits = {name: replace(d, labels=group(d)) for name, d in context.subject.splits.items()}
    subject = replace(context.subject, goal=task, test=splits["test"], train=splits.get("train"))
    return replace(context, subject=subject)
