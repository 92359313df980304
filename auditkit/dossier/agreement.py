"""Where methods point at the same things, and where they contradict each other."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, permutations

from auditkit import wording
from auditkit.errors import listing
from auditkit.evidence.annex import Decision, Reason
from auditkit.evidence.base import split_case
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.records import Evidence, Finding
from auditkit.evidence.store import Dossier

_LEADING = 3
_MATERIAL_RELIANCE = 0.05
_CONTRADICTING_RATIO = 3


@dataclass(frozen=True)
class CrossReferences:
    agreements: list[str]
    contradictions: list[str]


def cross_references(dossier: Dossier) -> CrossReferences:
    records = [record for record in dossier.evidence.values() if record.status == "ok"]

    def name(raw: str) -> str:
        return dossier.scope.names.get(raw, raw)

    agreements = [
        f"{' and '.join(codes)} name {wording.count(len(cases), 'case')} in common: "
        f"{listing(sorted(cases, key=split_case), 6)}."
        for codes, cases in _named_by_several(records, lambda finding: finding.cases).items()
    ]
    agreements += [
        f"{' and '.join(codes)} concern the same: {listing(map(name, names), 6)}."
        for codes, names in _named_by_several(records, lambda finding: finding.about).items()
    ]
    agreements += _shared_reliance(records, name)
    contradictions = list(_contradicting_reliance(records, name))
    for decision in dossier.annex.decisions if dossier.annex else []:
        contradictions += _contradicting_reasons(decision)
    return CrossReferences(agreements, contradictions)


def _named_by_several(
    records: list[Evidence], named: Callable[[Finding], Iterable[str]]
) -> dict[tuple[str, ...], list[str]]:
    """Things that findings of different methods name, by the codes of those findings."""
    codes: dict[str, set[str]] = defaultdict(set)
    for finding in (finding for record in records for finding in record.findings):
        for thing in named(finding):
            codes[thing].add(finding.code)
    shared = defaultdict(list)
    for thing, naming in codes.items():
        if len({code.partition(".")[0] for code in naming}) > 1:
            shared[tuple(sorted(naming))].append(thing)
    return shared


def _leading(record: Evidence) -> list[str]:
    ranked = sorted(record.reliance, key=lambda name: -abs(record.reliance[name].value))
    return [n for n in ranked[:_LEADING] if abs(record.reliance[n].value) >= _MATERIAL_RELIANCE]


def _shared_reliance(records: list[Evidence], name: Callable[[str], str]) -> Iterator[str]:
    for first, second in combinations(records, 2):
        if common := [name(raw) for raw in _leading(first) if raw in _leading(second)]:
            yield (
                f"{first.method} and {second.method} both put {listing(common)} among the "
                "three things that the model relies on most."
            )
    for leaning, finder in permutations(records, 2):
        flagged = {raw: f.code for f in finder.findings if f.severity != "info" for raw in f.about}
        for raw in _leading(leaning):
            if raw in flagged:
                reliance = f"By {leaning.method}, the model relies on {name(raw)!r}"
                yield f"{reliance}, which {flagged[raw]} names."


def _contradicting_reliance(records: list[Evidence], name: Callable[[str], str]) -> Iterator[str]:
    """Only methods of one family measure on one scale."""
    for first, second in permutations(records, 2):
        for raw in _leading(first) if first.family == second.family else []:
            more, less = first.reliance[raw], second.reliance.get(raw)
            if less is not None and _low(more) > _CONTRADICTING_RATIO * _high(less):
                yield (
                    f"Reliance on {name(raw)!r} is {wording.estimate(more, 2)} by {first.method}, "
                    f"but only {wording.estimate(less, 2)} by {second.method}."
                )


def _contradicting_reasons(decision: Decision) -> Iterator[str]:
    """Which reason it is would give the case away, so that stays in the annex."""
    reasons = {name: said.reasons for name, said in decision.grounds.items() if said.reliable}
    for first, second in combinations(reasons, 2):
        if _opposed(reasons[first], reasons[second]):
            yield (
                f"For {decision.case}, {first} and {second} disagree on which way one of their "
                "main reasons pushes."
            )


def _opposed(first: list[Reason], second: list[Reason]) -> bool:
    ours, theirs = (
        {r.about: r for r in sorted(side, key=lambda r: -abs(r.value))[:_LEADING]}
        for side in (first, second)
    )
    return any(
        min(_high(ours[about]), _high(theirs[about]))
        < 0
        < max(_low(ours[about]), _low(theirs[about]))
        for about in ours.keys() & theirs.keys()
    )


def _low(estimate: Estimate) -> float:
    return estimate.value if estimate.low is None else estimate.low


def _high(estimate: Estimate) -> float:
    return estimate.value if estimate.high is None else estimate.high
