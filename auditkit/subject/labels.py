"""Match the data's labels to the model's outputs, and settle the decision rule."""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from auditkit.config import Config
from auditkit.errors import InputError, listing, suggestion
from auditkit.subject.arrays import Indices
from auditkit.subject.columns import Spellings, loose, unify_spellings
from auditkit.subject.loaders import Source
from auditkit.subject.model import Model
from auditkit.subject.task import Task

_NO_AND_YES = [
    ("0", "1"),
    ("-1", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("negative", "positive"),
]


def read_labels(source: Source, target: str, config: Config) -> pd.Series:
    """The target column as text, renamed by `[data] labels`."""
    codes, values = pd.factorize(source.frame[target])
    texts = [str(value).strip() for value in values]
    blanks = {"", *map(loose, config.data.missing)}
    blank = np.array([*(loose(text) in blanks for text in texts), True])[codes]
    if blank.any():
        raise InputError(
            f"{source.name}, data row {blank.argmax() + 1}: there is no label in {target!r} "
            f"({blank.sum()} of {len(blank)} rows have none)"
        )
    renamed = {old.strip(): new for old, new in config.data.labels.items()}
    return pd.Series(np.array([renamed.get(text, text) for text in texts], dtype=object)[codes])


def name_classes(
    model: Model, config: Config, labels: Sequence[pd.Series], output_count: int
) -> tuple[tuple[str, ...], list[str]]:
    """The class of each output, and what had to be assumed."""
    given = config.model.classes
    own = None if model.classes is None else [str(name) for name in model.classes]
    assumptions = []
    places = given if isinstance(given, dict) else {n: at for at, n in enumerate(given or [])}
    known = Spellings(own or [])
    if any(known.find(name) not in (None, at) for name, at in places.items()):
        raise InputError(
            f"[model] classes differs from the model's own order: {listing(own or [])}"
        )
    if isinstance(given, dict):
        names = own or [f"output {index}" for index in range(output_count)]
        if len(set(given.values())) < len(given) or max(given.values(), default=0) >= len(names):
            raise InputError(
                f"[model] classes must give each class its own output, from 0 to {len(names) - 1}"
            )
        mapped = {index: name for name, index in given.items()}
        names = [
            mapped.get(index, f"{name} ({index})" if name in given else name)
            for index, name in enumerate(names)
        ]
    elif given is not None:
        names = given
    elif own is not None:
        names = own
    else:
        found = pd.concat(labels)
        if found.nunique() > output_count:
            (found,) = unify_spellings([found])
        names = _in_order(set(found.unique()))
        if not all(name == str(index) for index, name in enumerate(names)):
            assumptions.append(
                "The model's outputs are assumed to follow the sorted class names: "
                f"{listing(names)}."
            )
    if len(names) != output_count:
        raise InputError(
            f"the model has {output_count} classes, but there are {len(names)} "
            f"({listing(names)}); [model] classes says which output is which"
        )
    if given is not None and len(set(names)) < len(names) and isinstance(given, list):
        raise InputError("[model] classes names a class twice")
    return tuple(names), assumptions


def check_folder_order(model: Model, config: Config, classes: Sequence[str]) -> None:
    """Training code numbers class folders in either of two orders, which differ from "10" on."""
    if model.classes is None and config.model.classes is None and sorted(classes) != list(classes):
        raise InputError(
            f"the class folders can be sorted by number or as text ({listing(sorted(classes), 4)}, "
            "as torchvision does); list them in the order of the outputs in [model] classes"
        )


def _in_order(names: set[str]) -> list[str]:
    are_numbers = all(re.fullmatch(r"[-+]?\d+(\.\d*)?", name) for name in names)
    return sorted(names, key=float) if are_numbers else sorted(names)


def class_spellings(classes: Sequence[str], model: Model) -> Spellings:
    """Keep the model's own types where they apply, so that 1.0 finds the class 1."""
    own = model.classes
    unchanged = own is not None and [str(name) for name in own] == list(classes)
    return Spellings(own if own is not None and unchanged else classes)


def encode_labels(
    source: Source, labels: pd.Series, classes: Sequence[str], spellings: Spellings
) -> Indices:
    codes, values = pd.factorize(labels)
    positions = [spellings.find(value) for value in values]
    if unseen := [value for value, at in zip(values, positions, strict=True) if at is None]:
        raise InputError(
            f"{source.name} has the labels {listing(unseen, 5)}, but the model's classes are "
            f"{listing(classes)}; [data] labels can rename them, as in "
            f"labels = {{ {_renaming(unseen[:5], classes)} }}"
        )
    encoded: Indices = np.array(positions, dtype=np.int64)[codes]
    return encoded


def _renaming(unseen: Sequence[str], classes: Sequence[str]) -> str:
    """The likely fix, ready to paste."""
    nearest = [get_close_matches(label, classes, n=1) or ["CLASS"] for label in unseen]
    return ", ".join(
        " = ".join(json.dumps(side, ensure_ascii=False) for side in (label, match[0]))
        for label, match in zip(unseen, nearest, strict=True)
    )


def settle_task(
    model: Model, config: Config, classes: tuple[str, ...], spellings: Spellings
) -> tuple[Task, list[str]]:
    """Combine the file's decision rule with any that the model stores."""
    spec = config.model
    positive = None if spec.positive is None else spellings.find(spec.positive)
    if spec.positive is not None and positive is None:
        hint = suggestion(spec.positive, classes)
        raise InputError(f"[model] positive: there is no class {spec.positive!r}; {hint}")
    if spec.threshold is not None and positive is None:
        raise InputError("[model] threshold needs [model] positive, the class that it applies to")
    if model.threshold is not None:
        own = list(model.classes or range(len(classes))).index(model.positive)
        if positive not in (None, own) or spec.threshold not in (None, model.threshold):
            raise InputError(
                f"the model itself decides for {classes[own]!r} from {model.threshold:g} up: "
                "remove [model] positive and threshold, which say otherwise"
            )
    else:
        own = None
    threshold = spec.threshold or model.threshold
    if positive is not None or len(classes) != 2:
        return Task(classes, own if positive is None else positive, threshold), []
    evident = _evident_positive(classes)
    if evident is not None and own in (None, evident):
        return Task(classes, evident, threshold), []
    positive = 1 if own is None else own
    assumption = f"The positive class is assumed to be {classes[positive]!r}."
    return Task(classes, positive, threshold, positive_is_assumed=True), [assumption]


def _evident_positive(classes: Sequence[str]) -> int | None:
    """Where the labels themselves say which class is the event."""
    plain = [name.strip().casefold().removesuffix(".0").removeprefix("+") for name in classes]
    return next((plain.index(yes) for no, yes in _NO_AND_YES if {no, yes} == set(plain)), None)
