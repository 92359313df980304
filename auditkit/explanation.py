"""Explain one decision, without the rest of an audit."""

import traceback
from dataclasses import dataclass
from typing import Unpack

from auditkit.config import AuditFile
from auditkit.dossier.pages import Branding, environment, render
from auditkit.engine.annexing import AnnexBuilder
from auditkit.engine.decisions import check_versus, describe
from auditkit.engine.method import Method
from auditkit.engine.outcome import explain_case, validate
from auditkit.engine.workbench import set_up
from auditkit.errors import InputError
from auditkit.evaluation import Options, load_with
from auditkit.evidence.annex import Annex, Decision


@dataclass(frozen=True, eq=False)
class Explained:
    """All of this is personal data."""

    system: str
    annex: Annex
    """The decision, the cases that it refers to, and the error of any method that crashed."""
    pictures: dict[str, bytes]

    @property
    def decision(self) -> Decision:
        return self.annex.decisions[0]

    def to_json(self) -> str:
        return self.annex.model_dump_json(indent=1, exclude={"exhibits"})

    def to_html(self) -> str:
        pages = environment(self.pictures.__getitem__, Branding())
        return render(
            pages, "explanation.html", printed=False, system=self.system, annex=self.annex
        )


def explain(
    audit_file: AuditFile, case: str, versus: str | None = None, **options: Unpack[Options]
) -> Explained:
    """Say why the model decided `case` as it did, rather than for `versus` or the runner-up."""
    setup = set_up(audit_file, options.get("plugins", ()))
    bench = load_with(setup, options)
    bench.require_case(case)
    check_versus(bench.subject, bench.passes, case, versus)
    builder = AnnexBuilder(bench.subject, bench.passes)
    builder.resolve([case])
    hook = "explain_amount" if bench.subject.is_regression else "explain"
    silent = getattr(Method, hook)
    steps = [s for s in setup.plan.steps if getattr(type(s.method), hook) is not silent]
    contexts = [bench.context(step) for step in steps]
    settled = [validate(bench, *pair) for pair in zip(steps, contexts, strict=True)]
    grounds, errors = {}, dict[str, str]()
    for step, context, outcome in zip(steps, contexts, settled, strict=True):
        name = step.method.name
        if outcome is not None:
            errors |= {name: outcome.error} if outcome.error else {}
            continue
        with bench.progress.stage(step.method.title):
            try:
                if said := explain_case(bench, step.method, context, builder, case, versus):
                    grounds[name] = said
            except InputError:
                raise
            except (Exception, SystemExit):
                errors[name] = traceback.format_exc()
    titles = {step.method.name: step.method.title for step in steps}
    decision = describe(
        bench.subject, bench.passes, case, "a requested case", versus, grounds, titles
    )
    annex = Annex(decisions=[decision], cases=builder.cases, errors=errors)
    return Explained(setup.config.system.name, annex, builder.files)
