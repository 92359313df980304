"""Memory that one batch frees, kept for the next."""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def keep_freed_memory() -> None:
    """Let glibc reuse blocks of up to 32 MiB, and hold up to 256 MiB of them (mallopt(3)).

    Otherwise it maps each batch's arrays afresh, which takes a sixth to a quarter of the time.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        library.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
