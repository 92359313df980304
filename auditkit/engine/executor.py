"""Where shards of work run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from auditkit.engine.progress import Progress

Shard = TypeVar("Shard")
Value = TypeVar("Value")


class Executor:
    """Runs them here, one after another, unless `elsewhere` is set."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.elsewhere: Callable[..., Iterable[Any]] | None = None

    @contextmanager
    def only_here(self, applies: bool) -> Iterator[None]:
        elsewhere = self.elsewhere
        self.elsewhere = None if applies else elsewhere
        try:
            yield
        finally:
            self.elsewhere = elsewhere

    def map(
        self, function: Callable[[Shard], Value], shards: Sequence[Shard], label: str
    ) -> list[Value]:
        run: Callable[..., Iterable[Any]] = (
            self.elsewhere if self.elsewhere and len(shards) > 1 else map
        )
        return list(self.progress.track(run(function, shards), len(shards), label))
