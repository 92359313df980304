"""Explain single decisions, without the rest of an audit."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Unpack

from auditkit.config import AuditFile
from auditkit.dossier.pages import Branding, environment, render
from auditkit.engine.annexing import AnnexBuilder
from auditkit.engine.context import Context
from auditkit.engine.decisions import check_versus, describe
from auditkit.engine.journal import Journal
from auditkit.engine.method import Method
from auditkit.engine.outcome import explain_case, validate
from auditkit.engine.plan import Step
from auditkit.engine.workbench import Workbench, set_up
from auditkit.errors import InputError
from auditkit.evaluation import Options, work_on
from auditkit.evidence.annex import Annex, CaseDetails, Decision, Grounds


@dataclass(frozen=True, eq=False)
class Explained:
    """All of this is personal data."""

    system: str
    annex: Annex
    """The decisions, the cases that they refer to, and the error of any method that crashed."""
    pictures: dict[str, bytes]

    @property
    def decision(self) -> Decision:
        """The first, if there are several."""
        return self.annex.decisions[0]

    def to_json(self) -> str:
        return self.annex.model_dump_json(indent=1, exclude={"exhibits"})

    def to_html(self) -> str:
        pages = environment(self.pictures.__getitem__, Branding())
        return render(
            pages, "explanation.html", printed=False, system=self.system, annex=self.annex
        )


@dataclass(frozen=True, eq=False)
class _Said:
    """By one method."""

    grounds: dict[str, Grounds] = field(default_factory=dict)
    cases: dict[str, CaseDetails] = field(default_factory=dict)
    pictures: dict[str, bytes] = field(default_factory=dict)
    error: str | None = None


def explain(
    audit_file: AuditFile,
    case: str | Sequence[str],
    versus: str | None = None,
    **options: Unpack[Options],
) -> Explained:
    """Say why the model decided each `case` as it did, rather than for `versus` or the runner-up.

    Raises `ChildProcessError` if a time limit stops more than single methods.
    """
    if not (cases := [case] if isinstance(case, str) else list(dict.fromkeys(case))):
        raise InputError("name at least one case to explain")
    setup = set_up(audit_file, options.get("plugins", ()))
    return work_on(setup, options, partial(_explain, cases, versus), Journal())


def _explain(cases: list[str], versus: str | None, bench: Workbench, journal: Journal) -> Explained:
    subject, passes = bench.subject, bench.passes
    for case in cases:
        bench.require_case(case)
    with bench.progress.stage("Predictions"):
        for case in cases:
            check_versus(subject, passes, case, versus)
        builder = AnnexBuilder(subject, passes)
        builder.resolve(cases)
    hook = "explain_amount" if subject.is_regression else "explain"
    silent = getattr(Method, hook)
    steps = [s for s in bench.setup.plan.steps if getattr(type(s.method), hook) is not silent]
    pending = []
    for step in (step for step in steps if step.method.name not in journal.finished):
        name, context = step.method.name, bench.context(step)
        if why := journal.stopped.get(name):
            journal.keep(name, _Said(error=why))
        elif outcome := validate(bench, step, context):
            journal.keep(name, _Said(error=outcome.error))
        else:
            pending.append((step, context))
    for step, context in pending:
        with bench.progress.stage(step.method.title), journal.working_on(step.method.name):
            answer = _ask(bench, step, context, cases, versus)
        journal.keep(step.method.name, answer)

    titles = {step.method.name: step.method.title for step in steps}
    said: dict[str, _Said] = {name: journal.finished[name] for name in titles}
    decisions = []
    for case in cases:
        grounds = {name: each.grounds[case] for name, each in said.items() if case in each.grounds}
        decisions.append(
            describe(subject, passes, case, "a requested case", versus, grounds, titles)
        )
    for each in said.values():
        builder.cases |= each.cases
        builder.files |= each.pictures
    errors = {name: each.error for name, each in said.items() if each.error}
    annex = Annex(decisions=decisions, cases=builder.cases, errors=errors)
    return Explained(bench.setup.config.system.name, annex, builder.files)


def _ask(
    bench: Workbench, step: Step, context: Context[Any], cases: list[str], versus: str | None
) -> _Said:
    builder, grounds, error = AnnexBuilder(bench.subject, bench.passes), {}, None
    for case in cases:
        try:
            if said := explain_case(bench, step.method, context, builder, case, versus):
                grounds[case] = said
        except InputError:
            raise
        except (Exception, SystemExit):
            error = traceback.format_exc()
    return _Said(grounds, builder.cases, builder.files, error)
