"""State dicts of the paper's reference implementation."""

import pickle
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from auditkit.plugin import InputError, Preprocess, first_line, listing
from auditkit_protopnet.backbones import TimmFeatures
from auditkit_protopnet.checkpoint import fill
from auditkit_protopnet.network import ProtoPNet

PREPROCESS = Preprocess(resize=(224, 224), mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])

_REQUIRED = ("prototype_vectors", "last_layer.weight", "add_on_layers.0.weight")


def read_state(path: Path) -> dict[str, Tensor]:
    """Tensors only: nothing in the file is run."""
    try:
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path.name} is not a plain state dict, and a whole pickled model can run code; "
            "save it again with torch.save(model.state_dict(), ...)"
        ) from error
    except (SafetensorError, RuntimeError, EOFError, KeyError, IndexError, OSError) as error:
        raise InputError(f"cannot read {path.name}: {first_line(error)}") from error
    if not isinstance(state, dict) or not all(isinstance(v, Tensor) for v in state.values()):
        raise InputError(f"{path.name} holds more than named tensors; save the state dict alone")
    return {str(name).removeprefix("module."): tensor for name, tensor in state.items()}


def convert(state: dict[str, Tensor], backbone: nn.Module, name: str) -> ProtoPNet:
    """The reference does not store a prototype's class: it is the one that weighs it most."""
    if missing := [key for key in _REQUIRED if key not in state]:
        raise InputError(f"{name} is no ProtoPNet state dict: it lacks {listing(missing)}")
    vectors, head = state["prototype_vectors"], state["last_layer.weight"]
    if vectors.shape[2:] != (1, 1) or head.shape[1:] != vectors.shape[:1]:
        raise InputError(
            f"{name} has prototypes of shape {list(vectors.shape)} and a head of shape "
            f"{list(head.shape)}; they must be [p, channels, 1, 1] and [classes, p]"
        )
    found = (re.fullmatch(r"add_on_layers\.(\d+)\.weight", key) for key in state)
    layers = [state[key[0]] for key in sorted(filter(None, found), key=lambda key: int(key[1]))]
    if any(layer.shape[2:] != (1, 1) for layer in layers):
        raise InputError(f"the add-on layers of {name} are not all 1×1 convolutions")
    widths = [layers[0].shape[1], *(len(layer) for layer in layers)]
    model = ProtoPNet(backbone, widths, head.argmax(0).tolist(), len(head))
    prefix = "features.net." if isinstance(backbone, TimmFeatures) else "features."
    tensors = {re.sub(r"^features\.", prefix, key): tensor for key, tensor in state.items()}
    tensors.pop("ones", None)
    tensors |= dict(model.named_buffers(recurse=False), prototype_vectors=vectors.flatten(1))
    fill(model, tensors, f"{name} does not fit this backbone")
    return model.eval()
