"""The ``[methods.influence]`` table."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from auditkit.plugin import Context, Settings

_ESTIMATORS = {
    "exact": "Exact, with each case corrected for its leverage",
    "cg": "Conjugate gradients, to first order",
    "lissa": "LiSSA, to first order",
    "ekfac": "EK-FAC, to first order",
}


class InfluenceSettings(Settings):
    estimator: Literal["exact", "cg", "lissa", "ekfac"] | None = None
    """By default it is chosen from the model's size."""
    layers: Literal["head", "all"] | Annotated[list[str], Field(min_length=1)] | None = None
    """Or the names of modules, which may hold ``*``. By default the head, where there is one."""
    top: int | None = Field(default=None, ge=1, le=100)
    """How many helpful and how many harmful training cases to show: 3, or for an amount 5."""
    specific: int = Field(default=4, ge=0, le=100)
    """How many more to show that pushed toward the decision, and do little else."""
    damping: float | None = Field(default=None, ge=0)
    """Added to the curvature of the mean loss."""
    iterations: PositiveInt = 1000
    """The most steps that conjugate gradients or LiSSA may take."""
    lissa_scale: PositiveFloat | None = None
    retrain: str | None = None
    """Such as ``train.py:fit``: takes inputs and labels, and returns a newly trained model."""
    subsets: int = Field(default=20, ge=10)
    """How many random halves of the training data to retrain on."""
    without: dict[str, list[str | bool | int | float]] = {}
    """Groups of training cases to leave out in turn, by column and value."""
    compare: dict[str, Any] | None = None
    """A second model, described like ``[model]``."""


InfluenceContext = Context[InfluenceSettings]


def describe_estimator(name: str, settings: InfluenceSettings) -> str:
    return _ESTIMATORS[name] + ("" if settings.estimator else "; chosen from the model's size")
