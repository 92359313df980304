"""Try a model on its data before there is an audit file, to learn what that file must say."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from auditkit.config import Config, parse
from auditkit.engine.loading import Loaders
from auditkit.engine.registry import Registry
from auditkit.errors import InputError, listing
from auditkit.subject.assemble import assemble
from auditkit.subject.columns import Spellings, UnknownMarker, loose
from auditkit.subject.loaders import Source
from auditkit.subject.model import Model
from auditkit.subject.subject import Subject

_GUESSED_PREPROCESSING = (
    "[model.preprocess] is a guess. Make it what the model got in training, mean and std above "
    "all, and then remove preprocess_is_a_guess."
)


@dataclass(frozen=True)
class Trial:
    subject: Subject | None
    fault: InputError | None
    guesses: list[str]
    unread: list[str]
    """The columns that the model does not take, among which are ids and groups."""


def try_out(content: dict[str, Any], registry: Registry, folder: Path) -> Trial:
    """Fill in what the model itself reveals. A file that cannot be read at all is an error."""
    loaders = Loaders(registry, parse(Config, content), folder)
    model, sources = loaders.model(), loaders.sources()
    keys, data, test, guesses = content["model"], content["data"], sources["test"], []
    inputs = set(map(loose, model.columns or []))
    unread = [name for name in test.frame.columns if loose(name) not in inputs]
    if "target" not in data and test.target is None:
        data["target"] = _guess_target(model, sources.get("train", test), unread)
        guesses.append(f"The true outcomes are assumed to be in {data['target']!r}.")
    is_own_network = test.images is not None and model.network and "factory" in keys
    if is_own_network and "encode" not in keys:
        given = keys.get("preprocess", {})
        for channels in (3, 1, 3):  # if neither fits, the fault to report is that of RGB
            keys["preprocess"] = {"channels": channels} | given
            model = Loaders(registry, parse(Config, content), folder).model()
            subject, fault = _fit(content, model, sources)
            if subject is not None:
                break
        if "mean" not in given:
            keys["preprocess_is_a_guess"] = True
            guesses.append(_GUESSED_PREPROCESSING)
    else:
        subject, fault = _fit(content, model, sources)
    if model.network and model.network.preprocess:
        keys["preprocess"] = model.network.preprocess.model_dump(exclude_none=True)
    if markers := data.get("missing", [])[len(loaders.config.data.missing) :]:
        guesses.append(f"A cell that holds {listing(markers)} is assumed to have no value.")
    guesses += subject.assumptions if subject else []
    unread = [name for name in unread if inputs and name != data.get("target")]
    return Trial(subject, fault, guesses, unread)


def _guess_target(model: Model, source: Source, unread: list[str]) -> str:
    spellings = Spellings(model.classes or [])
    fitting = [
        str(name)
        for name, column in source.frame.filter(unread).items()
        if all(spellings.find(value) is not None for value in column.unique())
    ]
    if model.task == "regression":
        fitting = unread if model.columns else []
    if len(fitting) != 1:
        raise InputError(f"name the column of labels with --target: one of {listing(unread)}")
    return fitting[0]


def _fit(
    content: dict[str, Any], model: Model, sources: Mapping[str, Source]
) -> tuple[Subject | None, InputError | None]:
    while True:
        try:
            return assemble(parse(Config, content), model, sources), None
        except UnknownMarker as unknown:
            content["data"].setdefault("missing", []).append(unknown.value)
        except InputError as fault:
            return None, fault
