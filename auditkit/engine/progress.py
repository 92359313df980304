"""How the engine reports progress."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


class Progress:
    """Shows nothing. The command line overrides both methods."""

    @contextmanager
    def stage(self, label: str) -> Iterator[None]:
        """Wrap one step of the audit, such as a method."""
        yield

    def track(self, items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
        """Pass on the items of a loop within a stage."""
        return items
