"""Run the user's model and the plugins in a child process.

Each side imports its own libraries, on a core of its own. And whatever the user's code or a plugin
does there, even ``os._exit(0)``, only the parent chooses the exit code.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from auditkit.errors import InputError

Value = TypeVar("Value")
Work = Callable[[], Value]

_SECONDS_TO_STOP = 3
_SECONDS_BETWEEN_LOOKS = 0.5


def apart(work: Work[Value]) -> Value:
    with in_background(preload=()) as start:
        value: Value = start(work)()
        return value


@contextmanager
def in_background(
    preload: tuple[str, ...] = ("auditkit.recording",),
) -> Iterator[Callable[[Work[Any]], Work[Any]]]:
    """Yield a function that starts the work, and returns one that waits for its value.

    Enter before any slow import: until it is given work, the child imports `preload`.
    """
    if "numpy" in sys.modules:  # a library may have a thread pool, which would not survive a fork
        yield lambda work: work
        return
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    child = forking.Process(target=_serve, args=(theirs, preload))
    child.start()
    theirs.close()
    gc.disable()  # this side only renders and exits
    stop = child.kill

    def start(work: Work[Any]) -> Work[Any]:
        nonlocal stop
        stop = child.terminate  # from here on it may have something to clear away
        with suppress(ConnectionError):  # `wait` says how it ended
            ours.send(work)
        return wait

    def wait() -> Any:
        # A process that the model started can keep the pipe open after the child has died.
        while not ours.poll(_SECONDS_BETWEEN_LOOKS) and child.is_alive():
            pass
        try:
            if not ours.poll():
                raise EOFError
            value = ours.recv()
        except (EOFError, OSError):
            child.join(_SECONDS_TO_STOP)
            raise ChildProcessError(
                f"the process that runs the model ended with status {child.exitcode}"
            ) from None
        if isinstance(value, Exception):
            raise value
        return value

    try:
        yield start
    except BaseException:
        stop()
        raise
    finally:
        child.join(_SECONDS_TO_STOP)
        child.kill()


def _serve(parent: "Connection[Any, Any]", preload: tuple[str, ...]) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        sys.stdin = os.fdopen(0, closefd=False)  # multiprocessing took it away, and `init` prompts
        for module in preload:
            import_module(module)
        value = parent.recv()()
    except InputError as error:
        value = InputError(str(error))
    except OSError as error:
        value = OSError(str(error))
    except KeyboardInterrupt:
        return
    except BaseException as error:
        traceback.print_exc()
        value = ChildProcessError(f"the work was cut short by {type(error).__name__}")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # nothing is left to unwind
    parent.send(value)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
