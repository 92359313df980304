"""Find the loader for a model that is in a file, comes from a factory or is in memory."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from auditkit.config import Config
from auditkit.digests import combined_digest, file_digest
from auditkit.errors import InputError, first_line
from auditkit.evidence.manifest import ModelIdentity
from auditkit.subject.files import existing, load_function
from auditkit.subject.fresh_imports import loading, running
from auditkit.subject.loaders import Loaded, ModelLoader
from auditkit.subject.model import Model
from auditkit.subject.own_code import OWN_CODE, UNKNOWN_CODE, code_digests


@dataclass(frozen=True, eq=False)
class ModelLoading:
    loaders: Sequence[ModelLoader]
    config: Config
    folder: Path

    def model(self, in_memory: object) -> Model:
        plugins = [type(loader).__module__.partition(".")[0] for loader in self.loaders]
        with loading(spared=plugins) as imports:
            found = self._named() if in_memory is None else Loaded(in_memory)
            model = self._adopt(found) if isinstance(found, Loaded) else found
        if code := imports.digests():
            model.identity = _with_code(model.identity, code, imports.gaps())
        for key in ("rounds", "categories"):
            if getattr(self.config.model, key) and key not in model.honours:
                raise InputError(f"remove [model] {key}: it is for XGBoost and LightGBM models")
        if (task := self.config.model.task) not in (None, model.task):
            raise InputError(f"[model] task is {task!r}, but the model is for {model.task}")
        return model

    def _named(self) -> Model | Loaded:
        spec = self.config.model
        if spec.factory:
            return self._from_factory(spec.factory)
        if spec.path:
            existing(self.folder, spec.path, "model.path")
        elif not spec.hub:
            raise InputError("[model] needs one of path, factory and hub")
        for loader in self.loaders:
            try:
                found = loader.load(self.config, self.folder)
            except OSError as error:
                cause = error.strerror or first_line(error)
                raise InputError(f"cannot read {spec.path or spec.hub}: {cause}") from error
            if found is not None:
                return found
        raise self._unknown(str(spec.path or spec.hub))

    def _from_factory(self, reference: str) -> Loaded:
        name = self.config.model.weights
        weights = [existing(self.folder, name, "model.weights")] if name else []
        factory, code = load_function(self.folder, reference, "model.factory")
        with loading() as imports:  # what the factory itself imports is seen as it runs
            seen = (code, reference.rpartition(":")[2])
            imports.unknown = [place for place in imports.unknown if place[::2] != seen]
        build = partial(_build, factory, reference, code.parent)
        files = code_digests(code) | {path.name: file_digest(path) for path in weights}
        return Loaded(build(0), files, [path.name for path in weights], build=build)

    def _adopt(self, loaded: Loaded) -> Model:
        if isinstance(loaded.value, Model):
            return loaded.stamp(loaded.value, self.config) if loaded.files else loaded.value
        for loader in sorted(self.loaders, key=lambda loader: loader.last_resort):
            if (model := loader.adopt_loaded(loaded, self.config, self.folder)) is not None:
                return model.delegate(partial(self._adopt_part, loader))
        source = self.config.model.factory or self.config.model.path
        origin = f" from {source}" if loaded.files else ""
        raise self._unknown(f"a {type(loaded.value).__name__}{origin}")

    def _adopt_part(self, owner: ModelLoader, part: object) -> Model | None:
        others = [loader for loader in self.loaders if not (loader is owner or loader.last_resort)]
        offers = (loader.adopt(part, self.config, self.folder) for loader in others)
        return next((model for model in offers if model is not None), None)

    def _unknown(self, what: str) -> InputError:
        known = "; ".join(loader.reads for loader in self.loaders)
        return InputError(f"cannot load {what}: the installed loaders read {known}")


def _with_code(identity: ModelIdentity, code: dict[str, str], gaps: list[str]) -> ModelIdentity:
    """Whichever loader ran it, the user's code is part of the model."""
    digest = identity.digest
    if digest and (further := sorted(code.items() - identity.files.items())):
        digest = combined_digest(digest, further)
    facts = identity.facts | {OWN_CODE: ", ".join(sorted(code))}
    if gaps:
        facts[UNKNOWN_CODE] = "; ".join(gaps)
    return identity.model_copy(
        update={"digest": digest, "files": identity.files | code, "facts": facts}
    )


def _build(factory: Callable[[], object], reference: str, folder: Path, seed: int) -> object:
    try:
        with running(folder):
            if "torch" not in sys.modules:  # and a model that does without it need not wait for it
                value = factory()
                if "torch" not in sys.modules:
                    return value
            import torch

            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                return factory()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{reference} raised {type(error).__name__}: {first_line(error)}"
        ) from error
