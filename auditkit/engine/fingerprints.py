"""Cache keys: the digests of everything that a result depends on, never a name."""

import hashlib
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Any

import numpy as np
from packaging.requirements import Requirement
from scipy import sparse

from auditkit import kernels
from auditkit.digests import combined_digest, file_digest
from auditkit.engine.chosen_cases import choose_cases
from auditkit.engine.plan import Step
from auditkit.engine.registry import DISTRIBUTION
from auditkit.engine.workbench import Workbench
from auditkit.subject.arrays import Matrix
from auditkit.subject.data import Dataset

# These only draw, sign or judge evidence that is already there.
_DOWNSTREAM = {"cli", "demo", "dossier", "policy", "signing", "templates", "testing"}


class Fingerprints:
    """For a subject whose model has a digest. Any other is never cached."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        subject, config = bench.subject, bench.setup.config
        # Code can change unseen, so what the model does to the test data is part of every key.
        seen = bench.passes.outputs(subject.test)
        self._model = combined_digest(
            subject.identity.digest,
            _array_digest(seen.predictions),
            _array_digest(seen.embeddings),
            _code_digest(type(subject.model).__module__),
            _code_digest("auditkit"),
            _libraries(DISTRIBUTION),
            [
                platform.python_version(),
                kernels.backend(config.run.device),
                config.run.device,
                config.run.batch_size,
            ],
        )

    def shared_pass(self, data: Dataset) -> str:
        return combined_digest("pass", self._model, data.inputs.digest)

    def chosen_cases(self) -> str:
        config, splits = self._bench.setup.config, self._bench.subject.splits.values()
        return combined_digest(
            "chosen cases",
            self._model,
            [[data.split, data.identity.digest, data.inputs.digest] for data in splits],
            config.data.model_dump(exclude={"train", "test", "personal"}),
        )

    def method(self, step: Step) -> str | None:
        setup, subject = self._bench.setup, self._bench.subject
        provider = setup.registry.providers[step.method.name]
        if provider.in_memory:
            return None
        uses_train = step.method.uses_train or any(
            case.startswith("train:") for case in setup.config.run.cases or []
        )
        splits = subject.splits.values() if uses_train else [subject.test]
        settings = step.settings.model_dump(mode="json")
        return combined_digest(
            step.method.name,
            self._model,
            [[data.split, data.identity.digest, data.inputs.digest] for data in splits],
            setup.config.data.model_dump(exclude={"train", "test", "personal"}),
            setup.config.vocabulary.model_dump(),
            [setup.config.run.seed, setup.config.run.cases],
            list(choose_cases(subject, self._bench.passes, setup.config.run.cases)),
            settings,
            [_path_digest(setup.folder / text) for text in _strings(settings)],
            [step.version, _code_digest(type(step.method).__module__), _libraries(provider.name)],
        )


def _strings(value: Any) -> Iterator[str]:
    """Any text among a method's settings might name a file that it reads."""
    if isinstance(value, str):
        if value:
            with suppress(RuntimeError):
                value = str(Path(value).expanduser())
            yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _path_digest(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        if path.is_dir():
            entries = sorted(path.iterdir())
            return combined_digest([[entry.name, _path_digest(entry)] for entry in entries])
        if path.is_file():
            return file_digest(path)
    return None


def _array_digest(array: Matrix) -> str:
    parts = [array.data, array.indices, array.indptr] if sparse.issparse(array) else [array]
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"" if part is None else np.ascontiguousarray(part).data)
    return digest.hexdigest()


def _code_digest(module: str) -> str:
    """An editable install changes without a new version, so the source itself is the identity."""
    file = getattr(sys.modules.get(module.partition(".")[0]), "__file__", None)
    if file is None:
        return module
    root = Path(file).parent
    files = sorted(root.rglob("*.py")) if Path(file).stem == "__init__" else [Path(file)]
    skipped = _DOWNSTREAM if module == "auditkit" else set()
    return combined_digest(
        [file_digest(path) for path in files if path.relative_to(root).parts[0] not in skipped]
    )


@cache
def _libraries(distribution: str) -> dict[str, str]:
    found = {distribution: version(distribution)}
    for requirement in requires(distribution) or []:
        with suppress(PackageNotFoundError):
            name = Requirement(requirement).name
            found[name] = version(name)
    return found
