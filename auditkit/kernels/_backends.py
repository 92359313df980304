"""Which implementation of the kernels runs."""

from collections.abc import Iterator
from contextlib import contextmanager


def available_backends() -> list[str]:
    """Name the back ends that this machine can run, fastest first."""
    return ["torch"]


def backend() -> str:
    """Name the back end that CPU tensors go to now, such as "cpu-avx512"."""
    return "torch"


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force one of `available_backends()` inside the block."""
    if name not in available_backends():
        raise ValueError(f"this machine cannot run {name!r}, only {available_backends()}")
    yield
