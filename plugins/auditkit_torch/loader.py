"""Builds the user's module and fills in its weights."""

import copy
import hashlib
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model
from torch import nn

from auditkit.plugin import (
    Config,
    InputError,
    Model,
    ModelIdentity,
    ModelLoader,
    combined_digest,
    existing,
    file_digest,
    first_line,
    listing,
    load_function,
)
from auditkit_torch.network import FactoryNetwork


class TorchLoader(ModelLoader):
    name = "torch"
    reads = "torch modules from a factory and .safetensors weights"

    def load(self, config: Config, folder: Path) -> Model | None:
        spec = config.model
        if spec.factory is None:
            return None
        weights = existing(folder, spec.weights, "model.weights") if spec.weights else None
        factory, code = load_function(folder, spec.factory, "model.factory")
        module = _build(factory, spec.factory)
        files = {code.name: file_digest(code)}
        if weights is not None:
            _fill(module, weights)
            files[weights.name] = file_digest(weights)
        elif _state_digest(_build(factory, spec.factory, seed=1)) != _state_digest(module):
            raise InputError(
                f"{spec.factory} builds a network with random weights; name its trained ones in "
                "[model] weights"
            )
        return _wrap(module, config, folder, files, [weights.name] if weights else [])

    def adopt(self, model: object, config: Config, folder: Path) -> Model | None:
        if not isinstance(model, nn.Module):
            return None
        return _wrap(copy.deepcopy(model), config, folder, {}, [])


def _build(factory: Callable[[], object], reference: str, seed: int = 0) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            module = factory()
        except Exception as error:
            raise InputError(
                f"{reference} raised {type(error).__name__}: {first_line(error)}"
            ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} returned a {type(module).__name__}, not a torch module")
    return module


def _fill(module: nn.Module, weights: Path) -> None:
    try:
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
        files = files | {code.name: file_digest(code)}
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
