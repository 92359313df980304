"""Run the planned methods, and join their outcomes."""

import io
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditkit.engine.annexing import AnnexBuilder
from auditkit.engine.context import choose_cases
from auditkit.engine.decisions import describe
from auditkit.engine.outcome import Outcome, run_method, validate
from auditkit.engine.workbench import Workbench
from auditkit.evidence.annex import Annex
from auditkit.evidence.base import split_case
from auditkit.evidence.manifest import ANNEX_FOLDER, EVIDENCE_FOLDER
from auditkit.evidence.records import Evidence


@dataclass(frozen=True, eq=False)
class Gathered:
    evidence: dict[str, Evidence]
    annex: Annex
    files: dict[str, bytes]
    """Arrays, pictures and exported tables, by path within the dossier."""
    seconds: dict[str, float]

    @property
    def arrays(self) -> dict[str, dict[str, Any]]:
        return {
            method: {
                name: np.load(io.BytesIO(self.files[f"{EVIDENCE_FOLDER}/{method}/{name}.npy"]))
                for name in record.arrays
            }
            for method, record in self.evidence.items()
        }

    @property
    def annex_files(self) -> dict[str, bytes]:
        prefix = f"{ANNEX_FOLDER}/"
        return {p.removeprefix(prefix): c for p, c in self.files.items() if p.startswith(prefix)}


def gather(bench: Workbench) -> Gathered:
    steps = bench.setup.plan.steps
    contexts = {step.method.name: bench.context(step) for step in steps}
    settled = {s.method.name: validate(bench, s, contexts[s.method.name]) for s in steps}
    with bench.progress.stage("Predictions"):
        # Here, so that a model which cannot handle some case is bad input and not a crash.
        for data in bench.subject.splits.values():
            bench.passes.outputs(data)
    outcomes, seconds = {}, {}
    for step in steps:
        name, started = step.method.name, time.perf_counter()
        context = contexts.pop(name)  # what a method kept for itself is freed with its context
        if (outcome := settled[name]) is None:
            with bench.progress.stage(step.method.title):
                outcome = run_method(bench, step, context)
        outcomes[name], seconds[name] = outcome, round(time.perf_counter() - started, 3)
    return _join(bench, outcomes, seconds)


def _join(bench: Workbench, outcomes: dict[str, Outcome], seconds: dict[str, float]) -> Gathered:
    subject, passes = bench.subject, bench.passes
    chosen = choose_cases(subject, passes, bench.setup.config.run.cases)
    own = AnnexBuilder(subject, passes)
    own.resolve(chosen)
    cases = dict(own.cases)
    files = {f"{ANNEX_FOLDER}/{path}": content for path, content in own.files.items()}
    for outcome in outcomes.values():
        cases |= outcome.cases
        files |= outcome.files
    titles = {name: outcome.evidence.title for name, outcome in outcomes.items()}
    decisions = []
    for case, reason in chosen.items():
        grounds = {name: o.grounds[case] for name, o in outcomes.items() if case in o.grounds}
        decisions.append(describe(subject, passes, case, reason, None, grounds, titles))
    annex = Annex(
        exhibits={name: outcome.personal for name, outcome in outcomes.items() if outcome.personal},
        decisions=decisions,
        cases={case: cases[case] for case in sorted(cases, key=split_case)},
        errors={name: outcome.error for name, outcome in outcomes.items() if outcome.error},
    )
    return Gathered({name: o.evidence for name, o in outcomes.items()}, annex, files, seconds)
