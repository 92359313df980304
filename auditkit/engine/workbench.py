"""Everything loaded and checked, before any method runs."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from auditkit.config import AuditFile, Config, open_audit_file
from auditkit.engine.context import Context
from auditkit.engine.executor import Executor
from auditkit.engine.loading import Loaders
from auditkit.engine.passes import Passes
from auditkit.engine.plan import Plan, Step, make_plan
from auditkit.engine.progress import Progress
from auditkit.engine.registry import Registry, discover
from auditkit.errors import InputError, suggestion
from auditkit.subject.subject import Subject
from auditkit.wording import printable

LOADING = "Loading the model and data"
_LOG = logging.getLogger("auditkit")


@dataclass(frozen=True, eq=False)
class Setup:
    """The audit file, checked against the installed plugins. No model or data is read yet."""

    config: Config
    folder: Path
    registry: Registry
    plan: Plan
    plugins: tuple[object, ...]

    def recipe(self, model: object, data: dict[str, object]) -> "Recipe":
        return Recipe(self.config, self.folder.resolve(), self.plugins, model, data)


@dataclass(frozen=True, eq=False)
class Workbench:
    setup: Setup
    loaders: Loaders
    subject: Subject
    passes: Passes
    executor: Executor
    model_in_memory: object

    @property
    def progress(self) -> Progress:
        return self.executor.progress

    def context(self, step: Step) -> Context[Any]:
        return Context(
            self.subject, step.settings, step.method.name, self.loaders, self.passes, self.executor
        )

    def recipe(self) -> "Recipe":
        return self.setup.recipe(self.model_in_memory, dict(self.loaders.data_in_memory))

    def require_case(self, case: str) -> None:
        try:
            self.subject.locate(case)
        except LookupError as error:
            raise InputError(str(error)) from None


@dataclass(frozen=True, eq=False)
class Recipe:
    """What another process needs to load the same workbench. Files are read there."""

    config: Config
    folder: Path
    plugins: tuple[object, ...]
    model: object
    data: dict[str, object]

    def rebuild(self, progress: Progress | None = None) -> Workbench:
        setup = _planned(self.config, self.folder, self.plugins)
        return load(setup, progress or Progress(), self.model, **self.data)


def set_up(audit_file: AuditFile, plugins: Iterable[object] = ()) -> Setup:
    return _planned(*open_audit_file(audit_file), tuple(plugins))


def _planned(config: Config, folder: Path, plugins: tuple[object, ...]) -> Setup:
    registry = discover(plugins)
    for name, fault in registry.broken.items():
        _LOG.warning("warning: the plugin %r was left out: %s", name, printable(fault))
    return Setup(config, folder, registry, make_plan(config, registry), plugins)


def load(
    setup: Setup,
    progress: Progress,
    model: object = None,
    train: object = None,
    test: object = None,
) -> Workbench:
    """`model`, `train` and `test` are in memory, and replace the files that the audit names."""
    if setup.config.run.device != "cpu":  # The kernels use it, whatever the model.
        from auditkit.subject.devices import usable_device

        usable_device(setup.config.run.device)
    given = {name: data for name, data in [("train", train), ("test", test)] if data is not None}
    loaders = Loaders(setup.registry, setup.config, setup.folder, given)
    subject = loaders.subject(model)
    _check_vocabulary(subject)
    executor = Executor(progress)
    bench = Workbench(setup, loaders, subject, Passes(subject.model, executor), executor, model)
    for case in setup.config.run.cases or []:
        bench.require_case(case)
    return bench


def open_context(audit_file: AuditFile, method: str) -> Context[Any]:
    """Load the subject and return a method's context, for a plugin's own commands."""
    setup = set_up(audit_file)
    for step in setup.plan.steps:
        if step.method.name == method:
            return load(setup, Progress()).context(step)
    raise InputError(f"the audit file does not run the method {method!r}")


def open_loaders(audit_file: AuditFile) -> Loaders:
    """For a plugin's own commands: `model()`, `sources()` and `subject()` load what it names."""
    setup = set_up(audit_file)
    return Loaders(setup.registry, setup.config, setup.folder)


def _check_vocabulary(subject: Subject) -> None:
    words = subject.words
    for kind, named, known in [
        ("column", list(words.columns), list(subject.test.table.columns)),
        ("class", [*words.classes, *filter(None, [words.refusal])], list(subject.classes)),
    ]:
        for name in named:
            if name not in known:
                raise InputError(
                    f"[vocabulary] names the unknown {kind} {name!r}; {suggestion(name, known)}"
                )
