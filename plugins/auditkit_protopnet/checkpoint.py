"""The model file: safetensors, with a card that says how to rebuild the network."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field, PositiveInt
from safetensors.torch import load_file
from torch import Tensor, nn

from auditkit.plugin import InputError, Preprocess, Settings, listing
from auditkit_protopnet.backbones import Architecture, Factory, build
from auditkit_protopnet.network import ProtoPNet
from auditkit_protopnet.storage import MODEL_KEY, read_note, write_tensors

FORMAT = 1


class Card(Settings):
    """It holds no picture, file name or case."""

    format: Literal[1] = 1
    backbone: Architecture
    widths: list[PositiveInt] = Field(min_length=2)
    classes: list[str] = Field(min_length=2)
    preprocess: Preprocess
    facts: dict[str, str] = {}
    """How the model was made, for readers of the dossier."""


def save(model: ProtoPNet, card: Card, path: str | PathLike[str]) -> None:
    write_tensors(Path(path), model.state_dict(), MODEL_KEY, card.model_dump_json())


def load(path: str | PathLike[str], factory: Factory | None = None) -> tuple[ProtoPNet, Card]:
    """The model, in evaluation mode. `factory` builds the backbone, if it is the user's own."""
    path = Path(path)
    card, tensors = _read_card(path), load_file(path)
    if factory is not None and card.backbone.library != "factory":
        raise InputError(f"{path.name} needs no factory: name it in [model] path")
    owners = tensors.get("owners", torch.empty(0))
    in_range = ((owners >= 0) & (owners < len(card.classes))).all()
    if owners.ndim != 1 or not len(owners) or not in_range:
        raise InputError(f"{path.name} does not give each prototype one of its classes")
    with torch.random.fork_rng(devices=[]):
        backbone = build(card.backbone, factory)
        model = ProtoPNet(backbone, card.widths, owners.tolist(), len(card.classes))
    fill(model, tensors, f"{path.name} does not fit {card.backbone.name}")
    return model.eval(), card


def fill(module: nn.Module, tensors: Mapping[str, Tensor], complaint: str) -> None:
    """Load every weight, or say which does not fit."""
    own = module.state_dict()
    if missing := sorted(n for n in own.keys() - tensors if "num_batches_tracked" not in n):
        raise InputError(f"{complaint}: it lacks {listing(missing, 3)}")
    if extra := sorted(tensors.keys() - own):
        raise InputError(f"{complaint}: there is no place for {listing(extra, 3)}")
    for name, tensor in tensors.items():
        if tensor.shape != own[name].shape:
            shapes = f"{list(tensor.shape)}, not {list(own[name].shape)}"
            raise InputError(f"{complaint}: {name} has the shape {shapes}")
    module.load_state_dict(own | dict(tensors))


def _read_card(path: Path) -> Card:
    note = read_note(path, MODEL_KEY)
    if note is None:
        raise InputError(f"{path} is not a whole model file from `auditkit protopnet`")
    try:
        if json.loads(note)["format"] > FORMAT:
            raise InputError(f"{path.name} was written by a later auditkit; upgrade to read it")
        return Card.model_validate_json(note)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"the description inside {path.name} is damaged") from error
