"""Keep time limits. The work runs in a process of its own, because only that can be stopped.

When a method overruns or dies, a new process takes up the work from the journal.
"""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import cloudpickle

from auditkit.config import RunSpec
from auditkit.engine.journal import Journal
from auditkit.engine.progress import Progress
from auditkit.engine.workbench import Recipe, Workbench
from auditkit.errors import InputError, first_line

Value = TypeVar("Value")

_GRACE_SECONDS = 15
"""What shared work gets beyond the longest limit of a method, since it imports the libraries."""
_SECONDS_BETWEEN_LOOKS = 0.1


class Halted(ChildProcessError):
    """The work as a whole was stopped. The message is a sentence that quotes no data."""


class _MethodStopped(Exception):
    pass


def under_limits(
    work: Callable[[Workbench, Journal], Value],
    recipe: Recipe,
    journal: Journal,
    progress: Progress,
) -> Value:
    """Load the recipe and do the work. If this raises `Halted`, the journal has what was done."""
    try:
        order = cloudpickle.dumps((work, recipe))
    except Exception as error:
        raise InputError(
            f"a time limit needs a model that can be sent to another process: {first_line(error)}"
        ) from error
    clock = _Clock(recipe.config.run)
    while True:
        with suppress(_MethodStopped), _worker() as (process, channel):
            with suppress(ConnectionError):  # `_follow` says how it ended
                channel.send((order, journal))
            value: Value = _follow(process, channel, clock, journal, progress)
            return value


@dataclass
class _Clock:
    run: RunSpec
    started: float = field(default_factory=time.monotonic)
    method: str | None = None
    """The one at work. Between methods, the work is shared."""
    since: float = math.inf
    """When that method started, or when shared work last advanced."""

    def reset(self, method: str | None) -> None:
        self.method, self.since = method, time.monotonic()

    def check(self, stage: str, journal: Journal) -> None:
        now, whole, limits = time.monotonic(), self.run.time_limit, self.run.time_limits
        if whole and now - self.started > whole:
            raise Halted(f"The audit was stopped at its time limit of {whole:g} seconds{stage}.")
        if self.method is not None:
            if now - self.since > (limit := limits.get(self.method, math.inf)):
                why = f"The method was stopped at its time limit of {limit:g} seconds."
                journal.stopped[self.method] = why
                raise _MethodStopped
        elif not whole and now - self.since > (limit := max(limits.values()) + _GRACE_SECONDS):
            raise Halted(
                f"The audit was stopped{stage}, after {limit:g} seconds without progress, which is "
                "past every method's time limit. To allow longer, set [run] time_limit."
            )


def _follow(
    process: "subprocess.Popen[bytes]",
    channel: "Connection[Any, Any]",
    clock: _Clock,
    journal: Journal,
    progress: Progress,
) -> Any:
    clock.method, clock.since, stage = None, math.inf, ""
    with ExitStack() as shown:
        for kind, content in _messages(process, channel):
            match kind:
                case "done":
                    return content
                case "refused":
                    raise InputError(content)
                case "loaded":
                    journal.outline = content
                case "kept":
                    journal.keep(*content)
                case "method":
                    clock.reset(content)
                case "stage":
                    shown.close()
                    stage = f", in the step “{content}”" if content else ""
                    if content:
                        shown.enter_context(progress.stage(content))
            if kind is not None and clock.method is None:
                clock.reset(None)
            clock.check(stage, journal)
        ending = f"ended with status {process.poll()}"
        if clock.method is None:
            raise Halted(f"The process that runs the model {ending}{stage}.")
        journal.stopped[clock.method] = f"The method's process {ending}, and gave no result."
        raise _MethodStopped


def _messages(
    process: "subprocess.Popen[bytes]", channel: "Connection[Any, Any]"
) -> Iterator[tuple[str | None, Any]]:
    """Until the process ends. Silence is a message too, of the kind None."""
    # The channel alone would not tell: a process that the model started can keep it open.
    while process.poll() is None or channel.poll():
        try:
            yield channel.recv() if channel.poll(_SECONDS_BETWEEN_LOOKS) else (None, None)
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            return


@contextmanager
def _worker() -> Iterator[tuple["subprocess.Popen[bytes]", "Connection[Any, Any]"]]:
    ours, theirs = Pipe()
    with (
        ours,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "auditkit.engine.isolation", str(theirs.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        ) as process,
    ):
        try:
            theirs.close()
            yield process, ours
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS, for a group that is gone
                os.killpg(process.pid, signal.SIGKILL)
