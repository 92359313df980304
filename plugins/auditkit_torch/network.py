"""A user's module, which says nothing of the inputs that it expects."""

from collections.abc import Callable

import torch
from torch import nn

from auditkit.plugin import (
    Batch,
    Column,
    Config,
    Encoded,
    ImageEncoder,
    InputError,
    ModelIdentity,
    Network,
    Preprocess,
    first_line,
)

_ASSUMED = (
    "No preprocessing was given, so the model is assumed to take RGB values from 0 to 1 at each "
    "picture's own size."
)


class FactoryNetwork(Network):
    """Without the user's encoder, it takes numbers from a table, or pictures."""

    def __init__(
        self,
        module: nn.Module,
        encoder: Callable[[Batch], Encoded] | None,
        identity: ModelIdentity,
        config: Config,
    ) -> None:
        spec = config.model
        if encoder is not None and spec.preprocess is not None:
            raise InputError("give only one of [model] encode and [model.preprocess]")
        self.task = spec.task or "classification"
        self.default_column = Column(numeric=encoder is None)
        if spec.preprocess is not None:
            encoder = ImageEncoder(spec.preprocess)
        super().__init__(
            module,
            encoder or _encode_numbers,
            identity,
            output_kind=spec.outputs,
            device=config.run.device,
        )

    def prepare(self, sample: Batch) -> None:
        is_table = not isinstance(sample, list)
        are_pictures = not is_table and not isinstance(sample[0], str)
        if self.preprocess is not None and not are_pictures:
            raise InputError(
                "[model.preprocess] is for pictures, and the data holds none; "
                "in a table, [data] image names the column of their paths"
            )
        if self.encoder is _encode_numbers and not is_table:
            if not are_pictures:
                raise InputError(
                    'a torch module needs [model] encode = "net.py:encode", a function from a '
                    "list of texts to its input"
                )
            self.set_encoder(ImageEncoder(Preprocess()))
            self.assumptions = (_ASSUMED,)
        try:
            super().prepare(sample)
        except RuntimeError as error:
            if not isinstance(self.encoder, ImageEncoder):
                raise
            raise InputError(
                f"the model does not take pictures of shape {list(self.encoder(sample).shape[1:])} "
                f"({first_line(error)}); set channels or resize in [model.preprocess]"
            ) from error


def _encode_numbers(frame: Batch) -> Encoded:
    return torch.from_numpy(frame.to_numpy("float64", copy=True))
