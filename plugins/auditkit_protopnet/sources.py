"""The pictures and the backbone that a command names, read through the host's loaders."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from auditkit.plugin import (
    ImageEncoder,
    Images,
    Indices,
    InputError,
    Preprocess,
    Source,
    listing,
    load_function,
    open_loaders,
    require_extra,
)
from auditkit_protopnet import backbones
from auditkit_protopnet.backbones import SMALL, Architecture

_SIZES_COMPARED = 64
_SMALL_WIDTH = 16


@dataclass(frozen=True, eq=False)
class Pictures:
    paths: dict[str, Path]
    """By split."""
    images: Images
    labels: Indices
    """The training pictures, and their positions in `classes`."""
    classes: list[str]
    digest: str


def read_pictures(train: Path, test: Path, order_as_text: bool = False) -> Pictures:
    paths = {"train": train, "test": test}
    sources = open_loaders(_audit(paths)).sources()
    names, test_names = (_label_names(sources[split]) for split in paths)
    by_number = not order_as_text and all(name.isdecimal() for name in names)
    classes = sorted(set(names), key=lambda name: (int(name) if by_number else 0, name))
    folders = [p.name for p in train.iterdir() if p.is_dir()] if train.is_dir() else []
    expected = {*test_names, *(name.strip() for name in folders if name[0] not in "._@")}
    if empty := sorted(expected - set(classes)):
        raise InputError(
            f"{train.name} has no pictures of the class {listing(empty)}, so it can have no "
            "prototypes"
        )
    if len(classes) < 2:
        raise InputError(f"{train.name} has only the class {classes[0]!r}; a classifier needs two")
    positions = {name: position for position, name in enumerate(classes)}
    labels, source = np.array([positions[name] for name in names]), sources["train"]
    assert source.images is not None
    return Pictures(paths, source.images, labels, classes, source.digest)


def starting_backbone(
    name: str, size: int | None, pictures: Pictures
) -> tuple[Architecture, nn.Module, Preprocess]:
    """`name` is "small", a factory such as ``net.py:build``, a timm name or a hub name."""
    if name == SMALL or is_factory(name):
        architecture, backbone = untrained_backbone(name)
        shape = (size, size) if size else _common_size(pictures.images)
        return architecture, backbone, Preprocess(resize=shape)
    model: dict[str, Any] = {"hub": _hub_name(name)}
    if size:
        model["preprocess"] = {"resize": [size, size]}
    network = open_loaders(_audit(pictures.paths) | {"model": model}).model().network
    assert network is not None
    assert network.preprocess is not None
    sample = ImageEncoder(network.preprocess)(pictures.images.take(np.arange(1)))
    return *backbones.from_classifier(network.module, sample), network.preprocess


def untrained_backbone(name: str) -> tuple[Architecture, nn.Module]:
    """`name` is "small", a factory or a timm architecture."""
    factory = None
    if is_factory(name):
        factory = load_function(Path(), name, "--backbone")[0]
        architecture = Architecture(library="factory", name=Path(name).name)
    elif name == SMALL:
        architecture = Architecture(library="auditkit", name=SMALL, options={"width": _SMALL_WIDTH})
    else:
        architecture = Architecture(library="timm", name=name.removeprefix("timm/").split(".")[0])
    return architecture, backbones.build(architecture, factory)


def starts_at_random(name: str, backbone: nn.Module) -> bool:
    """Whether it is untrained. A factory is if most of its weights differ when it runs again."""
    if not is_factory(name):
        return name == SMALL
    pairs = zip(backbone.parameters(), untrained_backbone(name)[1].parameters(), strict=True)
    return 2 * sum(int(a.ne(b).sum()) for a, b in pairs) > sum(
        map(torch.numel, backbone.parameters())
    )


def is_factory(name: str) -> bool:
    return ".py:" in name or name.endswith(".py")


def _hub_name(name: str) -> str:
    if "/" in name or Path(name).is_dir():
        return name
    models = require_extra("timm", "hub").models
    if name not in models.list_pretrained() and not models.is_model_pretrained(name):
        raise InputError(
            f"there is no backbone {name!r}; give a timm name such as resnet18, a hub name such "
            f"as microsoft/resnet-50, a factory such as net.py:build, or {SMALL}"
        )
    return str(models.get_pretrained_cfg(name).hf_hub_id)


def _common_size(images: Images) -> tuple[int, int]:
    rows = np.arange(0, len(images), len(images) // _SIZES_COMPARED + 1)
    (width, height), *others = {image.size for image in images.take(rows)}
    if others:
        raise InputError("the pictures differ in size; give --size, to which each is resized")
    return height, width


def _label_names(source: Source) -> list[str]:
    if source.images is None or source.target is None:
        raise InputError(
            f"{source.name} holds no labelled pictures; give a folder with one subfolder for each "
            "class, or an .npz file"
        )
    return [str(label).strip() for label in source.frame[source.target]]


def _audit(paths: dict[str, Path]) -> dict[str, Any]:
    return {"system": {"name": "ProtoPNet"}, "data": {s: str(path) for s, path in paths.items()}}
