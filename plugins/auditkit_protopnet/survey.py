"""The state of each prototype, judged on the training pictures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import special

from auditkit.plugin import Context, Floats, Indices, batches
from auditkit.stats import Flags
from auditkit_protopnet import stages
from auditkit_protopnet.audited import Audited, open_protopnet

SCORE_SHARE = 0.9
NEAREST = 12

_NEAR_COPY = 0.99
_ON_THE_EDGE = 0.9
_IN_ONE_PLACE = 3 / 4
_BY_CHANCE = 0.01
_PLACES = [
    *("top left", "top", "top right"),
    *("left", "", "right"),
    *("bottom left", "bottom", "bottom right"),
]


@dataclass(frozen=True, eq=False)
class Survey:
    """Each array has one entry for each prototype."""

    sources: Indices
    """The training picture that holds its nearest patch."""
    purity: Floats
    places: list[str]
    """Where at the edge it keeps matching, if it does."""
    faults: dict[str, Flags]

    @property
    def weak(self) -> Flags:
        weak: Flags = np.logical_or.reduce(list(self.faults.values()))
        return weak

    def describe(self, prototype: int) -> str:
        names = {"background": f"background ({self.places[prototype]})"}
        found = (fault for fault, flags in self.faults.items() if flags[prototype])
        return ", ".join(names.get(fault, fault) for fault in found)


def survey_prototypes(context: Context[Any]) -> Survey:
    audited, train = open_protopnet(context), context.train
    similarities = audited.similarities(train)
    nearest = stages.nearest_cases(similarities, NEAREST)
    rows, columns = _matches_in(audited, nearest)
    with torch.no_grad():
        sample = audited.encode(audited.view(train, np.arange(1)))
        height, width = audited.model.features(sample).shape[2:]
    places = [edge_place(*cells, height, width) for cells in zip(rows.T, columns.T, strict=True)]
    purity = stages.purity(similarities, train.labels, audited.owners)
    copies = stages.first_copies(audited.model.prototype_vectors)
    faults = {
        "background": np.array(places) != "",
        "duplicate": copies != np.arange(len(copies)),
        "impure": purity < stages.LEAST_PURITY,
        "unused": ~needed(audited.support(train)).any(0),
    }
    return Survey(nearest[0], purity, places, faults)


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


def edge_place(rows: Indices, columns: Indices, height: int, width: int) -> str:
    """Where these matches gather, if it is one outer ninth of the picture or its outermost ring."""

    def ninth(row: Indices, column: Indices) -> Indices:
        return (6 * row + 3) // (2 * height) * 3 + (6 * column + 3) // (2 * width)

    def is_unusual(hits: Flags, least: float, chance: float) -> bool:
        tail = special.bdtrc(hits.sum() - 1, len(hits), chance)
        return bool(hits.mean() >= least and tail < _BY_CHANCE)

    ninths, all_ninths = ninth(rows, columns), ninth(*np.indices((height, width)))
    usual = np.bincount(ninths).argmax()
    if _PLACES[usual] and is_unusual(ninths == usual, _IN_ONE_PLACE, (all_ninths == usual).mean()):
        return _PLACES[usual]
    on_ring = np.isin(rows, (0, height - 1)) | np.isin(columns, (0, width - 1))
    inner = max(height - 2, 0) * max(width - 2, 0) / (height * width)
    return "border" if is_unusual(on_ring, _ON_THE_EDGE, 1 - inner) else ""


def _matches_in(audited: Audited, nearest: Indices) -> list[Any]:
    """The row and column of each prototype's match in each of its nearest pictures."""
    context, (cases, positions) = audited.context, np.unique(nearest, return_inverse=True)

    def match(rows: Indices) -> tuple[Any, ...]:
        found = audited.match(audited.encode(audited.view(context.train, rows)))
        return found.rows.short().numpy(), found.columns.short().numpy()

    parts = context.map(match, batches(cases, audited.network.batch_size), "Finding the patches")
    fields = (np.concatenate(field) for field in zip(*parts, strict=True))
    return [np.take_along_axis(field, positions.reshape(nearest.shape), 0) for field in fields]
