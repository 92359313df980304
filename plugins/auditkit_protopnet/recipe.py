"""How a ProtoPNet is trained."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from auditkit.plugin import Settings


class Recipe(Settings):
    prototypes: PositiveInt = 10
    """For each class, before pruning."""
    channels: PositiveInt = 128
    warm_epochs: NonNegativeInt = 60
    """With the backbone frozen. Its features are computed beforehand, so these are quick."""
    joint_epochs: NonNegativeInt = 5
    """With the backbone learning too. None at all is the frozen mode."""
    batch_size: PositiveInt = 32
    rate: PositiveFloat = 1e-3
    backbone_rate: PositiveFloat = 3e-5
    weight_decay: float = Field(default=0.03, ge=0)
    """On the two convolutions after the backbone."""
    patch_share: float = Field(default=1 / 6, gt=0, le=1)
    """The random share of a picture's patches that a step sees, so that none can be memorised."""
    zoom: bool = True
    """Also learn from random parts of each picture, enlarged."""
    mirror: bool = False
    """Also learn from mirror images. Wrong where left and right differ in meaning."""
    prune: bool = True
    seed: NonNegativeInt = 0
