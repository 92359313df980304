"""The checks that every method must pass."""

import pickle
import random
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from auditkit import publishing, signing
from auditkit.digests import frame_digest
from auditkit.engine.context import Context
from auditkit.engine.hookspecs import hookimpl
from auditkit.engine.method import AnyMethod
from auditkit.engine.progress import Progress
from auditkit.engine.registry import discover
from auditkit.engine.rule_checks import matches
from auditkit.engine.runner import Gathered, gather
from auditkit.engine.workbench import Workbench, load, set_up
from auditkit.evidence.records import Evidence
from auditkit.reproduction import evidence_differences
from auditkit.subject.data import Rows
from auditkit.subject.subject import Subject
from auditkit.testing.leaks import leaks
from auditkit.testing.specimens import Specimen, specimens

_ODD_BATCH_SIZE = 37
_BATCH_TOLERANCE = 1e-3
_ROUNDING = 1e-6


class ConformanceError(AssertionError):
    def __init__(self, faults: list[tuple[str, str, str]]) -> None:
        lines = [f"{check} ({subject}): {fault}" for check, subject, fault in faults]
        super().__init__("\n".join(lines))
        self.checks = {check for check, _, _ in faults}
        """The names of the checks that failed."""


def check_method(
    method: AnyMethod,
    settings: Mapping[str, Any] | None = None,
    subjects: Mapping[str, Specimen] | None = None,
) -> None:
    """Run a method on small subjects, and raise `ConformanceError` with every fault found.

    `subjects` replaces `specimens()`, for a method that applies to none of them.
    """
    trials = [
        _Trial(method, dict(settings or {}), name, specimen)
        for name, specimen in (subjects or specimens()).items()
    ]
    faults, applied = [], []
    for trial in trials:
        bench = trial.load()
        before = _state(bench.subject)
        gathered = gather(bench, use_cache=False)
        changed = [part for part, state in _state(bench.subject).items() if state != before[part]]
        evidence = gathered.evidence[method.name]
        found = [("untouched", f"it changed {part}") for part in changed]
        found += _status_faults(trial, evidence, gathered)
        if evidence.status in ("ok", "unreliable"):
            applied.append(trial)
            arrays = gathered.arrays[method.name]
            undeclared = _undeclared(method, bench.context(bench.setup.plan.steps[0]), evidence)
            found += [("valid evidence", fault) for fault in undeclared]
            found += [("privacy", fault) for fault in leaks(bench.subject, evidence, arrays)]
            found += _repeat_faults(trial, gathered)
        faults += [(check, trial.name, fault) for check, fault in dict.fromkeys(found)]
    if not applied and not faults:
        faults.append(
            ("not_applicable", "all", "it applied to no subject; pass your own `subjects`")
        )
    if applied:
        faults += [("renders", applied[-1].name, fault) for fault in _render_faults(applied[-1])]
    if faults:
        raise ConformanceError(faults)


@dataclass(frozen=True, eq=False)
class _Trial:
    method: AnyMethod
    settings: dict[str, Any]
    name: str
    specimen: Specimen

    def audit_file(self, **run: Any) -> dict[str, Any]:
        return {
            "system": {"name": "Conformance"},
            **self.specimen.sections,
            "methods": {self.method.name: self.settings},
            "run": {"only": [self.method.name], **run},
            "dossier": {"clauses": []},
        }

    def plugins(self) -> list[object]:
        """The method is offered from memory, unless it is installed already."""
        if type(discover().methods.get(self.method.name)) is type(self.method):
            return []
        return [SimpleNamespace(auditkit_methods=hookimpl(lambda: [self.method]))]

    def load(self, **run: Any) -> Workbench:
        setup, given = set_up(self.audit_file(**run), self.plugins()), self.specimen
        return load(setup, Progress(), given.model, given.train, given.test)


def _state(subject: Subject) -> dict[str, object]:
    numpy_state: Callable[[], object] = np.random.get_state
    sample = subject.test.inputs.take(np.arange(min(len(subject.test), 16)))
    randomness = [random.getstate(), pickle.dumps(numpy_state()), torch.get_rng_state().tolist()]
    model: list[object] = []
    if (network := subject.model.network) is not None:
        model += [tensor.cpu().numpy().tobytes() for tensor in network.module.state_dict().values()]
        model += [parameter.requires_grad for parameter in network.module.parameters()]
        model += [
            (module.training, len(module._forward_hooks), len(module._forward_pre_hooks))
            for module in network.module.modules()
        ]
    data = [
        [frame_digest(data.table), data.labels.tobytes()]
        + ([frame_digest(data.inputs.frame)] if isinstance(data.inputs, Rows) else [])
        for data in subject.splits.values()
    ]
    return {
        "the global random state": randomness,
        "the model": [*model, subject.model.predictions(sample).tobytes()],
        "the data": data,
    }


def _status_faults(
    trial: _Trial, evidence: Evidence, gathered: Gathered
) -> Iterator[tuple[str, str]]:
    if evidence.status == "error":
        error = gathered.annex.errors[trial.method.name]
        if "ValidationError" in error or "outcome.py" in error.split("File ")[-1]:
            yield "valid evidence", error
        else:
            yield "not_applicable", f"it crashed; declare `needs` or raise NotApplicable:\n{error}"
    elif evidence.status == "not_applicable" and not evidence.answer.strip():
        yield "not_applicable", "it gives no reason"
    elif evidence.status == "ok" and not (
        evidence.metrics or evidence.findings or evidence.exhibits
    ):
        yield "not_applicable", "it reports ok with no metric, finding or exhibit"


def _undeclared(method: AnyMethod, context: Context[Any], evidence: Evidence) -> Iterator[str]:
    for name, metric in evidence.metrics.items():
        if not (matches(name, method.metrics) and matches(name, method.possible_metrics(context))):
            yield f"the metric {name!r} is not in `metrics`, so no rule could name it"
        if matches(name, method.shares) and abs(metric.value) > 1 + _ROUNDING:
            yield f"the metric {name!r} is in `shares`, but is {metric.value:g}"
    for finding in evidence.findings:
        if finding.code.partition(".")[2] not in method.findings:
            yield f"the code {finding.code!r} is not in `findings`, so no waiver could name it"
    if method.family and not evidence.checks:
        yield "an explanation method must check itself"
    if not evidence.limits:
        yield "it states no limits"


def _repeat_faults(trial: _Trial, first: Gathered) -> Iterator[tuple[str, str]]:
    name = trial.method.name
    again = gather(trial.load(), use_cache=False)
    if (again.evidence, again.annex, again.files) != (first.evidence, first.annex, first.files):
        yield "same seed", "a second run gave another result"
        return
    rebatched = gather(trial.load(batch_size=_ODD_BATCH_SIZE), use_cache=False)
    for difference in evidence_differences(
        first.evidence[name],
        rebatched.evidence[name],
        (first.files.get, rebatched.files.get),
        _BATCH_TOLERANCE,
    )[:3]:
        yield "batch size", difference


def _render_faults(trial: _Trial) -> Iterator[str]:
    given = trial.specimen
    with tempfile.TemporaryDirectory() as scratch:
        signing.generate_key("Conformance", Path(scratch, "key.p12"))
        try:
            publishing.run(
                trial.audit_file(),
                Path(scratch, "dossier"),
                key=signing.load_key(Path(scratch, "key.p12")),
                model=given.model,
                train=given.train,
                test=given.test,
                plugins=trial.plugins(),
                cache=False,
            )
        except Exception as error:
            yield f"{type(error).__name__}: {error}"
