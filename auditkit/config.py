"""The ``audit.toml`` file."""

import tomllib
from collections.abc import Mapping
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    model_validator,
)

from auditkit.errors import InputError, suggestion
from auditkit.evidence.base import Case, Record
from auditkit.vocabulary import Vocabulary

AuditFile = str | PathLike[str] | Mapping[str, Any]
"""The path of an ``audit.toml``, or its content as a dictionary."""
Label = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_OneOrSeveral = BeforeValidator(lambda v: [v] if isinstance(v, int | float) else v)
Section = TypeVar("Section", bound=BaseModel)


class SystemSpec(Record):
    name: str = Field(min_length=1, max_length=120)


class Preprocess(Record):
    """Resize, crop the centre, scale to 0..1, then normalise."""

    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The shorter side, or height and width."""
    crop: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    crop_rounding: Literal["even", "down"] = "even"
    """Where a crop starts when its margin is odd: torchvision and timm round to even."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    channels: Literal[1, 3] = 3
    mean: Annotated[list[float], _OneOrSeveral] = [0.0]
    std: Annotated[list[Annotated[float, Field(gt=0)]], _OneOrSeveral] = [1.0]

    @model_validator(mode="after")
    def _one_number_a_channel(self) -> Self:
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError("mean and std need one number, or one for each channel")
        return self


class ModelSpec(Record):
    path: str | None = None
    factory: str | None = None
    weights: str | None = None
    hub: str | None = None
    encode: str | None = None
    trust: list[str] = []
    allow_pickle: bool = False
    rounds: PositiveInt | None = None
    """How many boosting rounds predict. By default, up to the best one."""
    categories: dict[str, list[str | bool | int | float]] = {}
    """Each column's categories in the order of their codes, where the model does not say."""
    task: Literal["classification", "regression"] | None = None
    """For a model that cannot say which it is. Such a model is otherwise taken as a classifier."""
    outputs: Literal["logits", "probabilities"] | None = None
    columns: list[str] | None = None
    preprocess: Preprocess | None = None
    preprocess_is_a_guess: bool = False
    """Written by `init`, so that page one says "assumed" until a person has checked it."""
    classes: list[Label] | dict[str, Annotated[int, Field(ge=0)]] | None = None
    positive: Label | None = None
    threshold: float | None = Field(default=None, gt=0, lt=1)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.path, self.factory, self.hub)) > 1:
            raise ValueError("give only one of path, factory and hub")
        if self.weights and not self.factory:
            raise ValueError("weights goes with factory")
        return self


class DataSpec(Record):
    train: str | None = None
    test: str | None = None
    target: str | None = None
    id: str | None = None
    person: str | None = None
    groups: list[str] = []
    predictions: str | None = None
    image: str | None = None
    text: str | None = None
    personal: bool = True
    missing: list[str] = []
    labels: dict[str, Label] = {}
    separator: str | None = Field(default=None, pattern=r"^[\t -~]$")
    decimal: Literal[".", ","] | None = None
    encoding: str | dict[Literal["train", "test"], str] = "utf-8"
    types: dict[str, Literal["number", "text"]] = {}

    def encoding_of(self, split: str) -> str:
        by_split: Mapping[Any, str] = (
            {split: self.encoding} if isinstance(self.encoding, str) else self.encoding
        )
        return by_split.get(split, "utf-8")


class RunSpec(Record):
    only: list[str] | None = None
    skip: list[str] = []
    cases: list[Case] | None = None
    seed: int = Field(default=0, ge=0)
    device: str = "cpu"
    batch_size: PositiveInt | None = None
    time_limit: PositiveFloat | None = None
    """Seconds for the whole audit."""
    time_limits: dict[str, PositiveFloat] = {}
    """Seconds by method."""

    @property
    def is_timed(self) -> bool:
        return bool(self.time_limit or self.time_limits)


class Rule(Record):
    """Limits on a metric, or a finding that must not be raised."""

    metric: str | None = None
    min: float | None = None
    max: float | None = None
    finding: str | None = None
    proposed: bool = False
    """Written by `init`. Until a person removes it, the rule can neither earn a pass nor fail."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.metric is None) == (self.finding is None):
            raise ValueError("a rule names either a metric or a finding")
        if (self.min is None and self.max is None) != (self.metric is None):
            raise ValueError("a rule on a metric needs min or max, and one on a finding neither")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


class Waiver(Record):
    finding: str | None = None
    about: list[str] = []
    metric: str | None = None
    reliance: str | None = None
    reason: Text
    owner: Text
    expires: date

    @model_validator(mode="after")
    def _covers_one_thing(self) -> Self:
        if sum(name is not None for name in (self.finding, self.metric, self.reliance)) != 1:
            raise ValueError("a waiver names one of finding, metric and reliance")
        if self.about and not self.finding:
            raise ValueError("about goes with finding")
        return self


class PolicySpec(Record):
    min_methods: int = Field(default=3, ge=0)
    tolerance: float | None = Field(default=None, ge=0)
    reliance_shift: float = Field(default=0.1, gt=0)


class DossierSpec(Record):
    clauses: list[str] = ["eu-ai-act"]
    statements: str | None = None
    logo: str | None = None
    templates: str | None = None


class Config(Record):
    system: SystemSpec
    model: ModelSpec = Field(default_factory=ModelSpec)
    data: DataSpec = Field(default_factory=DataSpec)
    methods: dict[str, dict[str, Any]] = {}
    rules: list[Rule] = []
    waivers: list[Waiver] = []
    run: RunSpec = Field(default_factory=RunSpec)
    dossier: DossierSpec = Field(default_factory=DossierSpec)
    vocabulary: Vocabulary = Field(default_factory=Vocabulary)
    policy: PolicySpec = Field(default_factory=PolicySpec)


def open_audit_file(audit_file: AuditFile) -> tuple[Config, Path]:
    """The settings, and the folder that their paths are relative to."""
    if isinstance(audit_file, Mapping):
        return parse(Config, audit_file), Path()
    return read_config(Path(audit_file)), Path(audit_file).parent


def read_config(path: Path) -> Config:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error
    return parse(Config, content)


def parse(section: type[Section], content: Mapping[str, Any], where: str = "") -> Section:
    """Validate settings, and turn the most telling fault into one line."""
    try:
        return section.model_validate(content)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, so unknown keys go first.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        keys = [str(k) for k in fault["loc"] if str(k).replace("-", "_").isidentifier()]
        name = ".".join(filter(None, [where, *keys]))
        if fault["type"] == "extra_forbidden":
            hint = suggestion(str(fault["loc"][-1]), _keys_under(section, fault["loc"][:-1]))
            raise InputError(f"unknown key {name or fault['loc'][-1]}: {hint}") from None
        if fault["type"] == "missing":
            raise InputError(f"the key {name} is missing") from None
        raise InputError(f"{name}: {fault['msg'].removeprefix('Value error, ')}") from None


def _keys_under(section: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for key in location:
        if isinstance(key, str) and key in section.model_fields:
            annotation = section.model_fields[key].annotation
            for inner in (annotation, *get_args(annotation)):
                if isinstance(inner, type) and issubclass(inner, BaseModel):
                    section = inner
    return list(section.model_fields)
