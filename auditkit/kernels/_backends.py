"""Which implementation of the kernels runs, and the way to the compiled ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from auditkit.kernels import _array_twins, _cpu
from auditkit.kernels._arrays import as_array, as_tensor, call_as
from auditkit.kernels._threads import team

if TYPE_CHECKING:
    import torch

    from auditkit.kernels._cuda import CudaKernels
    from auditkit.kernels._gpus import Gpu

_TWIN = "torch"
_RUNNERS = {runner.name: runner for runner in _cpu.runners()}
_FASTEST = next(iter(_RUNNERS))
_chosen = ContextVar("backend", default=_FASTEST)
_destination = ContextVar("device", default="cpu")


def available_backends() -> list[str]:
    """Name the back ends that this machine can run, fastest first. The last is "torch"."""
    return [*_RUNNERS, _TWIN]


def backend(device: "torch.device | str" = "cpu") -> str:
    """Name the back ends that serve work on a device, such as "cpu-avx512" or "cuda + cpu-avx2".

    For a GPU, every CUDA kernel is first compared with its twin. Those that fail are named.
    """
    kind, chosen = _kind(str(device)), _chosen.get()
    if kind == "cpu" or chosen == _TWIN:
        return chosen
    if (gpu := _gpu(str(device))) is None:
        return f"{chosen} + {_TWIN} (no {kind} kernels are installed)"
    passed, failed = gpu.try_all()
    name = f"cuda + {chosen}" if passed else chosen
    return f"{name} + {_TWIN} (CUDA failed its check for {', '.join(failed)})" if failed else name


@contextmanager
def on_device(device: "torch.device | str") -> Iterator[None]:
    """Inside the block, on this thread, send calls on CPU data to this GPU's CUDA kernels.

    Results come back to the CPU. Calls for which the device has no kernel stay where they are.
    """
    token = _destination.set(str(device))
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


def run(kernel: str, *arguments: Any, has_cuda: bool = True) -> Any:
    """Run a kernel on the back end that serves its first argument."""
    cuda = cuda_for(kernel, arguments[0]) if has_cuda else None
    if cuda is None and (runner := runner_for(arguments[0])):
        return compiled(getattr(runner, kernel), *arguments)
    return in_torch(kernel, cuda, *arguments)


def run_on_arrays(kernel: str, *arguments: Any) -> Any:
    """Run one of the kernels that take arrays alone. They have no CUDA form."""
    if runner := runner_for(arguments[0]):
        return compiled(getattr(runner, kernel), *arguments)
    return getattr(_array_twins, kernel)(*arguments)


def compiled(kernel: Callable[..., Any], *arguments: Any) -> Any:
    return call_as(as_array, partial(kernel, team()), *arguments)


def in_torch(kernel: str, cuda: "CudaKernels | None", *arguments: Any) -> Any:
    """Run the CUDA kernel, or without one the twin."""
    import torch

    from auditkit.kernels import _twins

    with torch.no_grad():
        return call_as(as_tensor, getattr(cuda or _twins, kernel), *arguments)


def runner_for(values: Any) -> _cpu.Runner | None:
    """Give the compiled kernels for an array or a tensor, or None if it goes to the twin."""
    return _RUNNERS.get(_chosen.get()) if _on_cpu(values) else None


def cuda_for(kernel: str, values: Any) -> "CudaKernels | None":
    """Give the CUDA kernels if this call is bound for a GPU on which `kernel` is right."""
    device = _destination.get() if _on_cpu(values) else str(values.device)
    if _chosen.get() == _TWIN or (gpu := _gpu(device)) is None:
        return None
    return None if gpu.fault(kernel, as_tensor(values[:0]).dtype) else gpu.kernels


def _on_cpu(values: Any) -> bool:
    return isinstance(values, np.ndarray) or values.is_cpu


def _kind(device: str) -> str:
    return device.partition(":")[0]


def _gpu(device: str) -> "Gpu | None":
    if _kind(device) != "cuda":
        return None
    import torch

    from auditkit.kernels import _gpus

    index = torch.device(device).index
    return _gpus.open_gpu(torch.cuda.current_device() if index is None else index)
