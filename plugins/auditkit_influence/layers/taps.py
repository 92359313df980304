"""Catch the input and output of every linear map in a forward pass, without editing the model.

Calls are recognised by their weight and not by their module. So a module that runs twice, a
subclass that pads for itself and the projections inside torch's attention are all found.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_CONVOLUTIONS = (torch.conv1d, torch.conv2d, torch.conv3d)
_ATTENTION = inspect.signature(functional.multi_head_attention_forward)


@dataclass(frozen=True, eq=False)
class Call:
    layer: str
    parameters: tuple[str, ...]
    """The weight's name, and then the bias's if that is a parameter too."""
    inputs: Tensor
    output: Tensor
    convolution: Mapping[str, Any] | None
    """Its arguments, by name."""


class Taps(TorchFunctionMode):
    """Records the calls that use the `wanted` weights. `names` gives parameters' names by id."""

    def __init__(self, names: Mapping[int, str], wanted: Collection[str]) -> None:
        super().__init__()
        self.names, self.wanted = names, wanted
        self.calls: list[Call] = []
        self.used_otherwise: set[str] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:
            return self._attend(_ATTENTION.bind(*args, **kwargs).arguments)
        result = func(*args, **kwargs)
        if func is functional.linear or func in _CONVOLUTIONS:
            given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
            convolution = given if func in _CONVOLUTIONS else None
            return self._tap(
                given["input"], result, given["weight"], given.get("bias"), convolution
            )
        if func is torch.addmm and len(args) == 3 and not kwargs:
            return self._tap(args[1], result, args[2], args[0])
        if isinstance(result, Tensor):
            self.used_otherwise.update(self.names[id(a)] for a in args if id(a) in self.names)
        return result

    def _tap(
        self,
        inputs: Tensor,
        output: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        convolution: Mapping[str, Any] | None = None,
        part: str = "",
    ) -> Tensor:
        name = self.names.get(id(weight))
        if name is None or name not in self.wanted:
            return output
        parameters = (name, self.names[id(bias)]) if id(bias) in self.names else (name,)
        output.requires_grad_()
        # The copies keep a later in-place operation from changing what was recorded.
        self.calls.append(
            Call(name + part, parameters, inputs.detach().clone(), output, convolution)
        )
        return output.clone()

    def _attend(self, given: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        """Project here, where it can be seen, and let torch attend with identity projections."""
        packed, bias = given["in_proj_weight"], given["in_proj_bias"]
        weight, out_bias = given["out_proj_weight"], given["out_proj_bias"]
        identity = torch.eye(weight.shape[1], dtype=weight.dtype, device=weight.device)
        for at, role in enumerate(("query", "key", "value")):
            key = f"{role[0]}_proj_weight"
            own = given[key] if packed is None else packed.chunk(3)[at]
            output = functional.linear(
                given[role], own, None if bias is None else bias.chunk(3)[at]
            )
            whole = own if packed is None else packed
            given[role] = self._tap(given[role], output, whole, bias, part=f" ({role})")
            given[key] = identity
        given |= {"use_separate_proj_weight": True, "out_proj_weight": identity}
        given |= dict.fromkeys(("in_proj_weight", "in_proj_bias", "out_proj_bias"))
        mixed, attention = functional.multi_head_attention_forward(**given)
        return self._tap(
            mixed, functional.linear(mixed, weight, out_bias), weight, out_bias
        ), attention
