"""What changed between two audits, beyond noise."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from auditkit import wording
from auditkit.config import PolicySpec
from auditkit.digests import file_digest
from auditkit.errors import listing
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.judgement import Change, Comparison, Effect
from auditkit.evidence.manifest import MANIFEST_FILE
from auditkit.evidence.records import Evidence, Finding
from auditkit.evidence.store import Dossier
from auditkit.policy.pairing import Reader, paired_errors
from auditkit.policy.rules import STATUS_PHRASES
from auditkit.policy.shifts import Z_95, Pairs, Shift, measure_shifts, unpaired_error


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
    read: Reader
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
    evidence = {
        name: _in_todays_terms(before, new.evidence.get(name, before))
        for name, before in baseline.evidence.items()
    }
    old = replace(Side.of(baseline), evidence=evidence)
    pairs = [
        (_with_renamed_groups(before, after), after)
        for name, before in old.evidence.items()
        if (after := new.evidence.get(name)) and before.status == after.status == "ok"
    ]
    errors = paired_errors(old.read, new.read, old.digests.get("test") == new.digests.get("test"))
    shifts = measure_shifts(pairs, errors, policy.tolerance)
    changes = [*_subject_changes(old, new), *_method_changes(old, new)]
    changes += [*_metric_changes(pairs, shifts), *_finding_changes(old, new, shifts)]
    changes += _reliance_changes(pairs, policy.reliance_shift)
    return Comparison(
        baseline_created=baseline.manifest.created,
        baseline_digest=file_digest(baseline.folder / MANIFEST_FILE),
        baseline_approved=approved,
        paired=any(shift.is_paired for shift in shifts.values()),
        margins={name: shift.margin for name, shift in shifts.items() if shift.is_goal},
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
        if keys := _other_settings(before, after):
            message = f"{name} has other settings than in the baseline: {listing(keys)}."
            yield Change(kind="subject", name=name, effect="changed", message=message)


def _in_todays_terms(before: Evidence, after: Evidence) -> Evidence:
    """0.1.0 did not record what it examined, and its `auc` was always the mean over the classes."""
    if "examined" in before.model_fields_set:
        return before
    metrics = dict(before.metrics)
    if "macro_auc" in after.metrics and "auc" in metrics:
        metrics["macro_auc"] = metrics.pop("auc")
    # What this audit cannot look for with the same settings and splits, that one could not either.
    is_alike = not _other_settings(before, after) and set(before.data_digests) == set(
        after.data_digests
    )
    unexamined = [*before.unexamined, *(after.unexamined if is_alike else [])]
    return before.model_copy(update={"metrics": metrics, "unexamined": unexamined})


def _with_renamed_groups(before: Evidence, after: Evidence) -> Evidence:
    """A group's metric ends in ``=<name>``. Those whose names changed are matched by rank."""
    gone, metrics = defaultdict(list), dict(before.metrics)
    for name, metric in sorted(before.metrics.items(), key=lambda item: item[1].value):
        if "=" in name and name not in after.metrics:
            gone[name.partition("=")[0]].append(metric)
    for name in sorted(after.metrics, key=lambda name: -after.metrics[name].value):
        if name not in metrics and (alike := gone[name.partition("=")[0]]):
            metrics[name] = alike.pop()
    return before.model_copy(update={"metrics": metrics})


def _other_settings(before: Evidence, after: Evidence) -> list[str]:
    return [key for key, was in before.settings.items() if after.settings.get(key, was) != was]


def _metric_changes(pairs: Pairs, shifts: Mapping[str, Shift]) -> Iterator[Change]:
    for before, after in pairs:
        # A new finding is told as such, so that a waiver of the finding covers it.
        new = list(_beyond(after.findings, before.findings))
        known = {name for f in after.findings if f not in new for name in f.metrics}
        for name, metric in before.metrics.items():
            key = f"{after.method}.{name}"
            if name not in after.metrics and metric.better:
                message = f"{key} was measured in the baseline, and could not be measured now."
                yield Change(kind="metric", name=key, effect="undecided", message=message)
            elif (shift := shifts.get(key)) and shift.effect and (shift.is_goal or name in known):
                yield Change(kind="metric", name=key, effect=shift.effect, message=shift.message)


def _finding_changes(old: Side, new: Side, shifts: Mapping[str, Shift]) -> Iterator[Change]:
    for method, after in new.evidence.items():
        if after.status != "ok":
            continue
        before = old.evidence.get(method)
        earlier = before.findings if before and before.status == "ok" else []
        for finding in _beyond(after.findings, earlier):
            yield _new_finding(finding, [shifts.get(f"{method}.{m}") for m in finding.metrics])
        for finding in _beyond(earlier, after.findings):
            if after.extent(finding.code.partition(".")[2]) == "full":
                effect: Effect = "changed" if finding.metrics else "better"
                yield _change(finding, effect, f"No longer raised: {finding.message}")


def _new_finding(finding: Finding, shifts: list[Shift | None]) -> Change:
    """One that has crossed its threshold by chance is no regression."""
    if not shifts or any(shift and shift.effect == "worse" for shift in shifts):
        return _change(finding, "worse", f"New: {finding.message}")
    if all(shifts):
        return _change(
            finding, "changed", f"New, but not clearly worse than before: {finding.message}"
        )
    return _change(
        finding, "undecided", f"New, and not measured in the baseline: {finding.message}"
    )


def _change(finding: Finding, effect: Effect, message: str) -> Change:
    return Change(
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


def _reliance_changes(pairs: Pairs, least: float) -> Iterator[Change]:
    none = Estimate(value=0)
    for before, after in pairs:
        for name in dict.fromkeys([*after.reliance, *before.reliance]):
            was, now = before.reliance.get(name, none), after.reliance.get(name, none)
            if abs(now.value - was.value) > max(least, Z_95 * unpaired_error(was, now)):
                start, end = (
                    "not measured" if side is none else wording.number(side.value, 2)
                    for side in (was, now)
                )
                message = f"By {after.method}, reliance on {name!r} was {start} and is now {end}."
                yield Change(kind="reliance", name=name, effect="undecided", message=message)
