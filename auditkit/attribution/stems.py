"""The first layers of a convolutional network, run 16 times for all ways of hiding regions.

Where a layer's every position sees at most two rows and two columns of regions, its value depends
on those four alone. The 16 masks that repeat a 2 × 2 pattern show it all that it can ever see, and
the layer's output under any other mask is pieced together from theirs.
"""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from auditkit.attribution.tables import Masks
from auditkit.subject.arrays import Indices
from auditkit.subject.halves import Reached, back_half, front_half
from auditkit.subject.network import Network

_LAYERS_TRIED = 12


@dataclass(frozen=True, eq=False)
class Stem:
    layer: str
    grid: int
    rows: Indices
    columns: Indices
    """For each of the layer's rows and columns, the first of the two regions that it sees."""

    @property
    def patterns(self) -> Masks:
        """``[16, regions]``. A region's bit in the pattern's number is set by its parity."""
        parity = np.arange(self.grid) % 2
        bits = (2 * parity[:, None] + parity).ravel()
        return (np.arange(16)[:, None] >> bits & 1).astype(bool)

    def pieced(self, outputs: Tensor, keep: Masks) -> Tensor:
        """The output under each mask, from ``[16, rows, columns, channels]`` under `patterns`."""
        parity = np.arange(self.grid) % 2
        bits = keep.reshape(-1, self.grid, self.grid) << (2 * parity[:, None] + parity)
        across = bits[:, :, :-1] + bits[:, :, 1:]
        pattern = (across[:, :-1] + across[:, 1:]).take(self.columns, 2).take(self.rows, 1)
        places = np.arange(pattern[0].size)
        chosen = torch.from_numpy((pattern.reshape(len(keep), -1) * len(places) + places).ravel())
        pieces = outputs.flatten(0, 2).index_select(0, chosen.to(outputs.device))
        return pieces.view(-1, *outputs.shape[1:]).permute(0, 3, 1, 2)


def find_stem(network: Network, picture: Tensor, diagonal: Tensor) -> Stem | None:
    """The last layer that is local enough, and through which everything passes.

    `diagonal` is ``[grid, height, width]``: the pixels of each region from the top left down. Each
    in turn is filled with NaN, which spreads to whatever sees it, whatever the weights.
    """
    local: list[Stem] = []

    def look(layer: str, output: Tensor) -> Tensor:
        if output.ndim != 4:
            raise Reached
        seen = output.isnan().any(1).cpu()
        rows, columns = (_first_seen(seen.any(across).numpy()) for across in (2, 1))
        if rows is None or columns is None:
            raise Reached
        local.append(Stem(layer, len(diagonal), rows, columns))
        return output

    spoilt = network.laid_out(torch.where(diagonal[:, None], torch.nan, picture))
    # The user's code may refuse NaN in any way.
    with torch.no_grad(), suppress(Reached, Exception), ExitStack() as hooks:
        for layer in network.layers:
            hooks.enter_context(network.intercept(layer, partial(look, layer)))
        network.forward(spoilt)
    for stem in local[::-1][:_LAYERS_TRIED]:
        output = front_half(network, stem.layer, picture[None].clone())
        if back_half(network, stem.layer, output, picture.shape) is not None:
            return stem
    return None


def _first_seen(seen: Masks) -> Indices | None:
    """From ``[regions, positions]``; None if a position sees more than two that lie together."""
    first = np.minimum(seen.argmax(axis=0), len(seen) - 2)
    is_beyond = np.arange(len(seen))[:, None] > first + 1
    return None if (seen & is_beyond).any() or not seen.any(axis=1).all() else first
