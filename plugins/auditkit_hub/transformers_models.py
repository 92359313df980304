"""Image and text classifiers from transformers."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image

from auditkit.plugin import Config, ImageEncoder, InputError, Network, listing, require_extra
from auditkit_hub.pipelines import image_encoder
from auditkit_hub.repository import Repository
from auditkit_hub.text import TextEncoder, TextNetwork

_NO_CODE = {"trust_remote_code": False, "local_files_only": True}


def load_transformers(repository: Repository, config: Config) -> Network:
    library = require_extra("transformers", "hub")
    with _quiet(library):
        takes_text = _takes_text(repository, config)
        module = _module(library, repository, takes_text)
        identity = repository.identity(library, module)
        if takes_text:
            tokenizer = library.AutoTokenizer.from_pretrained(repository.folder, **_NO_CODE)
            if len(tokenizer) <= len(tokenizer.all_special_ids):
                raise InputError(f"{repository.name} has no tokenizer; save it beside the model")
            network: Network = TextNetwork(
                module, TextEncoder(tokenizer, module), identity, config.run.device
            )
        else:
            encoder = _image_encoder(library, repository, config)
            network = Network(
                module, encoder, identity, output_kind="logits", device=config.run.device
            )
    network.classes = _class_names(module.config.id2label)
    return network


def _takes_text(repository: Repository, config: Config) -> bool:
    settings = repository.settings("config.json")
    if any(key.endswith("Classification") for key in settings.get("auto_map", {})):
        raise InputError(
            f"{repository.name} needs its own code, which is never run; "
            "build it in a [model] factory"
        )
    architecture = (settings.get("architectures") or ["model of no stated kind"])[0]
    takes_text = architecture.endswith("ForSequenceClassification")
    if not takes_text and "ForImageClassification" not in architecture:
        raise InputError(f"{repository.name} is a {architecture}, not an image or text classifier")
    if takes_text and config.data.text is None:
        raise InputError(f"{repository.name} classifies texts: name their column in [data] text")
    if takes_text and config.model.preprocess is not None:
        raise InputError(f"remove [model.preprocess]: {repository.name} classifies texts")
    return bool(takes_text)


def _module(library: Any, repository: Repository, takes_text: bool) -> Any:
    auto = getattr(library, f"AutoModelFor{'Sequence' if takes_text else 'Image'}Classification")
    module, report = auto.from_pretrained(
        repository.folder,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        **_NO_CODE,
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{repository.name} has no weights for {listing(missing, 3)}, which would be random"
        )
    problem, outputs = module.config.problem_type, module.config.num_labels
    # With one output the library trains a regression, unless it is told to use a sigmoid.
    if problem == "regression" or (outputs == 1) != (problem == "multi_label_classification"):
        kind = "several labels a case" if outputs > 1 and problem != "regression" else "a number"
        raise InputError(f"{repository.name} predicts {kind}, not one class of several")
    return module


def _class_names(id2label: dict[int, str]) -> list[str] | None:
    names = [id2label[index] for index in range(len(id2label))]
    if len(names) == 1 or names == [f"LABEL_{index}" for index in range(len(names))]:
        return None
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({at})" for at, name in enumerate(names)]


def _image_encoder(library: Any, repository: Repository, config: Config) -> ImageEncoder:
    if not (repository.folder / "preprocessor_config.json").is_file():
        if config.model.preprocess is None:
            raise InputError(
                f"{repository.name} has no preprocessor_config.json; give [model.preprocess]"
            )
        return ImageEncoder(config.model.preprocess)
    processor = library.AutoImageProcessor.from_pretrained(
        repository.folder, backend="pil", **_NO_CODE
    )

    def original(picture: Image.Image) -> Any:
        return processor(picture, return_tensors="pt")["pixel_values"][0]

    return image_encoder(_steps(processor.to_dict()), config, repository.name, original)


def _steps(own: dict[str, Any]) -> dict[str, Any]:
    steps: dict[str, Any] = {"crop_rounding": "down"}
    size = own.get("size") or {}
    if own.get("do_resize"):
        shorter = size.get("shortest_edge")
        steps["resize"] = shorter or [size.get("height"), size.get("width")]
        steps["interpolation"] = Image.Resampling(own["resample"]).name.lower()
        if shorter and own.get("crop_pct"):  # ConvNeXt's rule, which ResNet and RegNet share
            cropped = {"resize": int(shorter / own["crop_pct"]), "crop": shorter}
            steps |= cropped if shorter < 384 else {"resize": [shorter, shorter]}
    if own.get("do_center_crop"):
        steps["crop"] = [own["crop_size"]["height"], own["crop_size"]["width"]]
    if own.get("do_normalize"):
        steps |= {key: np.ravel(own[f"image_{key}"]).tolist() for key in ("mean", "std")}
    return steps


@contextmanager
def _quiet(library: Any) -> Iterator[None]:
    """What the library would warn of is either refused here or harmless."""
    logging = library.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
