"""Argument checks that the kernels share."""

import math
from typing import Any

import numpy as np

from auditkit.kernels._arrays import is_tensor


def check_tensors(**arguments: tuple[Any, str]) -> None:
    """Check that arrays or tensors share a kind, a float type and a device, and fit their patterns.

    A pattern has a letter for each axis, and one letter is one size throughout.
    """
    sizes: dict[str, int] = {}
    first: Any = None
    for name, (tensor, pattern) in arguments.items():
        if tensor is None and name == "weights":
            continue
        if not (isinstance(tensor, np.ndarray) or is_tensor(tensor)):
            raise TypeError(
                f"{name} must be a torch tensor or a numpy array, not {type(tensor).__name__}"
            )
        if first is None:
            first = tensor
            if not _is_float(tensor):
                raise TypeError(f"{name} must be float32 or float64, not {tensor.dtype}")
        elif tensor.device != first.device or tensor.dtype != first.dtype:
            raise TypeError(
                f"{name} is {_describe(tensor)}, but {next(iter(arguments))} is {_describe(first)}"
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


def _is_float(tensor: Any) -> bool:
    if is_tensor(tensor):
        return str(tensor.dtype) in ("torch.float32", "torch.float64")
    return tensor.dtype in (np.float32, np.float64)


def _describe(tensor: Any) -> str:
    return f"{tensor.dtype} on {tensor.device}" if is_tensor(tensor) else f"numpy's {tensor.dtype}"
