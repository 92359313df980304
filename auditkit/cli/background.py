"""Do the audit in a child process.

The parent meanwhile loads what rendering needs, on another core. And whatever the user's code or a
plugin does there, even ``os._exit(0)``, only the parent chooses the exit code.
"""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from auditkit.errors import InputError

Value = TypeVar("Value")
_SECONDS_TO_STOP = 3


@contextmanager
def in_background(work: Callable[[], Value]) -> Iterator[Callable[[], Value]]:
    """Start `work`, and yield a function that waits for its value."""
    if "torch" in sys.modules:  # its thread pools do not survive a fork
        yield work
        return
    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)
    child = forking.Process(target=_serve, args=(work, sender))
    child.start()
    sender.close()

    def wait() -> Value:
        try:
            value: Value | Exception = receiver.recv()
        except EOFError:
            child.join()
            raise ChildProcessError(
                f"the audit's process ended with status {child.exitcode}"
            ) from None
        if isinstance(value, Exception):
            raise value
        return value

    try:
        yield wait
    except BaseException:
        child.terminate()
        raise
    finally:
        child.join(_SECONDS_TO_STOP)
        child.kill()


def _serve(work: Callable[[], object], sender: "Connection[Any, Any]") -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        value = work()
    except InputError as error:
        value = InputError(str(error))
    except KeyboardInterrupt:
        return
    except BaseException as error:
        traceback.print_exc()
        value = ChildProcessError(f"the audit stopped with {type(error).__name__}")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # nothing is left to unwind
    sender.send(value)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
