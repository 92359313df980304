"""The CUDA kernels: how their work is cut into blocks, and their launch on torch's stream."""

import ctypes
import math
import struct
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

_BLOCKS_FOR_A_MULTIPROCESSOR = 4
_MOST_PARTIAL_SUMS = 1 << 26
_CENTRE_SAMPLE = 31


class CudaKernels:
    """Each method takes and returns what its twin does, with the tensors on any device."""

    def __init__(self, library: Path, device: torch.device) -> None:
        self.device = device
        self._library = ctypes.CDLL(str(library))
        self._rows: int = self._library.tile_rows()
        self._columns: int = self._library.tile_columns()

    def min_distances(self, patches: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
        (images, count, width), amount = patches.shape, len(prototypes)
        groups = images * _divide_up(amount, self._columns)
        size, segments = self._segments(count, self._rows, groups)
        distances = self._empty(torch.float64, images, segments, amount)
        winners = self._empty(torch.int64, images, segments, amount)
        tensors = patches, prototypes, _centre(prototypes), distances, winners
        self._launch("min_distances", groups * segments, *tensors, count, amount, width, size)
        if segments > 1:
            distances, segment = distances.min(dim=1, keepdim=True)
            winners = winners.gather(1, segment)
        return distances.squeeze(1).to(patches), winners.squeeze(1).to(patches.device)

    def min_distances_backward(
        self, patches: Tensor, prototypes: Tensor, winners: Tensor, upstream: Tensor
    ) -> tuple[Tensor, Tensor]:
        tensors = [self._here(tensor) for tensor in (patches, prototypes, upstream)]
        sizes = (*patches.shape[:2], *prototypes.shape)

        def gradient(kernel: str, of: Tensor, *indices: Tensor) -> Tensor:
            result = self._empty(of.dtype, *of.shape)
            blocks = _divide_up(of.numel(), self._columns)
            self._launch(kernel, blocks, *tensors, *indices, result, *sizes)
            return result.to(of.device)

        winners = self._here(winners)
        return (
            gradient("patch_gradients", patches, *winners.sort(dim=1, stable=True)),
            gradient("prototype_gradients", prototypes, winners),
        )

    def rbf_sums(
        self, points: Tensor, others: Tensor, gamma: float, weights: Tensor | None
    ) -> Tensor:
        groups = _divide_up(len(points), self._columns)
        size, segments = self._segments(len(others), self._rows, groups)
        sums = self._empty(torch.float64, segments, len(points))
        weights = others.new_ones(len(others)) if weights is None else weights
        tensors = points, others, weights, _centre(others), sums
        sizes = len(points), *others.shape, size
        self._launch("rbf_sums", groups * segments, *tensors, *sizes, gamma / math.log(2))
        return sums.sum(dim=0).to(points)

    def head_hvp(
        self,
        features: Tensor,
        probabilities: Tensor,
        vectors: Tensor,
        weights: Tensor | None,
        bias: bool,
        damping: float,
    ) -> Tensor:
        if vectors.numel() == 0:
            return vectors.clone()
        (count, width), (amount, classes, _) = features.shape, vectors.shape
        group_size = min(amount, max(1, self._rows // classes))
        groups = _divide_up(amount, group_size)
        most = _MOST_PARTIAL_SUMS // (vectors.numel() + amount * classes * self._columns)
        size, segments = self._segments(count, self._columns, groups, most)
        shares = (features.new_ones(count) if weights is None else weights) / max(count, 1)
        scratch = self._empty(features.dtype, groups * segments, group_size, classes, self._columns)
        sums = self._empty(features.dtype, segments, *vectors.shape)
        vectors = self._here(vectors)
        tensors = features, probabilities, shares, vectors, scratch, sums
        sizes = count, width, width + bias, classes, amount, group_size, size
        self._launch("head_hvp", groups * segments, *tensors, *sizes)
        return sums.sum(dim=0, dtype=torch.float64).add_(vectors, alpha=damping).to(features)

    def _segments(
        self, count: int, step: int, groups: int, most: float = math.inf
    ) -> tuple[int, int]:
        """Cut `count` into enough runs of whole steps to fill the GPU. Give size and number."""
        blocks = _BLOCKS_FOR_A_MULTIPROCESSOR * self._multiprocessors()
        wanted = int(max(1, min(most, blocks // max(groups, 1))))
        size = step * max(1, _divide_up(count, wanted * step))
        return size, _divide_up(count, size)

    def _launch(self, kernel: str, blocks: int, first: Tensor, *rest: Tensor | float) -> None:
        """The arguments are the members of the kernel's struct. Outputs come from `_empty`."""
        if blocks == 0:
            return
        # Copies may be freed after the launch: torch reuses them only on this same stream.
        held = [self._here(item) if isinstance(item, Tensor) else item for item in (first, *rest)]
        values = [item.data_ptr() if isinstance(item, Tensor) else item for item in held]
        packed = struct.pack("".join("d" if isinstance(v, float) else "q" for v in values), *values)
        function = getattr(self._library, f"{kernel}_float{8 * first.element_size()}")
        function.restype = ctypes.c_char_p
        error = self._on_stream(
            lambda device, stream: function(
                packed, *map(ctypes.c_int64, (len(packed), blocks)), device, ctypes.c_void_p(stream)
            )
        )
        if error:
            raise RuntimeError(f"the CUDA kernel {kernel} failed: {error.decode()}")

    def _on_stream(self, launch: Callable[[int, int], bytes | None]) -> bytes | None:
        with torch.cuda.device(self.device):
            return launch(self.device.index, torch.cuda.current_stream().cuda_stream)

    def _multiprocessors(self) -> int:
        return int(torch.cuda.get_device_properties(self.device).multi_processor_count)

    def _here(self, tensor: Tensor) -> Tensor:
        return tensor.detach().resolve_neg().to(self.device).contiguous()

    def _empty(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)


def _divide_up(total: int, step: int) -> int:
    return -(-total // step)


def _centre(points: Tensor) -> Tensor:
    """A median of a few points, which a stray value does not drag away. Any centre is correct."""
    if len(points) == 0:
        return points.new_zeros(points.shape[1])
    sample = points.detach()[:: _divide_up(len(points), _CENTRE_SAMPLE)]
    return sample.sort(dim=0).values[len(sample) // 2].nan_to_num(0, 0, 0)
