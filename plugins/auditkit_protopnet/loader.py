"""Lets an audit read a ProtoPNet's model file."""

from pathlib import Path
from typing import TYPE_CHECKING

from auditkit.plugin import (
    Config,
    InputError,
    Loaded,
    Model,
    ModelIdentity,
    ModelLoader,
    ModelSpec,
    combined_digest,
    file_digest,
)
from auditkit_protopnet.storage import is_model_file

if TYPE_CHECKING:
    from auditkit_protopnet.backbones import Factory


class ProtoPNetLoader(ModelLoader):
    name = "protopnet"
    reads = "ProtoPNets from `auditkit protopnet`"

    def load(self, config: Config, folder: Path) -> Model | None:
        path = model_file(config.model, folder)
        if not is_model_file(path):
            return None
        return _network(path, config, {path.name: file_digest(path)}, None)

    def adopt_loaded(self, loaded: Loaded, config: Config, folder: Path) -> Model | None:
        """A factory's module is the backbone, if the weights are a ProtoPNet's."""
        path = model_file(config.model, folder)
        if loaded.build is None or not is_model_file(path):
            return None
        return _network(path, config, dict(loaded.files), lambda: loaded.value)


def model_file(spec: ModelSpec, folder: Path) -> Path:
    return folder / Path(spec.path or spec.weights or "").expanduser()


def _network(path: Path, config: Config, files: dict[str, str], factory: "Factory | None") -> Model:
    from auditkit.plugin import ImageEncoder, Network
    from auditkit_protopnet import checkpoint

    spec = config.model
    for key in ("encode", "outputs"):
        if getattr(spec, key):
            raise InputError(f"remove [model] {key}: a ProtoPNet's file brings its own")
    model, card = checkpoint.load(path, factory)
    identity = ModelIdentity(
        description=f"ProtoPNet on {card.backbone.name}, {len(model.owners):,} prototypes",
        digest=combined_digest(sorted(files.values()), (spec.factory or "").rpartition(":")[2]),
        files=files,
        weights=[path.name],
        facts=card.facts,
    )
    encoder = ImageEncoder(spec.preprocess or card.preprocess)
    network = Network(model, encoder, identity, output_kind="logits", device=config.run.device)
    network.classes = card.classes
    return network
