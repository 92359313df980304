"""Run the planned methods, and join their outcomes."""

import time
from dataclasses import dataclass
from typing import Any

from auditkit.engine.annexing import AnnexBuilder
from auditkit.engine.context import choose_cases
from auditkit.engine.decisions import describe
from auditkit.engine.isolation import run_isolated
from auditkit.engine.memory import Memory
from auditkit.engine.outcome import Outcome, run_method, validate
from auditkit.engine.workbench import Workbench
from auditkit.evidence.annex import Annex
from auditkit.evidence.base import split_case
from auditkit.evidence.manifest import ANNEX_FOLDER
from auditkit.evidence.records import Evidence
from auditkit.evidence.store import (
    CASE_KEYS_FILE,
    PEOPLE_FILE,
    annex_array_file,
    array_file,
    read_array,
    to_npy,
)


@dataclass(frozen=True, eq=False)
class Gathered:
    evidence: dict[str, Evidence]
    annex: Annex
    files: dict[str, bytes]
    """Arrays, pictures and exported tables, by path within the dossier."""
    seconds: dict[str, float]
    cached: list[str]

    @property
    def arrays(self) -> dict[str, dict[str, Any]]:
        return {
            method: {
                name: read_array(self.files[array_file(method, name)]) for name in record.arrays
            }
            for method, record in self.evidence.items()
        }

    def annex_array(self, method: str, name: str) -> Any:
        return read_array(self.files[annex_array_file(method, name)])

    @property
    def annex_files(self) -> dict[str, bytes]:
        prefix = f"{ANNEX_FOLDER}/"
        return {p.removeprefix(prefix): c for p, c in self.files.items() if p.startswith(prefix)}


def gather(bench: Workbench, use_cache: bool) -> Gathered:
    steps, subject = bench.setup.plan.steps, bench.subject
    contexts = {step.method.name: bench.context(step) for step in steps}
    outcomes = {s.method.name: validate(bench, s, contexts[s.method.name]) for s in steps}
    with bench.progress.stage("Predictions"):
        bench.passes.outputs(subject.test)
        memory = Memory(bench, use_cache)
        for step in steps:
            outcomes[step.method.name] = outcomes[step.method.name] or memory.recall(step)
        pending = [step for step in steps if outcomes[step.method.name] is None]
        if subject.train is not None and any(step.method.uses_train for step in pending):
            memory.share_pass(subject.train)
    seconds = {}
    for step in pending:
        name, started = step.method.name, time.perf_counter()
        context = contexts.pop(name)  # what a method kept for itself is freed with its context
        limit = bench.setup.config.run.time_limits.get(name)
        with bench.progress.stage(step.method.title):
            outcome = (
                run_isolated(bench, step, limit) if limit else run_method(bench, step, context)
            )
        memory.keep(step, outcome)
        outcomes[name], seconds[name] = outcome, round(time.perf_counter() - started, 3)
    finished = {name: outcome for name, outcome in outcomes.items() if outcome}
    return _join(bench, finished, seconds, memory.recalled)


def _join(
    bench: Workbench, outcomes: dict[str, Outcome], seconds: dict[str, float], cached: list[str]
) -> Gathered:
    subject, passes = bench.subject, bench.passes
    chosen = choose_cases(subject, passes, bench.setup.config.run.cases)
    own = AnnexBuilder(subject, passes)
    own.resolve(chosen)
    cases = dict(own.cases)
    files = {f"{ANNEX_FOLDER}/{path}": content for path, content in own.files.items()}
    if subject.test.people is not None:
        files[PEOPLE_FILE] = to_npy(subject.test.people)
    if (keys := subject.test.case_keys()) is not None:
        files[CASE_KEYS_FILE] = to_npy(keys)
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
    return Gathered(
        {name: o.evidence for name, o in outcomes.items()}, annex, files, seconds, cached
    )
