"""What a dossier says of its subject, apart from the model and data themselves."""

from dataclasses import dataclass

from auditkit.engine.workbench import Setup, Workbench
from auditkit.evidence.manifest import DataIdentity, ModelIdentity
from auditkit.evidence.scope import Scope
from auditkit.subject.data import Rows


@dataclass(frozen=True, eq=False)
class Outline:
    model: ModelIdentity
    data: dict[str, DataIdentity]
    scope: Scope
    """Without the chosen cases, which take the model's predictions."""

    @property
    def data_digests(self) -> dict[str, str]:
        return {split: identity.digest for split, identity in self.data.items()}


def outline_of(bench: Workbench) -> Outline:
    subject = bench.subject
    inputs, words = subject.test.inputs, subject.words
    task = None if subject.is_regression else subject.task
    known = {
        "classes": [subject.class_name(position) for position in range(len(subject.classes))],
        "amount": None if task else words.column(subject.regression.target),
        "positive": None
        if task is None or task.positive is None
        else subject.class_name(task.positive),
        "positive_label": subject.positive_label,
        "threshold": task.threshold if task else None,
        "columns": list(inputs.frame.columns) if isinstance(inputs, Rows) else [],
        "assumptions": list(subject.assumptions),
    }
    return Outline(
        subject.identity,
        {split: data.identity for split, data in subject.splits.items()},
        Scope.model_validate(dict(unloaded_outline(bench.setup).scope) | known),
    )


def unloaded_outline(setup: Setup) -> Outline:
    """As much as the audit file tells."""
    config, words = setup.config, setup.config.vocabulary
    scope = Scope(
        classes=[],
        positive=None,
        threshold=None,
        columns=[],
        assumptions=["The model and data were not loaded, so nothing here identifies them."],
        methods=[step.method.name for step in setup.plan.steps],
        skipped=setup.plan.skipped,
        chosen_cases={},
        personal=config.data.personal,
        seed=config.run.seed,
        names={name: words.column(name) for name in words.columns} | words.concepts,
    )
    return Outline(ModelIdentity(description="Not loaded", digest=None), {}, scope)
