"""Run the planned methods. One that crashes becomes an `error` record, and the others finish."""

import io
import time
import traceback
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from auditkit.engine.annexing import AnnexBuilder
from auditkit.engine.context import NO_TRAINING_DATA, Context
from auditkit.engine.loading import Loaders
from auditkit.engine.method import Need, Result
from auditkit.engine.passes import Passes
from auditkit.engine.plan import Plan, Step
from auditkit.engine.progress import Progress
from auditkit.errors import InputError, NotApplicable
from auditkit.evidence.annex import Annex
from auditkit.evidence.records import Account, Evidence, Status
from auditkit.subject.subject import Subject


@dataclass
class Gathered:
    evidence: dict[str, Evidence] = field(default_factory=dict)
    arrays: dict[str, dict[str, Any]] = field(default_factory=dict)
    annex: Annex = field(default_factory=Annex)
    annex_files: dict[str, bytes] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)


def gather(plan: Plan, subject: Subject, loaders: Loaders, progress: Progress) -> Gathered:
    config = loaders.config
    passes = Passes(subject.model, progress)
    contexts = [
        Context(
            subject,
            step.settings,
            step.method.name,
            config,
            loaders.folder,
            loaders,
            passes,
            progress,
        )
        for step in plan.steps
    ]
    for case in config.run.cases or []:
        try:
            subject.locate(case)
        except LookupError as error:
            raise InputError(f"[run] cases: {error}") from None
    early_faults = [_validate(*pair) for pair in zip(plan.steps, contexts, strict=True)]
    with progress.stage("Predictions"):
        # Here, so that a model which cannot handle some case is bad input and not a crash.
        for data in subject.splits.values():
            passes.outputs(data)

    gathered, annex = Gathered(), AnnexBuilder(subject, passes)
    for step, context, fault in zip(plan.steps, contexts, early_faults, strict=True):
        name, started = step.method.name, time.perf_counter()
        stamp = _stamp(step, subject, config.run.seed)
        with progress.stage(step.method.title):
            try:
                if fault is not None:
                    raise fault
                result = _run(step, context)
                exhibits = annex.take(name, result)
                status: Status = "ok" if all(c.passed for c in result.checks) else "unreliable"
                account = {key: getattr(result, key) for key in Account.model_fields}
                record = Evidence(
                    **stamp,
                    **account,
                    status=status,
                    exhibits=exhibits,
                    arrays=sorted(result.arrays),
                )
                gathered.arrays[name] = dict(result.arrays)
            except NotApplicable as reason:
                record = Evidence(**stamp, status="not_applicable", answer=str(reason))
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                # The exception's text may quote a row, so only its type leaves the annex.
                annex.errors[name] = "".join(traceback.format_exception(error))
                answer = (
                    f"The method crashed with {type(error).__name__}. The annex has the details."
                )
                record = Evidence(**stamp, status="error", answer=answer)
        gathered.evidence[name] = record
        gathered.seconds[name] = round(time.perf_counter() - started, 3)
    gathered.annex, gathered.annex_files = annex.annex(), annex.files
    return gathered


def _validate(step: Step, context: Context[Any]) -> BaseException | None:
    """Let an input error stop the audit now; keep any other fault for the method's own turn."""
    try:
        for need in step.method.needs:
            if need != "embeddings":
                _require(need, context)
        step.method.validate(context)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        return error
    return None


def _require(need: Need, context: Context[Any]) -> None:
    subject = context.subject
    reason = None
    if need == "train" and subject.train is None:
        reason = NO_TRAINING_DATA
    elif need == "table" and subject.kind != "table":
        reason = "It works on tables only."
    elif need == "images" and subject.kind != "image":
        reason = "It works on images only."
    elif need == "linear_head" and subject.model.head is None:
        reason = "It needs a model that ends in a linear layer under a sigmoid or softmax."
    elif need == "gradients" and subject.model.network is None:
        reason = "It needs a neural network, whose gradients it follows."
    elif need == "embeddings" and context.outputs(subject.test).embeddings is None:
        reason = "It needs the model's own representation of a case, and this model exposes none."
    if reason:
        raise NotApplicable(reason)


def _run(step: Step, context: Context[Any]) -> Result:
    if "embeddings" in step.method.needs:
        _require("embeddings", context)
    result = step.method.run(context)
    if not isinstance(result, Result):
        raise TypeError(f"run must return a Result, not {type(result).__name__}")
    for finding in result.findings:
        if not finding.code.startswith(f"{step.method.name}."):
            raise ValueError(f"the finding code {finding.code} must start with the method's name")
    for array in result.arrays.values():
        np.save(io.BytesIO(), array, allow_pickle=False)  # fail as this method, not when writing
    return result


def _stamp(step: Step, subject: Subject, seed: int) -> dict[str, Any]:
    method = step.method
    return {
        "method": method.name,
        "title": method.title,
        "question": method.question,
        "family": method.family,
        "version": step.version,
        "model_digest": subject.identity.digest,
        "data_digests": {split: data.identity.digest for split, data in subject.splits.items()},
        "seed": seed,
        "settings": step.settings.model_dump(mode="json"),
    }
