"""Finds a model's files, and hands them to the library that wrote them."""

from pathlib import Path

from auditkit.plugin import Config, InputError, Model, ModelLoader, first_line
from auditkit_hub.repository import Repository, download


class HubLoader(ModelLoader):
    name = "hub"
    reads = "timm and transformers classifiers by hub name or folder"

    def load(self, config: Config, folder: Path) -> Model | None:
        spec = config.model
        local = folder / Path(spec.hub or spec.path or "").expanduser()
        if spec.hub is None and not (spec.path and (local / "config.json").is_file()):
            return None
        for key in ("encode", "outputs"):
            if getattr(spec, key):
                raise InputError(f"remove [model] {key}: a hub model brings its own")
        if local.is_dir():
            repository = Repository(local.resolve().name, local.resolve())
        else:
            repository = download(str(spec.hub))
        settings = repository.settings("config.json")
        is_timm = "architecture" in settings and "model_type" not in settings
        is_sharded = not is_timm and (repository.folder / "model.safetensors.index.json").is_file()
        if not is_sharded and not (repository.folder / "model.safetensors").is_file():
            raise InputError(
                f"{repository.name} has no model.safetensors; other weight files can run code, "
                "so save the model again as safetensors"
            )
        import torch

        from auditkit_hub.timm_models import load_timm
        from auditkit_hub.transformers_models import load_transformers

        try:
            with torch.random.fork_rng(devices=[]):
                return (load_timm if is_timm else load_transformers)(repository, config)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"cannot load {repository.name}: {first_line(error)}") from error
