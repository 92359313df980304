"""The layers of a network at which concepts are best looked for."""

from collections import Counter
from itertools import pairwise

from torch import nn

from auditkit.subject.network import Network

_LAYERS = 3


def default_layers(network: Network) -> list[str]:
    """Up to three layers from the later part of the network, in the order in which they run.

    They end the last stages of a convolutional network, lie at a half, three quarters and the end
    of a transformer's blocks, or are the last hidden layers of a perceptron.
    """
    names = list(network.layers)
    if network.head is not None and network.head.layer in names:
        names = names[: names.index(network.head.layer) + 1]
    return _block_ends(network, names) or _stage_ends(network, names) or _hidden(network, names)


def _block_ends(network: Network, names: list[str]) -> list[str]:
    """Of the longest numbered run of like modules that give one vector a token."""
    runs = {
        name: (name.rpartition(".")[0], type(network.layer(name)))
        for name in names
        if len(network.layers[name]) == 2 and name.rpartition(".")[2].isdigit()
        if next(network.layer(name).children(), None) is not None
    }
    if not runs:
        return []
    longest, count = Counter(runs.values()).most_common(1)[0]
    blocks = [name for name, run in runs.items() if run == longest]
    return list(dict.fromkeys(blocks[max(count * quarter // 4 - 1, 0)] for quarter in (2, 3, 4)))


def _stage_ends(network: Network, names: list[str]) -> list[str]:
    """The last layer to finish at each size of feature map."""
    ends: dict[tuple[int, ...], str] = {}
    for name in names:
        if len(shape := network.layers[name]) == 3:
            size = shape[:2] if shape[0] == shape[1] != shape[2] else shape[1:]
            if min(size) > 1:
                ends[size] = name
    return [name for name in names if name in ends.values()][-_LAYERS:]


def _hidden(network: Network, names: list[str]) -> list[str]:
    """What each linear layer is given."""
    feeding = [name for name, after in pairwise(names) if type(network.layer(after)) is nn.Linear]
    return feeding[-_LAYERS:]
