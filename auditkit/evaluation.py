"""From an audit file to evidence and a verdict, in memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from auditkit.config import Config, parse, read_config
from auditkit.engine.loading import Loaders
from auditkit.engine.plan import Plan, make_plan
from auditkit.engine.progress import Progress
from auditkit.engine.registry import discover
from auditkit.engine.runner import Gathered, gather
from auditkit.evidence.judgement import Judgement
from auditkit.evidence.manifest import Verdict
from auditkit.evidence.records import Evidence
from auditkit.policy.verdict import judge
from auditkit.subject.subject import Subject

AuditFile = str | PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Audit:
    config: Config
    plan: Plan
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
    config: AuditFile,
    *,
    model: object = None,
    train: object = None,
    test: object = None,
    plugins: Iterable[object] = (),
    progress: Progress | None = None,
) -> Audit:
    """Gather the evidence and judge it, without writing anything.

    `config` is the path of an ``audit.toml``, or the same content as a dictionary, whose paths
    are then relative to the working directory. `model`, `train` and `test` replace the files that
    it names. `plugins` are objects or modules with hooks, besides the installed ones.
    """
    progress = progress or Progress()
    if isinstance(config, Mapping):
        settings, folder = parse(Config, config), Path()
    else:
        settings, folder = read_config(Path(config)), Path(config).parent
    with progress.stage("Loading the model and data"):
        registry = discover(plugins)
        plan = make_plan(settings, registry)
        given = {
            name: data for name, data in [("train", train), ("test", test)] if data is not None
        }
        loaders = Loaders(registry, settings, folder, given)
        subject = loaders.subject(model)
    gathered = gather(plan, subject, loaders, progress)
    judgement = judge(gathered.evidence, settings.rules, plan.required, settings.policy.min_methods)
    return Audit(settings, plan, subject, gathered, judgement)
