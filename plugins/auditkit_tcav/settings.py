"""The ``[methods.tcav]`` table."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_validator

from auditkit.plugin import Context, Settings, suggestion

LEAST_EXAMPLES = 10
LEAST_CASES = 5

Cell = str | bool | int | float


class Condition(Settings):
    """The rows of a table in which one column has a value, or lies in a range."""

    column: str
    equals: Cell | None = None
    one_of: list[Cell] | None = Field(default=None, min_length=1)
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        is_range = self.min is not None or self.max is not None
        if sum([self.equals is not None, self.one_of is not None, is_range]) != 1:
            raise ValueError("a condition needs equals, or one_of, or min and/or max")
        return self


def _form(definition: Any) -> str:
    if isinstance(definition, str):
        return "(path)"
    return "(all)" if isinstance(definition, list) else "(one)"


Definition = Annotated[
    Annotated[str, Tag("(path)")]
    | Annotated[Condition, Tag("(one)")]
    | Annotated[list[Condition], Field(min_length=1), Tag("(all)")],
    Discriminator(_form),
]


class TcavSettings(Settings):
    concepts: dict[Annotated[str, Field(min_length=1)], Definition] = {}
    """Each a folder of images, a file of texts, or conditions on columns that must all hold."""
    random: str | None = None
    """Images or texts that are like the concepts' examples, but show none of the concepts."""
    forbidden: list[str] = []
    """Concepts that the model must not rely on."""
    layers: list[str] | None = Field(default=None, min_length=1)
    classes: list[str | int] | None = Field(default=None, min_length=1)
    """By default, every class with enough test cases."""
    min_effect: float = Field(default=0.05, gt=0, lt=1)
    """The change in a class's probability from which a significant concept counts as relied on."""
    min_odds_factor: float = Field(default=20, gt=1)
    """Or the factor on its odds: among many classes, a probability can rise far and stay small."""
    significance: float = Field(default=0.05, gt=0, le=0.5)
    min_accuracy: float = Field(default=0.7, gt=0.5, le=1)
    """The held-out balanced accuracy from which a concept counts as learned at a layer."""
    permutations: int = Field(default=4999, ge=1, le=1_000_000)
    examples: int = Field(default=500, ge=LEAST_EXAMPLES, le=5000)
    """The most examples used from one set."""
    cases: int | None = Field(default=None, ge=LEAST_CASES)
    """The most test cases used from one class."""
    discover: bool = True
    """In an image network, also look for recurring patterns that nobody named."""
    discovery_layer: str | None = None
    patterns: int = Field(default=10, ge=2, le=100)

    @model_validator(mode="after")
    def _forbids_known_concepts(self) -> Self:
        for name in self.forbidden:
            if name not in self.concepts:
                hint = suggestion(name, self.concepts)
                raise ValueError(f"forbidden names {name!r}, which is not in concepts; {hint}")
        return self


TcavContext = Context[TcavSettings]
