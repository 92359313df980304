"""Score the model again, without the test cases that a fault has spoiled."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from auditkit.engine.outcome import faulted, to_evidence
from auditkit.engine.passes import Passes
from auditkit.engine.runner import Gathered
from auditkit.engine.workbench import Workbench
from auditkit.evidence.records import Evidence, Finding, Retest
from auditkit.evidence.store import affected_file, read_array
from auditkit.subject.arrays import Indices


def retest(
    bench: Workbench, gathered: Gathered, faults: Sequence[Finding], methods: Collection[str]
) -> Retest:
    test = bench.subject.test
    spoiled = np.zeros(len(test), bool)
    for fault in faults:
        method = fault.code.partition(".")[0]
        file = affected_file(method, gathered.evidence[method].findings.index(fault))
        spoiled |= read_array(gathered.files[file]) if file in gathered.files else True
    rows = np.flatnonzero(~spoiled)
    evidence = _evidence_on(bench, rows, methods) if len(rows) else {}
    return Retest(left_out=int(spoiled.sum()), kept=len(rows), evidence=evidence)


def _evidence_on(bench: Workbench, rows: Indices, methods: Collection[str]) -> dict[str, Evidence]:
    test, passes = bench.subject.test, Passes(bench.subject.model, bench.executor)
    passes.computed |= bench.passes.computed | {test.split: bench.passes.outputs(test).subset(rows)}
    bench = replace(bench, subject=replace(bench.subject, test=test.subset(rows)), passes=passes)
    evidence = {}
    for step in (step for step in bench.setup.plan.steps if step.method.name in methods):
        context = bench.context(step)
        try:
            step.method.validate(context)
            record = to_evidence(bench, step, context, step.method.run(context), [])
        except Exception as fault:
            record = faulted(bench, step, fault).evidence
        evidence[step.method.name] = record
    return evidence
