"""Threads for work that releases the interpreter lock, such as decoding pictures."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from auditkit.kernels import thread_count

Item = TypeVar("Item")
Value = TypeVar("Value")

_MOST_ITEMS_IN_A_RUN = 32


def on_all_cores(function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """Map in order, on as many threads as the kernels use. The earliest item's error is raised."""
    threads = min(thread_count(), len(items))
    if threads <= 1:
        return [function(item) for item in items]
    size = min(-(-len(items) // (2 * threads)), _MOST_ITEMS_IN_A_RUN)
    runs = [items[start : start + size] for start in range(0, len(items), size)]
    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(lambda run: [function(item) for item in run], runs)
        return [value for run in done for value in run]
