"""Train or import a ProtoPNet, and write it beside an audit file."""

import hashlib
import os
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import tomli_w
import torch
from safetensors.torch import save
from torch import Tensor

from auditkit.plugin import (
    ImageEncoder,
    Indices,
    InputError,
    combined_digest,
    listing,
    replacing,
    usable_device,
)
from auditkit_protopnet import checkpoint, reference, sources, training
from auditkit_protopnet.backbones import SMALL, output_channels
from auditkit_protopnet.checkpoint import Card
from auditkit_protopnet.network import ProtoPNet
from auditkit_protopnet.recipe import Recipe
from auditkit_protopnet.resuming import Bookmark
from auditkit_protopnet.stages import Mapper, quietly

Location = str | PathLike[str]

MODEL_FILE = "model.safetensors"
AUDIT_FILE = "audit.toml"
_PROPOSED_RULE = """
# Check: set the limit that the model's use calls for, and remove the line "proposed".
[[rules]]
metric = "performance.auc"
min = 0.7
proposed = true
"""
BOOKMARK_FILE = "unfinished.safetensors"

_FROM_SCRATCH = {"warm_epochs": 0, "joint_epochs": 40, "backbone_rate": 3e-3, "zoom": False}


def train(
    train: Location,
    test: Location,
    backbone: str,
    out: Location,
    recipe: Recipe | None = None,
    *,
    size: int | None = None,
    device: str = "cpu",
    each: Mapper = quietly,
) -> Path:
    """Return the audit file. The test pictures take no part in training.

    A run that was interrupted resumes from its last whole epoch.
    """
    out, recipe = _vacant(Path(out)), recipe or Recipe()
    try:
        usable_device(device)
    except InputError as error:
        raise InputError(f"--device: this machine has no usable {device!r}") from error
    pictures = sources.read_pictures(Path(train), Path(test))
    with training.seeded(recipe.seed):
        architecture, features, preprocess = sources.starting_backbone(backbone, size, pictures)
        recipe = _suited(recipe, backbone, sources.starts_at_random(backbone, features))
    encoder = ImageEncoder(preprocess)
    channels = output_channels(features, encoder(pictures.images.take(np.arange(1))))
    model = training.new_model(features, channels, len(pictures.classes), recipe)
    card = Card(
        backbone=architecture,
        widths=model.widths,
        classes=pictures.classes,
        preprocess=preprocess,
        facts={"Training": _describe(recipe)},
    )
    run = combined_digest(
        pictures.digest, _digest(model), card.model_dump_json(), recipe.model_dump_json()
    )
    bookmark = Bookmark(out / BOOKMARK_FILE, run)
    model.to(device)

    def read(rows: Indices) -> Tensor:
        batch = encoder(pictures.images.take(rows))
        return batch.to(device, memory_format=torch.channels_last)

    training.fit(model, read, pictures.labels, recipe, each, bookmark)
    audit = _write(model, card, backbone, pictures.paths, out)
    bookmark.path.unlink(missing_ok=True)
    return audit


def import_reference(
    state_dict: Location,
    train: Location,
    test: Location,
    backbone: str,
    out: Location,
    *,
    size: int | None = None,
    classes: Sequence[str] | None = None,
) -> Path:
    """Return the audit file. By default the outputs follow the class names sorted as text."""
    out, path = _vacant(Path(out)), Path(state_dict)
    state = reference.read_state(path)
    pictures = sources.read_pictures(Path(train), Path(test), order_as_text=True)
    with training.seeded(0):
        architecture, features = sources.untrained_backbone(backbone)
        model = reference.convert(state, features, path.name)
    names, outputs = list(classes or pictures.classes), model.last_layer.out_features
    if len(names) != outputs or sorted(names) != pictures.classes:
        raise InputError(
            f"{path.name} has {outputs} outputs, and each needs a class of its own among the "
            f"training pictures' {listing(pictures.classes)}"
        )
    preprocess = reference.PREPROCESS.model_copy(update={"resize": (size, size)} if size else {})
    sample = ImageEncoder(preprocess)(pictures.images.take(np.arange(1)))
    if (channels := output_channels(features, sample)) != model.widths[0]:
        raise InputError(
            f"{path.name} expects {model.widths[0]} channels, and {backbone} gives {channels}"
        )
    card = Card(
        backbone=architecture,
        widths=model.widths,
        classes=names,
        preprocess=preprocess,
        facts={"Training": "Imported from a state dict of the reference implementation"},
    )
    return _write(model, card, backbone, pictures.paths, out)


def _suited(recipe: Recipe, backbone: str, is_random: bool) -> Recipe:
    """A backbone that starts from random weights has other defaults."""
    if backbone == SMALL and not recipe.joint_epochs:
        raise InputError(f"the backbone {SMALL!r} is not pretrained, so it cannot stay frozen")
    if is_random and recipe.joint_epochs:
        recipe = Recipe(**_FROM_SCRATCH | recipe.model_dump(exclude_unset=True))
    if not recipe.warm_epochs + recipe.joint_epochs:
        raise InputError("training needs at least one epoch")
    return recipe


def _vacant(out: Path) -> Path:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    for name in (MODEL_FILE, AUDIT_FILE):
        if (out / name).exists():
            raise InputError(f"{out / name} exists, and is never overwritten; name another --out")
    return out


def _describe(recipe: Recipe) -> str:
    return (
        f"{recipe.warm_epochs} epochs with the backbone frozen and {recipe.joint_epochs} with it "
        f"learning, seed {recipe.seed}{', zoomed views' * recipe.zoom}"
        f"{', mirror images' * recipe.mirror}"
    )


def _digest(model: ProtoPNet) -> str:
    tensors = {name: tensor.contiguous().clone() for name, tensor in model.state_dict().items()}
    return hashlib.sha256(save(tensors)).hexdigest()


def _write(model: ProtoPNet, card: Card, backbone: str, data: dict[str, Path], out: Path) -> Path:
    def relative(path: Location) -> str:
        return Path(os.path.relpath(Path(path).expanduser().resolve(), out.resolve())).as_posix()

    table = {"path": MODEL_FILE}
    if sources.is_factory(backbone):
        code, _, function = backbone.rpartition(":")
        table = {"factory": f"{relative(code)}:{function}", "weights": MODEL_FILE}
    audit = {
        "system": {"name": f"ProtoPNet {out.resolve().name}"[:120]},
        "model": table,
        "data": {split: relative(path) for split, path in data.items()},
        "methods": {"protopnet": {}},
    }
    checkpoint.save(model, card, _vacant(out) / MODEL_FILE)
    with replacing(out / AUDIT_FILE) as partial:
        partial.write_text(tomli_w.dumps(audit) + _PROPOSED_RULE, encoding="utf-8")
    return out / AUDIT_FILE
