"""What all commands share: printing and progress."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from auditkit.engine.progress import Item, Progress
from auditkit.wording import printable

if TYPE_CHECKING:
    from rich.progress import TaskID


def say(line: str = "", err: bool = False) -> None:
    typer.echo(printable(line), err=err)


class _Log(Progress):
    """Plain lines, for a file or a build log."""

    @contextmanager
    def stage(self, label: str) -> Iterator[None]:
        say(f"{label} ...", err=True)
        yield


class _Bars(Progress):
    def __init__(self) -> None:
        from rich import console, progress

        self._display = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
        )

    @contextmanager
    def stage(self, label: str) -> Iterator[None]:
        started = time.perf_counter()
        with self._display, self._task(label, None):
            yield
        say(f"{time.perf_counter() - started:6.1f} s  {label}", err=True)

    def track(self, items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
        with self._task(f"  {label}", total) as task:
            for item in items:
                yield item
                self._display.advance(task)

    @contextmanager
    def _task(self, label: str, total: int | None) -> Iterator["TaskID"]:
        task = self._display.add_task(printable(label), total=total)
        try:
            yield task
        finally:
            self._display.remove_task(task)


def progress() -> Progress:
    """Bars on a terminal, and plain lines anywhere else."""
    return _Bars() if sys.stderr.isatty() else _Log()
