"""Changed pictures through a network."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL.Image import Image
from scipy.special import softmax

from auditkit.plugin import Floats, Network, batches


def probabilities(network: Network, pictures: Sequence[Image]) -> Floats:
    """For pictures from `Network.view`."""
    parts = []
    for rows in batches(len(pictures), network.batch_size):
        encoded = network.encode_view([pictures[at] for at in rows], laid_out=True)
        with torch.no_grad():
            parts.append(network.forward(encoded).double().cpu().numpy())
    with np.errstate(invalid="ignore"):  # an infinite logit gives no answer, which is a flip
        return np.asarray(softmax(np.concatenate(parts), axis=1))
