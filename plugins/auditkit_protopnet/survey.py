"""The state of each prototype, judged on the training pictures."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from auditkit.plugin import Floats, Indices, batches
from auditkit.stats import Flags
from auditkit_protopnet import stages
from auditkit_protopnet.audited import Audited
from auditkit_protopnet.marks import Mark, find_mark
from auditkit_protopnet.painting import Canvas
from auditkit_protopnet.places import edge_place, rim_suffices

SCORE_SHARE = 0.9
NEAREST = 12

_NEAR_COPY = 0.99


@dataclass(frozen=True, eq=False)
class Survey:
    """Each array has one entry for each prototype."""

    sources: Indices
    """The training picture that holds its nearest patch."""
    purity: Floats
    places: list[str]
    """Where at the edge it keeps matching, if it does."""
    marks: dict[int, Mark]
    """For those that respond to one."""
    faults: dict[str, Flags]

    @property
    def weak(self) -> Flags:
        weak: Flags = np.logical_or.reduce(list(self.faults.values()))
        return weak

    def strongest_mark(self) -> tuple[int, Mark]:
        """The one that turns most decisions, with its prototype."""
        return max(self.marks.items(), key=lambda item: item[1].turned.mean())

    def describe(self, prototype: int) -> str:
        names = {"background": f"background ({self.places[prototype]})"}
        found = (fault for fault, flags in self.faults.items() if flags[prototype])
        return ", ".join(names.get(fault, fault) for fault in found)


def survey_prototypes(audited: Audited) -> Survey:
    train = audited.context.train
    similarities = audited.similarities(train)
    nearest = stages.nearest_cases(similarities, NEAREST)
    rows, columns = _matches_in(audited, nearest)
    with torch.no_grad():
        sample = audited.encode(audited.view(train, np.arange(1)))
        height, width = audited.model.features(sample).shape[2:]
    places = [edge_place(*cells, height, width) for cells in zip(rows.T, columns.T, strict=True)]

    def shortcuts(label: int) -> list[tuple[int, Mark | None, bool]]:
        canvas = Canvas(audited, label)
        return [
            (p, find_mark(canvas, p, cases), bool(places[p]) and rim_suffices(canvas, p, cases))
            for p, cases in enumerate(nearest.T)
            if audited.owners[p] == label and len(canvas.rows)
        ]

    classes = np.unique(audited.owners).tolist()
    found = list(chain(*audited.context.map(shortcuts, classes, "Looking for marks")))
    marks = {prototype: mark for prototype, mark, _ in found if mark}
    on_rim = {prototype for prototype, _, suffices in found if suffices}
    places = [place if p in on_rim else "" for p, place in enumerate(places)]
    purity = stages.purity(similarities, train.labels, audited.owners)
    copies = stages.first_copies(audited.model.prototype_vectors)
    faults = {
        "marker": np.isin(np.arange(len(copies)), list(marks)),
        "background": np.array(places) != "",
        "duplicate": copies != np.arange(len(copies)),
        "impure": purity < stages.LEAST_PURITY,
        "unused": ~needed(audited.support(train)).any(0),
    }
    return Survey(nearest[0], purity, places, marks, faults)


def needed(support: Floats) -> Flags:
    """For each case, the fewest prototypes that make up 90% of what counts for its decision."""
    order = np.argsort(-support, axis=1, kind="stable")
    ranked = np.take_along_axis(support, order, 1)
    flags = np.empty(support.shape, bool)
    np.put_along_axis(flags, order, (ranked.cumsum(1) - ranked < SCORE_SHARE) & (ranked > 0), 1)
    return flags


def near_copies(similarities: Floats) -> Flags:
    """The prototypes whose similarities rise and fall with those of an earlier one."""
    correlations = torch.tensor(similarities).T.corrcoef().reshape(similarities.shape[1], -1)
    return (correlations.tril(-1) >= _NEAR_COPY).any(1).numpy()


def _matches_in(audited: Audited, nearest: Indices) -> list[Any]:
    """The row and column of each prototype's match in each of its nearest pictures."""
    context, (cases, positions) = audited.context, np.unique(nearest, return_inverse=True)

    def match(rows: Indices) -> tuple[Any, ...]:
        found = audited.match(audited.encode(audited.view(context.train, rows)))
        return found.rows.short().numpy(), found.columns.short().numpy()

    parts = context.map(match, batches(cases, audited.network.batch_size), "Finding the patches")
    fields = (np.concatenate(field) for field in zip(*parts, strict=True))
    return [np.take_along_axis(field, positions.reshape(nearest.shape), 0) for field in fields]
