"""Convolutional backbones, described so that they can be rebuilt offline from a model file."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from pydantic import JsonValue
from torch import Tensor, nn

from auditkit.plugin import InputError, Settings, first_line, listing, require_extra

Factory = Callable[[], object]

SMALL = "small"

_TIMM_HEADS = ("fc", "classifier", "head", "pre_logits")
# Other types can name further models or kernels, which the library would fetch.
_TRANSFORMERS_TYPES = ("resnet", "regnet", "convnext", "convnextv2", "mobilenet_v2")


class Architecture(Settings):
    library: Literal["auditkit", "timm", "transformers", "factory"]
    name: str
    options: dict[str, JsonValue] = {}


class TimmFeatures(nn.Module):
    def __init__(self, net: Any) -> None:
        super().__init__()
        if getattr(net, "output_fmt", "NCHW") != "NCHW":
            raise InputError(f"{type(net).__name__} is not a convolutional backbone")
        for name, _ in net.named_children():
            if name in _TIMM_HEADS:
                setattr(net, name, nn.Identity())
        self.net = net

    def forward(self, pictures: Tensor) -> Tensor:
        maps: Tensor = self.net.forward_features(pictures)
        return maps


class TransformersFeatures(nn.Module):
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, pictures: Tensor) -> Tensor:
        maps: Tensor = self.net(pictures, return_dict=True).last_hidden_state
        return maps


def small_network(width: int) -> nn.Module:
    """For pictures of 28 to 64 pixels. A patch sees 18 × 18 of them. Model files rely on it."""
    layers: list[nn.Module] = []
    channels = 3
    for times, pooled in [(1, True), (2, True), (4, False)]:
        convolution = nn.Conv2d(channels, channels := times * width, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU()]
        layers += [nn.MaxPool2d(2)] if pooled else []
    return nn.Sequential(*layers)


def build(architecture: Architecture, factory: Factory | None = None) -> nn.Module:
    """With fresh weights. Only a factory runs the user's code, and nothing is fetched."""
    name, options = architecture.name, architecture.options
    match architecture.library:
        case "auditkit":
            return small_network(int(str(options["width"])))
        case "timm":
            timm = require_extra("timm", "hub")
            if ":" in name or not timm.is_model(name):
                raise InputError(f"timm has no architecture {name!r}")
            return TimmFeatures(timm.create_model(name, pretrained=False))
        case "transformers":
            if name not in _TRANSFORMERS_TYPES:
                raise InputError(
                    f"{name!r} is not among the convolutional backbones that are read from "
                    f"transformers: {listing(_TRANSFORMERS_TYPES)}"
                )
            library = require_extra("transformers", "hub")
            config = library.AutoConfig.for_model(name, **_own_options(name, options))
            return TransformersFeatures(library.AutoModel.from_config(config))
        case "factory":
            return _from_factory(factory, name)


def from_classifier(classifier: Any, sample: Tensor) -> tuple[Architecture, nn.Module]:
    """The backbone of a timm or transformers model, rebuilt as it will be from a model file."""
    original: nn.Module
    if hasattr(classifier, "pretrained_cfg"):
        architecture = Architecture(library="timm", name=classifier.pretrained_cfg["architecture"])
        backbone, original = build(architecture), TimmFeatures(classifier)
    else:
        name = classifier.config.model_type
        options = _own_options(name, classifier.config.to_dict())
        architecture = Architecture(library="transformers", name=name, options=options)
        backbone, original = build(architecture), TransformersFeatures(classifier.base_model)
    output_channels(original, sample)
    try:
        backbone.eval().load_state_dict(original.state_dict())
        torch.testing.assert_close(backbone(sample), original(sample), rtol=1e-4, atol=1e-4)
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"this model differs from the standard {architecture.name}; build it in a factory, "
            "as in --backbone net.py:build"
        ) from error
    return architecture, backbone


@torch.no_grad()
def output_channels(backbone: nn.Module, sample: Tensor) -> int:
    try:
        maps = backbone.eval()(sample)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"the backbone does not take pictures of shape {list(sample.shape[1:])}: "
            f"{first_line(error)}"
        ) from error
    if not isinstance(maps, Tensor) or maps.ndim != 4:
        raise InputError(
            "the backbone must be convolutional, and give [pictures, channels, height, width]"
        )
    if min(maps.shape[2:]) < 2:
        raise InputError(
            "the backbone reduces a picture to a single patch; give a larger --size, or use "
            f"--backbone {SMALL}"
        )
    return maps.shape[1]


def _own_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Those that shape the architecture, without the settings that every model has."""
    library = require_extra("transformers", "hub")
    own = library.AutoConfig.for_model(name).to_dict().keys()
    own -= {*library.PreTrainedConfig().to_dict(), "stage_names"}
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in options.items()
        if key in own and not key.startswith("_")
    }


def _from_factory(factory: Factory | None, name: str) -> nn.Module:
    if factory is None:
        raise InputError(
            f"the backbone comes from the code {name!r}: give that as [model] factory, and this "
            "file as [model] weights"
        )
    try:
        module = factory()
    except Exception as error:
        raise InputError(f"{name} raised {type(error).__name__}: {first_line(error)}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} returned a {type(module).__name__}, not a torch module")
    return module
