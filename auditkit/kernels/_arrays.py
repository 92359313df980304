"""Between numpy arrays and torch tensors, which share their memory where they can."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Values = TypeVar("Values", "Tensor", NDArray[Any])


def is_tensor(value: object) -> "TypeGuard[Tensor]":
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(value: Any) -> Any:
    """As the extension takes it. Anything but an array or a tensor is left as it is."""
    if isinstance(value, np.ndarray):
        return value if value.flags.c_contiguous and value.flags.aligned else value.copy()
    return value.contiguous().numpy(force=True) if is_tensor(value) else value


def as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    import torch

    return torch.from_numpy(as_array(value) if value.flags.writeable else value.copy())


def call_as(convert: Callable[[Any], Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """Call with converted arguments, and give the results in the first argument's kind."""
    # What is passed twice stays one object, by which a kernel knows that it may use symmetry.
    distinct = {id(argument): argument for argument in arguments}
    converted = {key: convert(argument) for key, argument in distinct.items()}
    results = function(*(converted[id(argument)] for argument in arguments))
    back = as_array if isinstance(arguments[0], np.ndarray) else as_tensor
    return tuple(map(back, results)) if isinstance(results, tuple) else back(results)
