"""The threads that the CPU kernels run on."""

import ctypes
import os
import sys
from functools import cache
from typing import Any

_FIRST_PROCESS = os.getpid()


def thread_count() -> int:
    """Torch's setting once torch is loaded. Until then `OMP_NUM_THREADS`, or the usable cores."""
    if torch := _loaded_torch():
        return int(torch.get_num_threads())
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if wanted.isdecimal() and int(wanted):
        return int(wanted)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def team() -> tuple[int, int]:
    """The address of the function that lends torch's threads, or 0, and how many to use."""
    torch = _loaded_torch()
    # After a fork, OpenMP would wait for ever for the threads that stayed in the parent.
    may_borrow = torch and os.getpid() == _FIRST_PROCESS
    return _launcher(torch) if may_borrow else 0, thread_count()


def _loaded_torch() -> Any:
    torch = sys.modules.get("torch")
    # Another thread may have only begun to import it.
    return torch if hasattr(torch, "get_num_threads") else None


@cache
def _launcher(torch: Any) -> int:
    """Find the OpenMP runtime that torch uses: linking one could bring a second pool of threads."""
    if not torch._C.has_openmp:
        return 0
    launch = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    return ctypes.cast(launch, ctypes.c_void_p).value or 0
