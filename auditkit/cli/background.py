"""Do the audit in a child process.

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
from typing import Any

from auditkit.errors import InputError

Work = Callable[[], dict[str, bytes]]
"""Gives the files of a dossier."""

_SECONDS_TO_STOP = 3


@contextmanager
def in_background() -> Iterator[Callable[[Work], Work]]:
    """Yield a function that starts the work, and returns one that waits for its value.

    Enter before any slow import: until it is given work, the child imports the engine.
    """
    if "numpy" in sys.modules:  # a library may have a thread pool, which would not survive a fork
        yield lambda work: work
        return
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    child = forking.Process(target=_serve, args=(theirs,))
    child.start()
    theirs.close()
    gc.disable()  # this side only renders and exits
    stop = child.kill

    def start(work: Work) -> Work:
        nonlocal stop
        stop = child.terminate  # from here on it may have something to clear away
        with suppress(ConnectionError):  # `wait` says how it ended
            ours.send(work)
        return wait

    def wait() -> dict[str, bytes]:
        try:
            value: dict[str, bytes] | Exception = ours.recv()
        except (EOFError, ConnectionError):
            child.join()
            raise ChildProcessError(
                f"the audit's process ended with status {child.exitcode}"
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


def _serve(parent: "Connection[Any, Any]") -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        import_module("auditkit.recording")
        value = parent.recv()()
    except InputError as error:
        value = InputError(str(error))
    except KeyboardInterrupt:
        return
    except BaseException as error:
        traceback.print_exc()
        value = ChildProcessError(f"the audit stopped with {type(error).__name__}")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # nothing is left to unwind
    parent.send(value)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
