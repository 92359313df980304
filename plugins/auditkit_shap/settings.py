"""The ``[methods.shap]`` table."""

from pydantic import Field

from auditkit.plugin import Settings


class ShapSettings(Settings):
    cases: int | None = Field(default=None, ge=10)
    """The most test cases to summarise. By default, as many as the model's cost allows."""
    background: int | None = Field(default=None, ge=10)
    """The most rows that stand in for hidden columns."""
    samples: int | None = Field(default=None, ge=32)
    """About how many model runs to spend on one decision, where values are sampled."""
