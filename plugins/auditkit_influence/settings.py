"""The ``[methods.influence]`` table."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from auditkit.plugin import Settings

ESTIMATOR_NAMES = {
    "exact": "Exact, with each case corrected for its leverage",
    "cg": "Conjugate gradients, to first order",
    "lissa": "LiSSA, to first order",
    "ekfac": "EK-FAC, to first order",
}


class InfluenceSettings(Settings):
    estimator: Literal["exact", "cg", "lissa", "ekfac"] | None = None
    """By default it is chosen from the model's size."""
    top: int = Field(default=5, ge=1, le=100)
    """How many helpful and how many harmful training cases to show for a decision."""
    damping: float | None = Field(default=None, ge=0)
    """Added to the curvature of the mean loss."""
    iterations: PositiveInt = 1000
    """The most steps that conjugate gradients or LiSSA may take."""
    lissa_scale: PositiveFloat | None = None
