"""The way to the CUDA kernels: their memory comes from torch, and they run on torch's stream."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor


@dataclass
class _Plan:
    """What is kept for one shape of call, since a small call takes less time than finding it."""

    function: Callable[[bytes, int], int]
    layout: struct.Struct
    scratch_bytes: int = 0
    """A call with too little scratch memory launches nothing, and says how much it needs."""


class CudaKernels:
    """Each method takes and returns what its twin does, with the tensors on any device."""

    def __init__(self, library: Path, device: torch.device) -> None:
        self.device = device
        self._index = device.index or 0
        self._library = ctypes.CDLL(str(library))
        self._library.last_failure.restype = ctypes.c_char_p
        self._plan = lru_cache(self._new_plan)

    def min_distances(self, patches: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
        (images, count, width), amount = patches.shape, prototypes.shape[0]
        distances = self._empty(patches.dtype, images, amount)
        winners = self._empty(torch.int64, images, amount)
        sizes = images, count, amount, width
        self._launch("min_distances", (patches, prototypes), (distances, winners), sizes)
        return _beside(patches, distances), _beside(patches, winners)

    def min_distances_backward(
        self, patches: Tensor, prototypes: Tensor, winners: Tensor, upstream: Tensor
    ) -> tuple[Tensor, Tensor]:
        of_patches = self._empty(patches.dtype, *patches.shape)
        of_prototypes = self._empty(patches.dtype, *prototypes.shape)
        inputs = patches, prototypes, winners, upstream
        sizes = (*patches.shape[:2], *prototypes.shape)
        self._launch("min_distances_backward", inputs, (of_patches, of_prototypes), sizes)
        return _beside(patches, of_patches), _beside(patches, of_prototypes)

    def rbf_sums(
        self, points: Tensor, others: Tensor, gamma: float, weights: Tensor | None
    ) -> Tensor:
        sums, here = self._empty(points.dtype, points.shape[0]), self._here(points)
        inputs = here, here if others is points else others, weights
        self._launch("rbf_sums", inputs, (sums,), (points.shape[0], *others.shape), gamma)
        return _beside(points, sums)

    def head_hvp(
        self,
        features: Tensor,
        probabilities: Tensor,
        vectors: Tensor,
        weights: Tensor | None,
        bias: bool,
        damping: float,
    ) -> Tensor:
        products = self._empty(features.dtype, *vectors.shape)
        inputs = features, probabilities, vectors, weights
        self._launch("head_hvp", inputs, (products,), (*features.shape, *vectors.shape), damping)
        return _beside(features, products)

    def _launch(
        self,
        call: str,
        inputs: tuple[Tensor, *tuple[Tensor | None, ...]],
        outputs: tuple[Tensor, ...],
        sizes: tuple[int, ...],
        *numbers: float,
    ) -> None:
        """The arguments are the members of the call's struct, in order."""
        # Memory may be freed before the kernels have run: torch reuses it only on this stream.
        held = [tensor if tensor is None else self._here(tensor) for tensor in inputs]
        pointers = [0 if tensor is None else tensor.data_ptr() for tensor in (*held, *outputs)]
        plan = self._plan(call, inputs[0].dtype, sizes, len(pointers), len(numbers))
        while True:
            capacity = plan.scratch_bytes
            scratch = self._empty(torch.uint8, capacity)
            place = self._index, self._stream(), scratch.data_ptr(), capacity
            needed = plan.function(
                plan.layout.pack(*place, *pointers, *sizes, *numbers), plan.layout.size
            )
            if needed < 0:
                failure = self._library.last_failure().decode()
                raise RuntimeError(f"the CUDA kernel {call} failed: {failure}")
            if needed <= capacity:
                return
            plan.scratch_bytes = needed

    def _new_plan(
        self, call: str, dtype: torch.dtype, sizes: tuple[int, ...], pointers: int, numbers: int
    ) -> _Plan:
        function = self._library[f"{call}_float{8 * dtype.itemsize}"]
        function.restype = ctypes.c_int64
        layout = struct.Struct(f"{4 + pointers + len(sizes)}q{numbers}d")
        return _Plan(function, layout)

    def _stream(self) -> int:
        # Torch's own compiled kernels ask this way: `torch.cuda.current_stream` takes microseconds.
        return torch._C._cuda_getCurrentRawStream(self._index)

    def _here(self, tensor: Tensor) -> Tensor:
        if tensor.is_cuda and tensor.is_contiguous() and not tensor.is_neg():
            return tensor
        return tensor.detach().resolve_neg().to(self.device).contiguous()

    def _empty(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.empty(*shape, dtype=dtype, device=self.device)


def _beside(argument: Tensor, result: Tensor) -> Tensor:
    return result.cpu() if argument.is_cpu else result
