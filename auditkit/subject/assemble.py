"""Fit data to a model, and refuse early where they do not belong together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit.config import Config
from auditkit.digests import combined_digest
from auditkit.errors import InputError, first_line, listing, suggestion
from auditkit.evidence.manifest import DataIdentity
from auditkit.subject.amounts import (
    check_regression,
    read_amounts,
    read_deployed_amounts,
    settle_regression,
    suggesting_regression,
)
from auditkit.subject.columns import find_column, loose, typed_column, unify_spellings
from auditkit.subject.data import Dataset, Deployed, Inputs, Rows, Texts
from auditkit.subject.deployed import read_deployed
from auditkit.subject.labels import (
    check_folder_order,
    class_spellings,
    encode_labels,
    name_classes,
    read_labels,
    settle_task,
)
from auditkit.subject.loaders import Source
from auditkit.subject.model import Column, Model
from auditkit.subject.people import number_people
from auditkit.subject.subject import Subject
from auditkit.subject.task import Regression, Task

_PROBE_CASES = 5
_LEAST_PEOPLE_COUNTED = 10
"""The manifest is public, and the class counts of fewer would give their labels away."""
_PIXELS_IN_A_BATCH = 1 << 25
_GUESSED_PREPROCESSING = (
    "The preprocessing of pictures is assumed: the audit file marks it as a guess, not yet checked "
    "against what the model got in training."
)


@dataclass(frozen=True, eq=False)
class _Targets:
    goal: Task | Regression
    labels: list[NDArray[Any]]
    """For each split."""
    deployed: Deployed | None
    assumptions: list[str]


def assemble(config: Config, model: Model, sources: Mapping[str, Source]) -> Subject:
    config = _in_the_models_spelling(config, model)
    spec = config.data
    for source in sources.values():
        if source.frame.empty:
            raise InputError(f"{source.name} holds no cases")
        if source.images is not None and source.target is None and spec.image is None:
            raise InputError(
                f"the pictures in {source.name} have no labels; a folder needs one subfolder "
                "for each class, and arrays need labels beside them"
            )
    if len({source.images is None for source in sources.values()}) > 1:
        raise InputError("one of data.train and data.test holds pictures, and the other does not")
    target = spec.target or sources["test"].target
    if target is None:
        raise InputError("the key data.target is missing: it names the column of labels")
    roles = {target: "[data] target"} | dict.fromkeys(spec.groups, "[data] groups")
    for key in ("id", "person", "text"):
        if name := getattr(spec, key):
            roles[name] = f"[data] {key}"
    splits = [_with_columns(source, roles) for source in sources.values()]

    is_table = spec.text is None and splits[0].images is None
    if model.task == "regression":
        check_regression(config, is_table)
    columns, assumptions = _input_columns(model, config, splits, target) if is_table else ({}, [])
    splits = [_with_columns(source, dict.fromkeys(columns, "the model")) for source in splits]
    tables = _typed_tables(splits, columns, config, verbatim=set(roles) - set(spec.groups))
    inputs = [
        _inputs(source, table, list(columns), config)
        for source, table in zip(splits, tables, strict=True)
    ]
    for split, table in zip(sources, tables, strict=True):
        assumptions += _unknown_categories(table, split, columns)
    with suggesting_regression(model, config, splits[-1], target):
        output_count = _probe(model, inputs[-1], splits[-1].name)
        if model.task == "regression":
            targets = _amounts(config, splits, target, sources["test"])
        else:
            targets = _classes(model, config, splits, target, sources["test"], output_count)
    if pixels := [source.images.most_pixels for source in splits if source.images is not None]:
        model.batch_size = min(model.batch_size, max(_PIXELS_IN_A_BATCH // max(pixels), 2))
    assumptions += dict.fromkeys(remark for source in splits for remark in source.assumptions)
    if config.model.preprocess_is_a_guess:
        assumptions.append(_GUESSED_PREPROCESSING)
    if config.run.batch_size:
        model.batch_size = config.run.batch_size

    goal, people = targets.goal, number_people(splits, spec)

    datasets = {}
    for index, (split, source) in enumerate(zip(sources, splits, strict=True)):
        labels = targets.labels[index]
        persons = people[index] if people else None
        headcount = len(labels if persons is None else np.unique(persons))
        identity = DataIdentity(
            source=source.name,
            digest=source.digest,
            cases=len(labels),
            people=None if persons is None else headcount,
            class_counts={goal.classes[at]: n for at, n in enumerate(np.bincount(labels)) if n}
            if isinstance(goal, Task) and (headcount >= _LEAST_PEOPLE_COUNTED or not spec.personal)
            else {},
        )
        ids = source.frame[spec.id].astype(str).array if spec.id else None
        datasets[split] = Dataset(
            split, inputs[index], labels, tables[index], identity, ids, persons, tuple(spec.groups)
        )
    datasets["test"] = replace(datasets["test"], deployed=targets.deployed)

    rule = (goal.classes, goal.positive, goal.threshold) if isinstance(goal, Task) else ()
    digest = model.identity.digest and combined_digest(model.identity.digest, list(columns), *rule)
    return Subject(
        goal,
        model,
        model.identity.model_copy(update={"digest": digest}),
        datasets["test"],
        datasets.get("train"),
        config.vocabulary,
        (*model.assumptions, *assumptions, *targets.assumptions),
    )


def _in_the_models_spelling(config: Config, model: Model) -> Config:
    """A column can be a model input and a group, say, and must then have one name."""
    own = {loose(name): name for name in model.columns or config.model.columns or []}
    spec = config.data
    renamed: dict[str, Any] = {"groups": [own.get(loose(name), name) for name in spec.groups]}
    renamed |= {key: own.get(loose(n), n) for key in ("id", "person") if (n := getattr(spec, key))}
    return config.model_copy(update={"data": spec.model_copy(update=renamed)})


def _classes(
    model: Model, config: Config, splits: Sequence[Source], target: str, test: Source, count: int
) -> _Targets:
    texts = [read_labels(source, target, config) for source in splits]
    classes, class_assumptions = name_classes(model, config, texts, count)
    if any(source.class_folders for source in splits):
        check_folder_order(model, config, classes)
    spellings = class_spellings(classes, model)
    task, task_assumptions = settle_task(model, config, classes, spellings)
    labels = [encode_labels(*pair, classes, spellings) for pair in zip(splits, texts, strict=True)]
    deployed = read_deployed(test, config.data, spellings)
    return _Targets(task, labels, deployed, class_assumptions + task_assumptions)


def _amounts(config: Config, splits: Sequence[Source], target: str, test: Source) -> _Targets:
    amounts = [read_amounts(source, target, config.data) for source in splits]
    regression, assumptions = settle_regression(target, amounts[-1])
    return _Targets(regression, amounts, read_deployed_amounts(test, config.data), assumptions)


def _with_columns(source: Source, wanted_by: Mapping[str, str]) -> Source:
    """Insist on these columns, and spell their names as asked."""
    names = {find_column(source, name, user): name for name, user in wanted_by.items()}
    return replace(source, frame=source.frame.rename(columns=names))


def _input_columns(
    model: Model, config: Config, sources: Sequence[Source], target: str
) -> tuple[dict[str, Column], list[str]]:
    spec, assumptions = config.data, []
    if model.columns is not None:
        present = sources[0].frame.columns
        spelt = {loose(model.stored_name(n)): n for n in present if model.stored_name(n) != n}
        columns = {
            name if name in present else spelt.get(loose(name), name): column
            for name, column in model.columns.items()
        }
        if config.model.columns not in (None, list(columns)):
            raise InputError("remove [model] columns: the model names its own, and they differ")
    else:
        names = config.model.columns
        if names is None:
            others = {loose(n) for n in (target, spec.id, spec.person, spec.predictions) if n}
            names = [name for name in sources[0].frame.columns if loose(name) not in others]
            if model.input_width not in (None, len(names)):
                names = [name for name in names if name not in spec.groups]
            assumptions.append(
                f"The model's inputs are assumed to be {len(names)} columns of "
                f"{sources[0].name}, in the file's order."
            )
        if model.input_width not in (None, len(names)):
            raise InputError(
                f"the model takes {model.input_width} columns, but there are {len(names)} "
                f"({listing(names, 4)}); list its inputs in order in [model] columns"
            )
        columns = dict.fromkeys(names, model.default_column)
    if loose(target) in map(loose, columns):
        raise InputError(f"the target {target!r} is one of the model's input columns")
    return columns, assumptions


def _typed_tables(
    sources: Sequence[Source], columns: Mapping[str, Column], config: Config, verbatim: set[str]
) -> list[pd.DataFrame]:
    """Type the columns that all splits share. Ids and labels stay as they are written."""
    for name in config.data.types:
        if name not in sources[0].frame.columns:
            raise InputError(
                f"[data] types: no column {name!r}; {suggestion(name, sources[0].frame)}"
            )
    tables = [dict(source.frame.items()) for source in sources]
    for name in sources[0].frame.columns:
        if all(name in table for table in tables) and (name in columns or name not in verbatim):
            expected = _settled(sources, name, columns.get(name), config)
            typed = typed_column(sources, name, expected, config.data)
            if name in config.data.groups and name not in columns:
                typed = unify_spellings(typed)
            for table, column in zip(tables, typed, strict=True):
                table[name] = column
    return [pd.DataFrame(table) for table in tables]


def _settled(
    sources: Sequence[Source], name: str, expected: Column | None, config: Config
) -> Column:
    """Codes such as 007 are text, unless the model reads them: it may have been given 7."""
    if expected not in (None, Column()):
        return expected or Column()
    if kind := config.data.types.get(name):
        return Column(numeric=kind == "number", text=kind == "text")
    for source in (source for source in sources if not source.typed):
        values = pd.Series(source.frame[name].unique(), dtype="str").str.strip()
        if values.str.fullmatch(r"0\d+").any() and values.str.fullmatch(r"[\d.?]*").all():
            if expected is None:
                return Column(text=True)
            raise InputError(
                f"{source.name}: column {name!r} has leading zeros, and the model does not "
                f'show how it reads them; set [data] types = {{ "{name}" = "text" }}, or "number"'
            )
    return Column()


def _inputs(source: Source, table: pd.DataFrame, columns: list[str], config: Config) -> Inputs:
    if source.images is not None:
        return source.images
    if config.data.text is not None:
        return Texts(source.frame[config.data.text].fillna("").astype(str))
    return Rows(table[columns])


def _unknown_categories(
    table: pd.DataFrame, split: str, columns: Mapping[str, Column]
) -> list[str]:
    unknown = pd.DataFrame(
        {
            name: table[name].notna() & ~table[name].isin(column.categories)
            for name, column in columns.items()
            if column.categories is not None
        }
    )
    if not (count := int(unknown.any(axis=1).sum())):
        return []
    return [
        f"In {count:,} of {len(table):,} cases in the {split} data, a category is new to the model "
        f"(columns {listing(unknown.columns[unknown.any()], 4)})."
    ]


def _probe(model: Model, inputs: Inputs, name: str) -> int:
    """Try the model on a few cases; return its number of outputs."""
    sample = inputs.take(np.arange(min(_PROBE_CASES, len(inputs))))
    try:
        model.prepare(sample)
        return int(model.predictions(sample).shape[1])
    except InputError:
        raise
    except Exception as error:
        saved, loaded = map(model.identity.facts.get, ("Saved with", "Loaded with"))
        versions = f" (saved with {saved}, loaded with {loaded})" if saved and loaded else ""
        raise InputError(f"the model{versions} does not fit {name}: {first_line(error)}") from error
