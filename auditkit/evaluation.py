"""From an audit file to evidence and a verdict, in memory."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypedDict, TypeVar, Unpack

from auditkit.config import AuditFile
from auditkit.engine.cluster import on_cluster
from auditkit.engine.journal import Journal
from auditkit.engine.limits import Halted, under_limits
from auditkit.engine.outline import Outline, outline_of, unloaded_outline
from auditkit.engine.progress import Progress
from auditkit.engine.retest import retest
from auditkit.engine.runner import Gathered, gather, salvage
from auditkit.engine.workbench import LOADING, Setup, Workbench, load, set_up
from auditkit.evidence.judgement import Comparison, Judgement
from auditkit.evidence.manifest import Verdict
from auditkit.evidence.records import Evidence, Retest
from auditkit.policy.baseline import Baseline, Side, compare
from auditkit.policy.rules import in_words
from auditkit.policy.verdict import Retester, judge
from auditkit.subject.fresh_imports import leaving_no_modules
from auditkit.subject.subject import Subject

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Audit:
    setup: Setup
    outline: Outline
    gathered: Gathered
    judgement: Judgement
    bench: Callable[[], Workbench]

    @cached_property
    def subject(self) -> Subject:
        """After an audit with time limits, which ran in another process, this loads it here."""
        with leaving_no_modules():
            return self.bench().subject

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    @property
    def evidence(self) -> dict[str, Evidence]:
        return self.gathered.evidence


class Options(TypedDict, total=False):
    model: object
    """A scikit-learn estimator, a torch module or the like, in place of the one in ``[model]``."""
    train: object
    test: object
    """DataFrames or the like, in place of the files in ``[data]``."""
    baseline: Baseline | None
    """From `auditkit.open_baseline`: changes since then are judged too."""
    plugins: Iterable[object]
    """Objects or modules with hooks, besides the installed ones."""
    cache: bool
    """Whether to reuse and keep results. Off for `evaluate`; on for `run` and `check`."""
    cluster: str | None
    """The address of a Dask scheduler, whose workers can read the same files."""
    progress: Progress


def evaluate(audit_file: AuditFile, **options: Unpack[Options]) -> Audit:
    """Gather the evidence and judge it, without writing anything.

    `audit_file` is the path of an ``audit.toml``, or the same content as a dictionary, whose paths
    are then relative to the working directory.
    """
    return conduct(set_up(audit_file, options.get("plugins", ())), options)


def load_with(setup: Setup, options: Options) -> Workbench:
    _check_names(options)
    progress = options.get("progress") or Progress()
    with progress.stage(LOADING):
        return load(
            setup, progress, options.get("model"), options.get("train"), options.get("test")
        )


@leaving_no_modules()
def work_on(
    setup: Setup, options: Options, work: Callable[[Workbench, Journal], Value], journal: Journal
) -> Value:
    """Load the model and data and do the work, within the audit file's time limits."""
    if not setup.config.run.is_timed:
        return work(load_with(setup, options), journal)
    _check_names(options)
    data = {"train": options.get("train"), "test": options.get("test")}
    recipe = setup.recipe(options.get("model"), data)
    return under_limits(work, recipe, journal, options.get("progress") or Progress())


@leaving_no_modules()
def conduct(setup: Setup, options: Options) -> Audit:
    work = partial(
        _audit, options.get("cache", False), options.get("cluster"), options.get("baseline")
    )
    journal = Journal()
    if not setup.config.run.is_timed:
        bench = load_with(setup, options)
        return Audit(setup, *work(bench, journal), lambda: bench)
    try:
        audited = work_on(setup, options, work, journal)
    except Halted as halt:
        audited = _halted(setup, journal, str(halt))
    return Audit(setup, *audited, partial(load_with, setup, options))


def _check_names(options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def _audit(
    cache: bool, cluster: str | None, baseline: Baseline | None, bench: Workbench, journal: Journal
) -> tuple[Outline, Gathered, Judgement]:
    outline, config = outline_of(bench), bench.setup.config
    with on_cluster(bench, cluster) if cluster else nullcontext():
        gathered = gather(bench, cache, journal)
    comparison = None
    if baseline:
        side = Side(
            gathered.evidence,
            {"model": outline.model.digest, **outline.data_digests},
            outline.scope.positive_label,
            gathered.files.get,
            config.system.name,
            [in_words(rule) for rule in config.rules],
        )
        comparison = compare(baseline.dossier, side, config.policy, baseline.approved)
    again = partial(retest, bench, gathered)
    return outline, gathered, _judge(bench.setup, gathered, again, comparison)


def _halted(setup: Setup, journal: Journal, why: str) -> tuple[Outline, Gathered, Judgement]:
    """What was finished can still fail the model, but never pass it."""
    outline = journal.outline or unloaded_outline(setup)
    gathered = salvage(setup, outline, journal, why)
    judgement = _judge(setup, gathered, lambda *_: Retest(left_out=0, kept=0), None)
    changes: dict[str, object] = {"doubts": [why, *judgement.doubts]}
    if judgement.verdict != "fail":
        changes |= {"verdict": "inconclusive", "summary": "The audit did not finish."}
    return outline, gathered, judgement.model_copy(update=changes)


def _judge(
    setup: Setup, gathered: Gathered, retester: Retester, comparison: Comparison | None
) -> Judgement:
    config = setup.config
    return judge(
        gathered.evidence,
        config.rules,
        retester,
        setup.plan.required,
        config.policy.min_methods,
        config.waivers,
        comparison,
    )
