"""Which implementation of the kernels runs, and the way to the compiled ones."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from auditkit.kernels import _cpu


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


def available_backends() -> list[str]:
    """Name the back ends that this machine can run, fastest first. The last is "torch"."""
    return [*_RUNNERS, _TWIN]


def backend() -> str:
    """Name the back end that CPU tensors go to now, such as "cpu-avx512"."""
    return _chosen.get()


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
    return _RUNNERS.get(backend()) if tensor.is_cpu else None


def as_array(tensor: Tensor | None) -> Any:
    """Share a tensor's memory with the extension, copying only if it is not contiguous."""
    return None if tensor is None else tensor.contiguous().numpy(force=True)
