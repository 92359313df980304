"""A GPU's kernels, each of which must agree with its twin before it is used."""

import logging
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from auditkit.kernels import _cpu, _twins
from auditkit.kernels._cuda import CudaKernels

_KERNELS = ("min_distances", "rbf_sums", "head_hvp")
_TOLERANCES = {torch.float32: 2e-5, torch.float64: 1e-12}
# Each width of tile is a kernel of its own.
_SIZES_FOR_EACH_TILE = (10, 50, 125, 150)
_LIBRARY = Path(_cpu.__file__).with_name("libauditkit_cuda.so")


class Gpu:
    def __init__(self, kernels: CudaKernels) -> None:
        self.kernels = kernels
        self._faults: dict[tuple[str, torch.dtype], str | None] = {}

    def fault(self, kernel: str, dtype: torch.dtype) -> str | None:
        """Say why a kernel may not be used, if so. The first call tries it."""
        if (kernel, dtype) not in self._faults:
            self._faults[kernel, dtype] = fault = self._try(kernel, dtype)
            if fault:
                logging.getLogger("auditkit").warning("warning: %s, so it is not used", fault)
        return self._faults[kernel, dtype]

    def try_all(self) -> tuple[list[str], list[str]]:
        """Name the kernels that pass, and those that fail."""
        passed: list[str] = []
        failed: list[str] = []
        for kernel, dtype in product(_KERNELS, _TOLERANCES):
            (failed if self.fault(kernel, dtype) else passed).append(_name(kernel, dtype))
        return passed, failed

    def _try(self, kernel: str, dtype: torch.dtype) -> str | None:
        name = f"the CUDA kernel {_name(kernel, dtype)}"
        for function, arguments in _trials(kernel, dtype):
            try:
                ours = getattr(self.kernels, function)(*arguments)
            except RuntimeError as error:
                return f"{name} did not run ({str(error).splitlines()[0]})"
            if not _agree(ours, getattr(_twins, function)(*arguments)):
                return f"{name} differs from its twin"
        return None


@cache
def open_gpu(index: int) -> Gpu | None:
    """None if the CUDA kernels were not built, or torch drives a GPU of another make."""
    if torch.version.cuda is None or not _LIBRARY.exists():
        return None
    return Gpu(CudaKernels(_LIBRARY, torch.device("cuda", index)))


def _name(kernel: str, dtype: torch.dtype) -> str:
    return f"{kernel} in {str(dtype).removeprefix('torch.')}"


def _agree(ours: Tensor | tuple[Tensor, ...], expected: Any) -> bool:
    if isinstance(ours, tuple):
        return all(map(_agree, ours, expected))
    return bool(
        (ours - expected).abs().max() <= _TOLERANCES.get(ours.dtype, 0) * expected.abs().max()
    )


def _trials(kernel: str, dtype: torch.dtype) -> list[tuple[str, tuple[Any, ...]]]:
    """Sizes that fill several tiles and leave the last ones ragged."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=dtype, generator=generator, device="cpu")

    prototypes, long = normal(140, 77), normal(5001, 3)
    if kernel == "min_distances":
        searches = [(normal(3, size, 77), prototypes) for size in _SIZES_FOR_EACH_TILE]
        _, winners = _twins.min_distances(*searches[-1])
        return [
            *((kernel, search) for search in searches),
            (kernel, (long[None], normal(5, 3))),
            ("min_distances_backward", (*searches[-1], winners, normal(3, 140))),
        ]
    if kernel == "rbf_sums":
        return [
            (kernel, (normal(150, 77), prototypes, 0.01, normal(140))),
            (kernel, (normal(5, 3), long, 0.5, None)),
        ]
    head = normal(140, 131), normal(140, 5).softmax(1)
    return [
        *(
            (kernel, (*head, normal(size // 5, 5, 132), normal(140), True, 0.1))
            for size in _SIZES_FOR_EACH_TILE
        ),
        (kernel, (long, normal(len(long), 1).sigmoid(), normal(2, 1, 3), None, False, 0.0)),
    ]
