"""What changed between two audits, beyond noise."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from auditkit import stats, wording
from auditkit.config import PolicySpec
from auditkit.digests import file_digest
from auditkit.errors import listing
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.judgement import Change, Comparison
from auditkit.evidence.manifest import MANIFEST_FILE
from auditkit.evidence.records import Evidence, Finding
from auditkit.evidence.store import (
    PEOPLE_FILE,
    Dossier,
    contributions_file,
    read_array,
)
from auditkit.policy.rules import STATUS_PHRASES

_FALSE_ALARM_RATE = 0.05
_Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Baseline:
    """A dossier that has been verified."""

    dossier: Dossier
    approved: bool


@dataclass(frozen=True)
class Side:
    """One audit, on disk or in memory."""

    evidence: Mapping[str, Evidence]
    digests: Mapping[str, str | None]
    """Of the model and of each split."""
    positive: str | None
    read: Callable[[str], bytes | None]
    """A file of the dossier, if it is there."""
    system: str
    rules: Sequence[str]
    """In words."""

    @classmethod
    def of(cls, dossier: Dossier) -> "Side":
        digests = {split: data.digest for split, data in dossier.manifest.data.items()}
        return cls(
            dossier.evidence,
            {"model": dossier.manifest.model.digest, **digests},
            dossier.scope.positive_label,
            dossier.read,
            dossier.manifest.system,
            [outcome.rule for outcome in dossier.judgement.rules],
        )


def compare(
    baseline: Dossier, new: Side, policy: PolicySpec, approved: bool | None = None
) -> Comparison:
    old = Side.of(baseline)
    pairs = [
        (before, after)
        for name, before in old.evidence.items()
        if (after := new.evidence.get(name)) and before.status == after.status == "ok"
    ]
    changes = [*_subject_changes(old, new), *_method_changes(old, new)]
    metric_changes, paired = _metric_changes(pairs, old, new, policy.tolerance)
    changes += [*metric_changes, *_finding_changes(old, new)]
    changes += _reliance_changes(pairs, policy.reliance_shift)
    return Comparison(
        baseline_created=baseline.manifest.created,
        baseline_digest=file_digest(baseline.folder / MANIFEST_FILE),
        baseline_approved=approved,
        paired=paired,
        changes=changes,
    )


def _subject_changes(old: Side, new: Side) -> Iterator[Change]:
    """What was audited, and against which rules."""
    parts = {"model": "The model", "train": "The training data", "test": "The test data"}
    told = [
        (k, f"{v} differs.") for k, v in parts.items() if old.digests.get(k) != new.digests.get(k)
    ]
    if old.system != new.system:
        told.append(("system", f"The baseline is of a system called {old.system!r}."))
    told += [
        ("rules", f"The baseline's rule “{rule}” is no longer set.")
        for rule in old.rules
        if rule not in new.rules
    ]
    for name, message in told:
        yield Change(kind="subject", name=name, effect="changed", message=message)
    if old.positive != new.positive:
        message = (
            f"The positive class was {old.positive!r} and is now {new.positive!r}, so metrics "
            "such as sensitivity no longer mean the same."
        )
        yield Change(kind="subject", name="task", effect="undecided", message=message)


def _method_changes(old: Side, new: Side) -> Iterator[Change]:
    """An audit that looks for less than the baseline did must not pass for finding less."""
    for name, before in old.evidence.items():
        after = new.evidence.get(name)
        if before.status != "ok":
            continue
        if after is None or after.status != "ok":
            now = "did not run" if after is None else STATUS_PHRASES[after.status]
            message = f"{name} gave reliable evidence in the baseline, but now {now}."
            yield Change(kind="method", name=name, effect="undecided", message=message)
            continue
        if codes := [code for code in after.unexamined if code not in before.unexamined]:
            message = f"The baseline looked for {listing(codes)}, and this audit could not."
            yield Change(kind="method", name=name, effect="undecided", message=message)
        if keys := [k for k, v in before.settings.items() if after.settings.get(k, v) != v]:
            message = f"{name} has other settings than in the baseline: {listing(keys)}."
            yield Change(kind="subject", name=name, effect="changed", message=message)


def _metric_changes(
    pairs: list[tuple[Evidence, Evidence]], old: Side, new: Side, tolerance: float
) -> tuple[list[Change], bool]:
    """Bonferroni's correction keeps all the metrics together from crying wolf."""
    judged = [
        (after.method, name, before.metrics[name], after.metrics.get(name))
        for before, after in pairs
        for name, metric in before.metrics.items()
        if metric.better is not None
    ]
    critical = NormalDist().inv_cdf(1 - _FALSE_ALARM_RATE / 2 / max(len(judged), 1))
    changes, any_paired = [], False
    for method, name, before, after in judged:
        metric = f"{method}.{name}"
        if after is None:
            message = f"{metric} was measured in the baseline, and could not be measured now."
            changes.append(Change(kind="metric", name=metric, effect="undecided", message=message))
            continue
        paired_error = _paired_error(method, name, old, new)
        any_paired |= paired_error is not None
        error = _unpaired_error(before, after) if paired_error is None else paired_error
        shift = after.value - before.value
        if abs(shift) <= max(critical * error, tolerance, 1e-6):
            continue
        effect: Literal["worse", "better"] = (
            "better" if (shift > 0) == (before.better == "higher") else "worse"
        )
        how = "case by case" if paired_error is not None else "unpaired"
        message = (
            f"{metric} went from {wording.number(before.value, 4)} to "
            f"{wording.number(after.value, 4)}; noise explains up to "
            f"{wording.number(critical * error, 2)} ({how})."
        )
        changes.append(Change(kind="metric", name=metric, effect=effect, message=message))
    return changes, any_paired


def _paired_error(method: str, metric: str, old: Side, new: Side) -> float | None:
    if old.digests["test"] != new.digests["test"]:
        return None
    before, after = (
        read_array(side.read(contributions_file(method, metric))) for side in (old, new)
    )
    if before is None or after is None or len(before) != len(after):
        return None
    difference = after.astype(np.float64) - before
    people = read_array(new.read(PEOPLE_FILE))
    return stats.standard_error(difference - difference.mean(), people)[0]


def _unpaired_error(*sides: Estimate) -> float:
    widths = [
        side.high - side.low for side in sides if side.low is not None and side.high is not None
    ]
    return math.hypot(*widths) / (2 * _Z_95)


def _finding_changes(old: Side, new: Side) -> Iterator[Change]:
    told: list[tuple[Finding, Literal["worse", "better"], str]] = []
    for name, after in new.evidence.items():
        before = old.evidence.get(name)
        if after.status == "ok":
            earlier = before.findings if before and before.status == "ok" else []
            told += [(finding, "worse", "New") for finding in _beyond(after.findings, earlier)]
            told += [
                (finding, "better", "No longer raised")
                for finding in _beyond(earlier, after.findings)
                if finding.code not in after.unexamined
            ]
    for finding, effect, word in told:
        message = f"{word}: {finding.message}"
        yield Change(
            kind="finding", name=finding.code, about=finding.about, effect=effect, message=message
        )


def _beyond(findings: list[Finding], others: list[Finding]) -> Iterator[Finding]:
    """Those that matter and have another code, or name another column, concept or group."""
    for finding in findings:
        alike = [
            f.about for f in others if (f.code, f.severity) == (finding.code, finding.severity)
        ]
        is_known = bool(alike) and set(finding.about) <= set().union(*alike)
        if finding.severity != "info" and not is_known:
            yield finding


def _reliance_changes(pairs: list[tuple[Evidence, Evidence]], least: float) -> Iterator[Change]:
    none = Estimate(value=0)
    for before, after in pairs:
        for name in dict.fromkeys([*after.reliance, *before.reliance]):
            was, now = before.reliance.get(name, none), after.reliance.get(name, none)
            if abs(now.value - was.value) > max(least, _Z_95 * _unpaired_error(was, now)):
                start, end = (
                    "not measured" if side is none else wording.number(side.value, 2)
                    for side in (was, now)
                )
                message = f"By {after.method}, reliance on {name!r} was {start} and is now {end}."
                yield Change(kind="reliance", name=name, effect="undecided", message=message)
