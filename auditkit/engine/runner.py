"""Run the planned methods, and join their outcomes."""

import time
from dataclasses import dataclass, replace
from typing import Any

from auditkit.engine.annexing import AnnexBuilder
from auditkit.engine.chosen_cases import choose_cases
from auditkit.engine.decisions import describe
from auditkit.engine.journal import Journal
from auditkit.engine.memory import Memory
from auditkit.engine.outcome import Outcome, run_method, stopped, validate
from auditkit.engine.outline import Outline
from auditkit.engine.plan import Step
from auditkit.engine.workbench import Setup, Workbench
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


@dataclass(frozen=True, eq=False)
class _Entry:
    """A method's place in the journal."""

    outcome: Outcome
    seconds: float | None = None
    is_recalled: bool = False


def gather(bench: Workbench, use_cache: bool, journal: Journal | None = None) -> Gathered:
    """Take up the work where the journal leaves it."""
    journal = journal or Journal()
    steps, subject = bench.setup.plan.steps, bench.subject
    contexts = {step.method.name: bench.context(step) for step in steps}

    def pending() -> list[Step]:
        return [step for step in steps if step.method.name not in journal.finished]

    for step in pending():
        name = step.method.name
        if why := journal.stopped.get(name):
            journal.keep(name, _Entry(stopped(bench, step, why, why)))
        elif outcome := validate(bench, step, contexts[name]):
            journal.keep(name, _Entry(outcome))
    with bench.progress.stage("Predictions"):
        bench.passes.outputs(subject.test)
        memory = Memory(bench, use_cache)
        memory.share_chosen_cases()
        for step in pending():
            if outcome := memory.recall(step):
                journal.keep(step.method.name, _Entry(outcome, is_recalled=True))
        if subject.train is not None and any(step.method.uses_train for step in pending()):
            memory.share_pass(subject.train)
    for step in pending():
        name, started = step.method.name, time.perf_counter()
        context = contexts.pop(name)  # what a method kept for itself is freed with its context
        # A shard on a cluster could not be stopped at the method's limit.
        with (
            bench.progress.stage(step.method.title),
            journal.working_on(name),
            bench.executor.only_here(name in bench.setup.config.run.time_limits),
        ):
            outcome = run_method(bench, step, context)
        memory.keep(step, outcome)
        journal.keep(name, _Entry(outcome, round(time.perf_counter() - started, 3)))
    entries = {step.method.name: journal.finished[step.method.name] for step in steps}
    gathered = _with_decisions(bench, _join(entries), entries)
    return replace(gathered, cached=gathered.cached + memory.recalled_passes)


def salvage(setup: Setup, outline: Outline, journal: Journal, why: str) -> Gathered:
    """What a halted audit had finished. Every other method is recorded as an error."""
    entries = {}
    for step in setup.plan.steps:
        method = step.method
        answer = journal.stopped.get(method.name, why)
        evidence = Evidence(
            method=method.name,
            status="error",
            answer=answer,
            title=method.title,
            question=(outline.scope.amount and method.regression_question) or method.question,
            family=method.family,
            version=step.version,
            model_digest=outline.model.digest,
            data_digests=outline.data_digests,
            seed=setup.config.run.seed,
            settings=step.settings.model_dump(mode="json"),
        )
        unfinished = _Entry(Outcome(evidence=evidence, error=answer))
        entries[method.name] = journal.finished.get(method.name, unfinished)
    return _join(entries)


def _join(entries: dict[str, _Entry]) -> Gathered:
    outcomes = {name: entry.outcome for name, entry in entries.items()}
    annex = Annex(
        exhibits={name: outcome.personal for name, outcome in outcomes.items() if outcome.personal},
        cases={case: details for o in outcomes.values() for case, details in o.cases.items()},
        errors={name: outcome.error for name, outcome in outcomes.items() if outcome.error},
    )
    return Gathered(
        {name: outcome.evidence for name, outcome in outcomes.items()},
        annex,
        {path: content for o in outcomes.values() for path, content in o.files.items()},
        {name: entry.seconds for name, entry in entries.items() if entry.seconds is not None},
        [name for name, entry in entries.items() if entry.is_recalled],
    )


def _with_decisions(bench: Workbench, gathered: Gathered, entries: dict[str, _Entry]) -> Gathered:
    subject, passes = bench.subject, bench.passes
    chosen = choose_cases(subject, passes, bench.setup.config.run.cases)
    own = AnnexBuilder(subject, passes)
    own.resolve(chosen)
    files = {f"{ANNEX_FOLDER}/{path}": content for path, content in own.files.items()}
    if subject.test.people is not None:
        files[PEOPLE_FILE] = to_npy(subject.test.people)
    if (keys := subject.test.case_keys()) is not None:
        files[CASE_KEYS_FILE] = to_npy(keys)
    titles = {name: record.title for name, record in gathered.evidence.items()}
    said = {name: entry.outcome.grounds for name, entry in entries.items()}
    decisions = []
    for case, reason in chosen.items():
        grounds = {name: by_case[case] for name, by_case in said.items() if case in by_case}
        decisions.append(describe(subject, passes, case, reason, None, grounds, titles))
    cases = own.cases | gathered.annex.cases
    cases = {case: cases[case] for case in sorted(cases, key=split_case)}
    annex = gathered.annex.model_copy(update={"decisions": decisions, "cases": cases})
    return replace(gathered, annex=annex, files=files | gathered.files)
