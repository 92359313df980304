"""What the chapter and the annex show about precedents across the test data."""

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import Bar, Bars, Estimate, Exhibit, Floats, Gallery, Indices, Shelf, Table
from auditkit_cases.casebase import Found
from auditkit_cases.explanation import Presenter

_LEAST_FOR_A_SHARE = 10
_CONTRADICTIONS_SHOWN = 3
_BACKING = ("none", "some", "most", "all")


def accuracy_by_backing(
    right: stats.Flags, backing: Floats, people: Indices | None
) -> list[Exhibit]:
    """A small group joins its neighbour: left out, its share would follow from the total."""
    level = (backing > 0).astype(int) + (backing > 0.5) + (backing == 1)
    groups: list[list[int]] = []
    for present in np.unique(level):
        sizes = np.isin(level, groups[-1:]).sum(), (level >= present).sum()
        if not groups or min(sizes) >= _LEAST_FOR_A_SHARE:
            groups.append([])
        groups[-1].append(int(present))
    bars = []
    for group in reversed(groups):
        members = np.isin(level, group)
        name = " or ".join(_BACKING[at] for at in group).capitalize()
        share = stats.share(right[members], None if people is None else people[members])
        label = f"{name} ({wording.count(int(members.sum()), 'case')})"
        bars.append(Bar(label=label, **share.model_dump()))
    exhibit = Bars(
        title="How often the model is right, by how many precedents back it",
        caption="If accuracy falls as the backing does, decisions that go against precedent "
        "deserve a second look.",
        axis="Share of right decisions",
        bars=bars,
    )
    return [exhibit] if len(bars) > 1 else []


def contradictions(
    shown: Presenter, rows: Indices, found: Found, queries: Indices, decisions: Indices
) -> list[Exhibit]:
    test = shown.subject.test
    shelves: list[Shelf] = []
    listed: list[list[str | int | float | Estimate | None]] = []
    for row, query, decision in zip(rows, queries, decisions, strict=True):
        positions = found.positions[query][found.exists[query]].tolist()
        decided, outcome = shown.subject.class_name(decision), shown.outcome(positions[0])
        listed.append([test.case(row), decided, outcome, ", ".join(map(shown.name, positions))])
        if len(shelves) < _CONTRADICTIONS_SHOWN:
            nearest = list(zip(positions[:3], found.distances[query].tolist(), strict=False))
            title = f"Decided “{decided}”, although its precedents were “{outcome}”"
            shelves.append(shown.shelf(title, test.case(row), nearest))
    return [
        Gallery(
            title="The most confident decisions against every precedent",
            caption="Each case is followed by its nearest precedents.",
            shelves=shelves,
        ),
        Table(
            title="All decisions against every precedent",
            caption="The most confident first.",
            personal=True,
            detail=True,
            export="contradictions",
            columns=["Case", "Decision", "Precedents' outcome", "Precedents"],
            rows=listed,
        ),
    ]
