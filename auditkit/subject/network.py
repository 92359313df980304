"""Torch modules as models: encoding, logits, layers and the linear head."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from auditkit.config import Preprocess
from auditkit.digests import combined_digest
from auditkit.errors import InputError
from auditkit.evidence.manifest import ModelIdentity
from auditkit.subject.arrays import Batch, Floats, Indices
from auditkit.subject.devices import usable_device
from auditkit.subject.head import LinearHead
from auditkit.subject.heap import keep_freed_memory
from auditkit.subject.model import Model, Outputs
from auditkit.subject.preprocess import ImageEncoder
from auditkit.subject.scored import from_amounts

Encoded = Tensor | Mapping[str, Tensor] | Sequence[Tensor]
"""A module's input: one tensor, keyword arguments or positional arguments."""

_FLOATS_IN_A_BATCH = 1 << 22
_FEWEST_CASES_ON_A_CPU = 8
_FEWEST_CASES_ON_A_GPU = 32
_LARGE_PICTURE = 64


class Network(Model):
    """Owns its module, which stays in evaluation mode with gradients off.

    A loader must hand over a copy of any module that the user still holds.
    """

    takes_channels_last = False
    """Convolutions run faster in that memory format, but a module that calls `view` fails."""

    def __init__(
        self,
        module: nn.Module,
        encoder: Callable[[Batch], Encoded],
        identity: ModelIdentity,
        *,
        output_kind: Literal["logits", "probabilities"] | None = None,
        device: str = "cpu",
    ) -> None:
        keep_freed_memory()
        self.device = usable_device(device)
        self.module = module.eval().requires_grad_(False).to(self.device)
        self.identity = identity
        self.set_encoder(encoder)
        self.output_kind = output_kind
        self.layers: dict[str, tuple[int, ...]] = {}
        """The modules that run once and give a tensor, as they finish, with one case's shape."""

    @property
    def network(self) -> "Network":
        return self

    @property
    def preprocess(self) -> Preprocess | None:
        """The steps in effect; None for tables, texts and the user's own encoder."""
        return self.encoder.preprocess if isinstance(self.encoder, ImageEncoder) else None

    def set_encoder(self, encoder: Callable[[Batch], Encoded]) -> None:
        """For loaders. Image preprocessing becomes part of the model's identity."""
        self.encoder = encoder
        if isinstance(encoder, ImageEncoder):
            digest, steps = self.identity.digest, encoder.preprocess.model_dump()
            self.identity = self.identity.model_copy(
                update={
                    "digest": digest and combined_digest(digest, steps),
                    "facts": self.identity.facts | {"Preprocessing": encoder.describe()},
                }
            )

    def encode(self, batch: Batch, laid_out: bool = False) -> Encoded:
        """With `laid_out`, pictures come as that method would give them, without its copy."""
        if isinstance(self.encoder, ImageEncoder):
            return self._place(self.encoder(batch, laid_out and self.takes_channels_last))
        return self._place_all(self.encoder(batch))

    def view(self, batch: Sequence[Image]) -> list[Image]:
        """New RGB pictures as the model sees them: resized and cropped, but not normalised.

        Under the user's own encoder they are the pictures that the encoder is given.
        """
        if isinstance(self.encoder, ImageEncoder):
            return self.encoder.view(batch)
        return [image.copy() for image in batch]

    def encode_view(self, images: Sequence[Image], laid_out: bool = False) -> Encoded:
        """Encode pictures from `view`, changed or not, with no second resize or crop."""
        if isinstance(self.encoder, ImageEncoder):
            is_last = laid_out and self.takes_channels_last
            return self._place(self.encoder.encode_view(images, is_last))
        return self.encode(images)

    def forward(self, encoded: Encoded) -> Tensor:
        """Differentiable logits ``[cases, classes]``. A single output z becomes ``[0, z]``.

        A regression gives its amounts as they are, ``[cases, 1]``.
        """
        return self._to_logits(self._call(encoded))

    def laid_out(self, encoded: Encoded) -> Encoded:
        """The same input, in the memory format on which `forward` is fastest."""
        if self.takes_channels_last and isinstance(encoded, Tensor):
            return encoded.contiguous(memory_format=torch.channels_last)
        return encoded

    def layer(self, name: str) -> nn.Module:
        if name not in self.layers:
            raise InputError(
                f"the model has no usable layer {name!r}; its layers are {', '.join(self.layers)}"
            )
        return self.module.get_submodule(name)

    @contextmanager
    def intercept(self, name: str, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Pass a layer's output through `edit`. The network goes on with a copy of the result."""

        def hook(_module: nn.Module, _inputs: Any, output: Any) -> Any:
            # The copy keeps a later in-place ReLU from changing what the caller saw.
            edited = edit(_first_tensor(output)).clone()
            return edited if isinstance(output, Tensor) else (edited, *output[1:])

        with self.layer(name).register_forward_hook(hook):
            yield

    @contextmanager
    def watching(self, name: str, places: Indices) -> Iterator[list[Floats]]:
        """Collect a layer's output for some cases of each batch, and leave the pass as it is."""
        seen: list[Floats] = []

        def hook(_module: nn.Module, _inputs: Any, output: Any) -> None:
            seen.append(np.ascontiguousarray(_to_numpy(_first_tensor(output)[places.tolist()])))

        with self.layer(name).register_forward_hook(hook):
            yield seen

    @property
    def ignores_hooks(self) -> bool:
        """Torch's own transformer leaves its fused path when it is hooked, and rounds otherwise."""
        return not any(isinstance(m, nn.TransformerEncoderLayer) for m in self.module.modules())

    def outputs(self, batch: Batch, layers: Sequence[str] = ()) -> Outputs:
        activations: dict[str, Tensor] = {}
        head_inputs: list[Tensor] = []
        with torch.no_grad(), ExitStack() as hooks:
            for name in layers:
                hooks.enter_context(self.intercept(name, _recorder(activations, name)))
            if self.head is not None and self.head.layer is not None:
                hooks.enter_context(
                    self.module.get_submodule(self.head.layer).register_forward_pre_hook(
                        lambda _module, inputs: head_inputs.append(inputs[0].clone())
                    )
                )
            logits = self.forward(self.encode(batch, laid_out=not layers)).double().cpu()
        embeddings = _to_numpy(head_inputs[0].flatten(1)) if head_inputs else None
        if self.task == "regression":
            return replace(from_amounts(logits.numpy(), embeddings), activations=activations)
        return Outputs(logits.softmax(1).numpy(), logits.numpy(), embeddings, activations)

    def prepare(self, sample: Batch) -> None:
        """Run once, to learn the layers, whether the outputs are logits, and the head."""
        calls: dict[str, list[torch.Size | None]] = {}
        linear: dict[str, Tensor] = {}

        def record(name: str) -> Callable[..., None]:
            def hook(module: nn.Module, _inputs: Any, output: Any) -> None:
                first = output[0] if isinstance(output, tuple) and output else output
                is_usable = isinstance(first, Tensor) and first.is_floating_point()
                is_usable = is_usable and first.shape[:1] == (len(sample),)
                calls.setdefault(name, []).append(first.shape[1:] if is_usable else None)
                if is_usable and isinstance(module, nn.Linear) and first.ndim > 1:
                    linear.clear()  # only the last can be the head
                    linear[name] = first.flatten(1).clone()

            return hook

        with torch.no_grad(), ExitStack() as hooks:
            for name, module in self.module.named_modules():
                hooks.enter_context(module.register_forward_hook(record(name)))
            raw = self._call(self.encode(sample))
        if len(raw) != len(sample):
            raise InputError(f"the model gave {len(raw)} outputs for {len(sample)} cases")
        self.takes_channels_last = self.takes_channels_last or self._gains_by_layout(sample, raw)
        seen = {name: shape for name, (shape, *again) in calls.items() if not again}
        shapes = {name: shape for name, shape in seen.items() if shape is not None}
        self.layers = {name: tuple(shape) for name, shape in shapes.items() if name}
        widest = max((shape.numel() for shape in shapes.values()), default=1)
        fewest = _FEWEST_CASES_ON_A_CPU if self.device.type == "cpu" else _FEWEST_CASES_ON_A_GPU
        self.batch_size = int(np.clip(_FLOATS_IN_A_BATCH // widest, fewest, Model.batch_size))
        last = next((name for name in linear if name in shapes), None)
        scores = linear[last] if last is not None and linear[last].shape == raw.shape else None
        if self.task == "regression":
            is_head = scores is not None and torch.equal(scores, raw)
        else:
            self.output_kind = self.output_kind or _output_kind(raw, scores)
            is_head = scores is not None and _agree(scores, self._to_logits(raw))
        if last is not None and scores is not None and is_head:
            layer = self.module.get_submodule(last)
            assert isinstance(layer, nn.Linear)
            bias = None if layer.bias is None else _to_numpy(layer.bias.double())
            if layer.out_features == scores.shape[1]:
                self.head = LinearHead(_to_numpy(layer.weight.double()), bias, last)

    def _gains_by_layout(self, sample: Batch, raw: Tensor) -> bool:
        """Whether these are large colour pictures, which score the same with channels last."""
        if self.preprocess is None or self.device.type != "cpu" or len(sample) < 2:
            return False
        pictures = self.encode(sample)
        assert isinstance(pictures, Tensor)
        if pictures.shape[1] == 1 or min(pictures.shape[2:]) < _LARGE_PICTURE:
            return False
        try:
            with torch.no_grad():
                again = self._call(pictures.contiguous(memory_format=torch.channels_last))
        except RuntimeError:
            return False
        return torch.allclose(again, raw, rtol=1e-4, atol=1e-4)

    def _place_all(self, encoded: Encoded) -> Encoded:
        if isinstance(encoded, Tensor):
            return self._place(encoded)
        if isinstance(encoded, Mapping):
            return {name: self._place(part) for name, part in encoded.items()}
        return [self._place(part) for part in encoded]

    def _place(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.to(self.device)
        dtypes = (p.dtype for p in self.module.parameters() if p.is_floating_point())
        return tensor.to(self.device, next(dtypes, torch.float32))

    def _call(self, encoded: Encoded) -> Tensor:
        if isinstance(encoded, Tensor):
            output = self.module(encoded)
        elif isinstance(encoded, Mapping):
            output = self.module(**encoded)
        else:
            output = self.module(*encoded)
        raw = _first_tensor(output["logits"] if isinstance(output, Mapping) else output)
        if raw.ndim not in (1, 2):
            raise InputError(
                f"the model's output has shape {list(raw.shape)}: it is no classifier or regression"
            )
        return raw[:, None] if raw.ndim == 1 else raw

    def _to_logits(self, raw: Tensor) -> Tensor:
        if self.task == "regression":
            return raw
        if self.output_kind != "probabilities":
            return _two_sided(raw)
        if raw.shape[1] == 1:
            raw = torch.cat([1 - raw, raw], dim=1)
        return raw.clamp_min(torch.finfo(raw.dtype).tiny).log()


def _first_tensor(output: Any) -> Tensor:
    first: Tensor = output if isinstance(output, Tensor) else output[0]
    return first


def _recorder(activations: dict[str, Tensor], name: str) -> Callable[[Tensor], Tensor]:
    def record(output: Tensor) -> Tensor:
        activations[name] = output
        return output

    return record


def _to_numpy(tensor: Tensor) -> Floats:
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32)).numpy()


def _two_sided(scores: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores


def _agree(scores: Tensor, logits: Tensor) -> bool:
    """Whether a layer's scores give the model's probabilities, small ones included."""
    ours, theirs = (side.double().softmax(1) for side in (_two_sided(scores), logits))
    return torch.allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def _output_kind(raw: Tensor, scores: Tensor | None) -> Literal["logits", "probabilities"]:
    """Tell logits from probabilities, or refuse where a few cases cannot."""
    in_unit_range = bool(((raw >= 0) & (raw <= 1)).all())
    if not in_unit_range or (scores is not None and torch.equal(raw, scores)):
        return "logits"
    if raw.shape[1] > 1 and bool(((raw.sum(1) - 1).abs() < 1e-2).all()):
        return "probabilities"
    if raw.shape[1] == 1 and scores is not None and torch.allclose(raw, scores.sigmoid()):
        return "probabilities"
    raise InputError(
        "the model's outputs lie between 0 and 1, but may not be probabilities: "
        'set [model] outputs = "logits" or "probabilities"'
    )
