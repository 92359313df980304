"""From an audit file to evidence and a verdict, in memory."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TypedDict, Unpack

from auditkit.config import AuditFile
from auditkit.engine.cluster import on_cluster
from auditkit.engine.progress import Progress
from auditkit.engine.retest import retest
from auditkit.engine.runner import Gathered, gather
from auditkit.engine.workbench import Setup, Workbench, load, set_up
from auditkit.evidence.judgement import Judgement
from auditkit.evidence.manifest import Verdict
from auditkit.evidence.records import Evidence
from auditkit.policy.baseline import Baseline, Side, compare
from auditkit.policy.rules import in_words
from auditkit.policy.verdict import judge
from auditkit.subject.subject import Subject


@dataclass(frozen=True, eq=False)
class Audit:
    setup: Setup
    subject: Subject
    gathered: Gathered
    judgement: Judgement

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
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    progress = options.get("progress") or Progress()
    with progress.stage("Loading the model and data"):
        return load(
            setup, progress, options.get("model"), options.get("train"), options.get("test")
        )


def conduct(setup: Setup, options: Options) -> Audit:
    bench, config = load_with(setup, options), setup.config
    address = options.get("cluster")
    with on_cluster(bench, address) if address else nullcontext():
        subject, gathered = bench.subject, gather(bench, options.get("cache", False))
    comparison = None
    if baseline := options.get("baseline"):
        digests = {split: data.identity.digest for split, data in subject.splits.items()}
        side = Side(
            gathered.evidence,
            {"model": subject.identity.digest, **digests},
            subject.positive_label,
            gathered.files.get,
            config.system.name,
            [in_words(rule) for rule in config.rules],
        )
        comparison = compare(baseline.dossier, side, config.policy, baseline.approved)
    judgement = judge(
        gathered.evidence,
        config.rules,
        partial(retest, bench, gathered),
        setup.plan.required,
        config.policy.min_methods,
        config.waivers,
        comparison,
    )
    return Audit(setup, subject, gathered, judgement)
