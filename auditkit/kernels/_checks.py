"""Argument checks that the kernels share."""

import math

import torch
from torch import Tensor


def check_tensors(**arguments: tuple[Tensor | None, str]) -> None:
    """Check that tensors share a float type and a device, and fit their patterns.

    A pattern has a letter for each axis, and one letter is one size throughout.
    """
    sizes: dict[str, int] = {}
    first = None
    for name, (tensor, pattern) in arguments.items():
        if tensor is None and name == "weights":
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
        if tensor.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"{name} must be float32 or float64, not {tensor.dtype}")
        first = tensor if first is None else first
        if tensor.dtype != first.dtype or tensor.device != first.device:
            raise TypeError(
                f"{name} is {tensor.dtype} on {tensor.device}, "
                f"but {next(iter(arguments))} is {first.dtype} on {first.device}"
            )
        if tensor.ndim != len(pattern) or any(
            sizes.setdefault(axis, size) != size
            for axis, size in zip(pattern, tensor.shape, strict=True)
        ):
            wanted = ", ".join(
                f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in pattern
            )
            raise ValueError(f"{name} must have shape [{wanted}], not {list(tensor.shape)}")


def check_gamma(gamma: float) -> float:
    if not 0 <= gamma < math.inf:
        raise ValueError(f"gamma must be finite and not negative, not {gamma}")
    return float(gamma)
