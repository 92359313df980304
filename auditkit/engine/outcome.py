"""Run one method in isolation: whatever it does, the result is an evidence record."""

import traceback
from typing import Any

from pydantic import ConfigDict

from auditkit import kernels
from auditkit.engine.annexing import AnnexBuilder
from auditkit.engine.context import Context
from auditkit.engine.decisions import sides
from auditkit.engine.examinations import examination_fields
from auditkit.engine.method import AnyMethod
from auditkit.engine.needs import require_needs
from auditkit.engine.plan import Step
from auditkit.engine.result import Result, SpoiledTest
from auditkit.engine.rule_checks import check_possible
from auditkit.engine.workbench import Workbench
from auditkit.errors import InputError, NotApplicable
from auditkit.evidence.annex import CaseDetails, Grounds
from auditkit.evidence.base import Record
from auditkit.evidence.exhibits import Exhibit, PublicExhibit
from auditkit.evidence.manifest import ANNEX_FOLDER
from auditkit.evidence.records import Account, Evidence, Finding, Status
from auditkit.evidence.store import (
    affected_file,
    annex_array_file,
    array_file,
    contributions_file,
    to_npy,
)

Fault = Exception | SystemExit


class Outcome(Record):
    """All that one method adds to a dossier."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    evidence: Evidence
    personal: list[Exhibit] = []
    grounds: dict[str, Grounds] = {}
    """By case."""
    cases: dict[str, CaseDetails] = {}
    files: dict[str, bytes] = {}
    """Arrays, pictures and exported tables, by path within the dossier."""
    error: str | None = None
    reusable: bool = False
    """Whether it follows from its cache key alone."""


def validate(bench: Workbench, step: Step, context: Context[Any]) -> Outcome | None:
    """Let an input error stop the audit now. Return the outcome if there is nothing to run."""
    try:
        require_needs(step.method, context)
        step.method.validate(context)
        possible = step.method.possible_metrics(context)
        check_possible(bench.setup.config.rules, step.method.name, possible)
    except (Exception, SystemExit) as fault:
        return faulted(bench, step, fault)
    return None


def run_method(bench: Workbench, step: Step, context: Context[Any]) -> Outcome:
    name, annex = step.method.name, AnnexBuilder(bench.subject, bench.passes)
    try:
        with kernels.on_device(bench.setup.config.run.device):
            result = _checked(step.method.run(context), name)
        public, personal = annex.take(name, result)
        evidence = to_evidence(bench, step, context, result, public)
        cases = context.chosen_cases() if evidence.status == "ok" else {}
        said = {case: explain_case(bench, step.method, context, annex, case) for case in cases}
        arrays = {array_file(name, key): to_npy(array) for key, array in result.arrays.items()}
        arrays |= {annex_array_file(name, n): to_npy(a) for n, a in result.annex_arrays.items()}
        arrays |= {contributions_file(name, m): to_npy(a) for m, a in result.contributions.items()}
        arrays |= {
            affected_file(name, at): to_npy(finding.affected)
            for at, finding in enumerate(result.findings)
            if isinstance(finding, SpoiledTest) and finding.affected is not None
        }
        return Outcome(
            evidence=evidence,
            personal=personal,
            grounds={case: grounds for case, grounds in said.items() if grounds is not None},
            cases=annex.cases,
            reusable=not context.foreign_code,
            files=arrays | {f"{ANNEX_FOLDER}/{path}": data for path, data in annex.files.items()},
        )
    except (Exception, SystemExit) as fault:
        return faulted(bench, step, fault)


def to_evidence(
    bench: Workbench,
    step: Step,
    context: Context[Any],
    result: Result,
    exhibits: list[PublicExhibit],
) -> Evidence:
    status: Status = "ok" if all(check.passed for check in result.checks) else "unreliable"
    said = {key: getattr(result, key) for key in Account.model_fields}
    said["findings"] = [Finding(**finding.model_dump()) for finding in result.findings]
    said |= {"family": None} if result.describes_data_only else {}
    return Evidence(
        **_stamp(bench, step) | said,
        **examination_fields(step.method, context, result, status == "ok"),
        status=status,
        exhibits=exhibits,
        arrays=sorted(result.arrays),
    )


def explain_case(
    bench: Workbench,
    method: AnyMethod,
    context: Context[Any],
    annex: AnnexBuilder,
    case: str,
    versus: str | None = None,
) -> Grounds | None:
    try:
        with kernels.on_device(bench.setup.config.run.device):
            if bench.subject.is_regression:
                explanation = method.explain_amount(context, case)
            else:
                _, rival = sides(bench.subject, bench.passes, case, versus)
                explanation = method.explain(context, case, rival)
    except NotApplicable:
        return None
    return explanation and annex.take_grounds(method.name, case, explanation)


def faulted(bench: Workbench, step: Step, fault: Fault) -> Outcome:
    """The record of a method that did not finish. Bad input stops the whole audit instead."""
    if isinstance(fault, InputError):
        raise fault
    if isinstance(fault, NotApplicable):
        stamp = _stamp(bench, step)
        return Outcome(evidence=Evidence(**stamp, status="not_applicable", answer=str(fault)))
    # The exception's text may quote a row, so only its type leaves the annex.
    answer = f"The method crashed with {type(fault).__name__}. The annex has the details."
    return stopped(bench, step, answer, "".join(traceback.format_exception(fault)))


def stopped(bench: Workbench, step: Step, answer: str, details: str) -> Outcome:
    return Outcome(
        evidence=Evidence(**_stamp(bench, step), status="error", answer=answer), error=details
    )


def restamped(bench: Workbench, step: Step, outcome: Outcome) -> Outcome:
    """A cached outcome may predate a change to data that its method does not use."""
    stamp = _stamp(bench, step) | {"family": outcome.evidence.family}
    evidence = outcome.evidence.model_copy(update=stamp)
    return outcome.model_copy(update={"evidence": evidence})


def _checked(result: object, method: str) -> Result:
    if not isinstance(result, Result):
        raise TypeError(f"run must return a Result, not {type(result).__name__}")
    for finding in result.findings:
        if not finding.code.startswith(f"{method}."):
            raise ValueError(f"the finding code {finding.code} must start with the method's name")
        if absent := set(finding.metrics) - set(result.metrics):
            raise ValueError(f"{finding.code} names the metric {min(absent)!r}, which is missing")
    return result


def _stamp(bench: Workbench, step: Step) -> dict[str, Any]:
    method, subject = step.method, bench.subject
    return {
        "method": method.name,
        "title": method.title,
        "question": (subject.is_regression and method.regression_question) or method.question,
        "family": method.family,
        "scores_decisions": method.scores_decisions,
        "version": step.version,
        "model_digest": subject.identity.digest,
        "data_digests": {split: data.identity.digest for split, data in subject.splits.items()},
        "seed": bench.setup.config.run.seed,
        "settings": step.settings.model_dump(mode="json"),
    }
