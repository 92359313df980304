"""Builds the user's module and fills in its weights."""

import copy
import hashlib
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model
from torch import nn

from auditkit.plugin import (
    Config,
    InputError,
    Loaded,
    Model,
    ModelIdentity,
    code_digests,
    combined_digest,
    existing,
    first_line,
    listing,
    load_function,
)
from auditkit_torch.network import FactoryNetwork


def from_factory(loaded: Loaded, config: Config, folder: Path) -> Model:
    spec, module = config.model, cast(nn.Module, loaded.value)
    assert loaded.build is not None
    if spec.weights:
        _fill(module, existing(folder, spec.weights, "model.weights"), spec.allow_pickle)
    elif _state_digest(cast(nn.Module, loaded.build(1))) != _state_digest(module):
        raise InputError(
            f"{spec.factory} builds a network with random weights; name its trained ones in "
            "[model] weights"
        )
    return _wrap(module, config, folder, dict(loaded.files), list(loaded.weights))


def from_memory(module: object, config: Config, folder: Path) -> Model:
    return _wrap(copy.deepcopy(cast(nn.Module, module)), config, folder, {}, [])


def _fill(module: nn.Module, weights: Path, allow_pickle: bool) -> None:
    try:
        if zipfile.is_zipfile(weights):  # as torch.save writes it
            state = _pickled_state(weights, allow_pickle)
            missing, unexpected = module.load_state_dict(state, strict=False)
        else:
            missing, unexpected = load_model(module, weights, strict=False)
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{weights.name} is not a safetensors file ({first_line(error)}); "
            "save the weights with safetensors.torch.save_model"
        ) from error
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise InputError(f"{weights.name} does not fit the factory's module: {cause}") from error
    if missing or unexpected:
        faults = [f"it lacks {listing(sorted(missing), 3)}"] if missing else []
        faults += [f"the module has no {listing(sorted(unexpected), 3)}"] if unexpected else []
        raise InputError(f"{weights.name} does not fit the factory's module: {'; '.join(faults)}")


def _pickled_state(weights: Path, allow_pickle: bool) -> dict[str, torch.Tensor]:
    if not allow_pickle:
        raise InputError(
            f"{weights.name} is a pickle; if you trust the file, set [model] allow_pickle = true, "
            "or else ask for a .safetensors file"
        )
    state = None
    with suppress(pickle.UnpicklingError, RuntimeError):
        state = torch.load(weights, "cpu", weights_only=True)
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise InputError(f"{weights.name} must hold the module's state_dict(), and nothing else")
    return state


def _state_digest(module: nn.Module) -> str:
    digest = hashlib.sha256(repr(module).encode() if " at 0x" not in repr(module) else b"")
    for name, tensor in module.state_dict().items():
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _wrap(
    module: nn.Module, config: Config, folder: Path, files: dict[str, str], weights: list[str]
) -> Model:
    spec = config.model
    encoder = None
    if spec.encode:
        encoder, code = load_function(folder, spec.encode, "model.encode")
        files = files | code_digests(code)
    size = sum(parameter.numel() for parameter in module.parameters())
    identity = ModelIdentity(
        description=f"torch {type(module).__name__}, {size:,} parameters",
        digest=combined_digest(
            sorted(files.values()), _state_digest(module), spec.encode, spec.outputs
        ),
        files=files,
        weights=weights,
    )
    return FactoryNetwork(module, encoder, identity, config)
