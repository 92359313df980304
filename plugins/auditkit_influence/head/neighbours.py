"""Each training case's nearest other cases, in the head's inputs."""

import numpy as np
import torch

from auditkit.plugin import Indices
from auditkit_influence.head.design import Block, Design
from auditkit_influence.settings import InfluenceContext

NEIGHBOURS = 15
_MOST_PAIRS = 50_000_000
_FEWEST_CANDIDATES = 1000


def nearest_cases(context: InfluenceContext, design: Design) -> Indices:
    """``[cases, neighbours]``. With much data, they are the nearest within a random sample."""
    size = max(_MOST_PAIRS // design.cases, _FEWEST_CANDIDATES)
    sample = np.sort(context.rng("neighbours").permutation(design.cases)[:size])
    dense, rare = design.dense[sample], design.rare[sample]
    halves = (np.square(dense).sum(axis=1) + rare.power(2).sum(axis=1)) / 2

    def for_block(block: Block) -> Indices:
        closeness = block.dense @ dense.T
        closeness -= halves
        if rare.nnz:
            closeness += (block.rare @ rare.T).toarray()
        [own] = np.nonzero((sample >= block.rows.start) & (sample < block.rows.stop))
        closeness[sample[own] - block.rows.start, own] = -np.inf
        nearest = torch.from_numpy(closeness).topk(min(NEIGHBOURS, len(sample) - 1), sorted=False)
        return sample[nearest.indices.numpy()]  # type: ignore[no-any-return]

    return np.concatenate(context.map(for_block, design.blocks, "Finding similar training cases"))
