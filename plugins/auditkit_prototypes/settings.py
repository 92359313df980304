"""The ``[methods.prototypes]`` table."""

from typing import Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from auditkit.plugin import Settings
from auditkit.similarity import SpaceName


class PrototypeSettings(Settings):
    per_class: PositiveInt = 10
    """Prototypes for each class."""
    total: PositiveInt | None = None
    """Instead, one number of prototypes that the classes compete for."""
    criticisms: NonNegativeInt = 3
    """Criticisms for each class."""
    space: SpaceName = "auto"
    gamma: PositiveFloat | None = None
    """The kernel is exp(−γ·distance²). By default γ comes from the data."""
    sample: int = Field(default=10_000, ge=100)
    """The most cases of one class to choose among."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.total is not None and "per_class" in self.model_fields_set:
            raise ValueError("give per_class or total, not both")
        return self
