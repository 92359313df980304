"""From an audit file to evidence and a verdict, in memory."""

from collections.abc import Iterable
from dataclasses import dataclass

from auditkit.engine.progress import Progress
from auditkit.engine.runner import Gathered, gather
from auditkit.engine.workbench import AuditFile, Setup, load, set_up
from auditkit.evidence.judgement import Judgement
from auditkit.evidence.manifest import Verdict
from auditkit.evidence.records import Evidence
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


def evaluate(
    audit_file: AuditFile,
    *,
    model: object = None,
    train: object = None,
    test: object = None,
    plugins: Iterable[object] = (),
    progress: Progress | None = None,
) -> Audit:
    """Gather the evidence and judge it, without writing a dossier.

    `audit_file` is the path of an ``audit.toml``, or the same content as a dictionary, whose paths
    are then relative to the working directory. `model`, `train` and `test` replace the files that
    it names. `plugins` are objects or modules with hooks, besides the installed ones.
    """
    return conduct(set_up(audit_file, plugins), progress or Progress(), model, train, test)


def conduct(setup: Setup, progress: Progress, model: object, train: object, test: object) -> Audit:
    with progress.stage("Loading the model and data"):
        bench = load(setup, progress, model, train, test)
    gathered, config = gather(bench), setup.config
    judgement = judge(
        gathered.evidence, config.rules, setup.plan.required, config.policy.min_methods
    )
    return Audit(setup, bench.subject, gathered, judgement)
