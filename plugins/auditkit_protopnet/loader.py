"""Lets an audit read a ProtoPNet's model file."""

from pathlib import Path

from auditkit.plugin import (
    Config,
    ImageEncoder,
    InputError,
    Model,
    ModelIdentity,
    ModelLoader,
    Network,
    combined_digest,
    file_digest,
    load_function,
)
from auditkit_protopnet import checkpoint


class ProtoPNetLoader(ModelLoader):
    name = "protopnet"
    reads = "ProtoPNets from `auditkit protopnet`"

    def load(self, config: Config, folder: Path) -> Model | None:
        spec = config.model
        path = folder / Path(spec.path or spec.weights or "").expanduser()
        if not checkpoint.is_model_file(path):
            return None
        for key in ("encode", "outputs"):
            if getattr(spec, key):
                raise InputError(f"remove [model] {key}: a ProtoPNet's file brings its own")
        files, factory = {path.name: file_digest(path)}, None
        if spec.factory:
            factory, code = load_function(folder, spec.factory, "model.factory")
            files[code.name] = file_digest(code)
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
