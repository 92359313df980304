"""A quicker way to a picture's scores with regions hidden: piece its first layers together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from auditkit.attribution.images import Regions
from auditkit.attribution.stems import Stem
from auditkit.attribution.tables import Masks
from auditkit.subject.arrays import Floats
from auditkit.subject.halves import back_half, front_half
from auditkit.subject.network import Network


@dataclass(frozen=True, eq=False)
class Route:
    network: Network
    regions: Regions
    stem: Stem

    def logits(self, keep: Masks) -> Floats | None:
        """None if the network cannot be run this way."""
        # Smaller activations allow more pictures at once, and so fewer passes over the weights.
        blocks = self.regions.blocks(keep, 2)
        try:
            with torch.no_grad():
                parts = [self._logits(block) for block in blocks]
        except MemoryError:
            raise
        except Exception:  # the plain way raises it again, if it is the network's own fault
            return None
        if any(part is None for part in parts):
            return None
        logits = np.concatenate([part.double().cpu().numpy() for part in parts if part is not None])
        return logits if np.isfinite(logits).all() else None

    def _logits(self, keep: Masks) -> Tensor | None:
        output = self.stem.pieced(self._under_patterns, keep)
        output = output if self.network.takes_channels_last else output.contiguous()
        return back_half(self.network, self.stem.layer, output, self.regions.input_shape)

    @cached_property
    def _under_patterns(self) -> Tensor:
        outputs = [
            front_half(self.network, self.stem.layer, self.regions.painted(block))
            for block in self.regions.blocks(self.stem.patterns)
        ]
        return torch.cat([output.permute(0, 2, 3, 1) for output in outputs]).contiguous()
