"""Which implementation of the kernels runs, and the way to the compiled ones."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from auditkit.kernels import _cpu, _gpus
from auditkit.kernels._cuda import CudaKernels


def _torch_thread_launcher() -> int:
    """Find the OpenMP runtime that torch uses: linking one could bring a second pool of threads."""
    if not torch.backends.openmp.is_available():
        return 0
    launch = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    return ctypes.cast(launch, ctypes.c_void_p).value or 0


_TWIN = "torch"
_RUNNERS = {runner.name: runner for runner in _cpu.runners(_torch_thread_launcher())}
_FASTEST = next(iter(_RUNNERS))
_chosen = ContextVar("backend", default=_FASTEST)
_destination: ContextVar[torch.device | None] = ContextVar("device", default=None)


def available_backends() -> list[str]:
    """Name the back ends that this machine can run, fastest first. The last is "torch"."""
    return [*_RUNNERS, _TWIN]


def backend(device: torch.device | str = "cpu") -> str:
    """Name the back ends that serve work on a device, such as "cpu-avx512" or "cuda + cpu-avx2".

    For a GPU, every CUDA kernel is first compared with its twin. Those that fail are named.
    """
    device, chosen = torch.device(device), _chosen.get()
    if device.type == "cpu" or chosen == _TWIN:
        return chosen
    if (gpu := _gpu(device)) is None:
        return f"{chosen} + {_TWIN} (no {device.type} kernels are installed)"
    passed, failed = gpu.try_all()
    name = f"cuda + {chosen}" if passed else chosen
    return f"{name} + {_TWIN} (CUDA failed its check for {', '.join(failed)})" if failed else name


@contextmanager
def on_device(device: torch.device | str) -> Iterator[None]:
    """Inside the block, on this thread, send calls on CPU tensors to this GPU's CUDA kernels.

    Results come back to the CPU. Calls for which the device has no kernel stay where they are.
    """
    token = _destination.set(torch.device(device))
    try:
        yield
    finally:
        _destination.reset(token)


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force one of `available_backends()` inside the block, on this thread."""
    if name not in available_backends():
        raise ValueError(f"this machine cannot run {name!r}, only {available_backends()}")
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def runner_for(tensor: Tensor) -> _cpu.Runner | None:
    """Give the compiled kernels for this tensor, or None if it goes to the twin."""
    return _RUNNERS.get(_chosen.get()) if tensor.is_cpu else None


def cuda_for(kernel: str, tensor: Tensor) -> CudaKernels | None:
    """Give the CUDA kernels if this call is bound for a GPU on which `kernel` is right."""
    device = _destination.get() if tensor.is_cpu else tensor.device
    if device is None or _chosen.get() == _TWIN or (gpu := _gpu(device)) is None:
        return None
    return None if gpu.fault(kernel, tensor.dtype) else gpu.kernels


def _gpu(device: torch.device) -> _gpus.Gpu | None:
    if device.type != "cuda":
        return None
    return _gpus.open_gpu(torch.cuda.current_device() if device.index is None else device.index)


def as_array(tensor: Tensor | None) -> Any:
    """Share a tensor's memory with the extension, copying only if it is not contiguous."""
    return None if tensor is None else tensor.contiguous().numpy(force=True)
