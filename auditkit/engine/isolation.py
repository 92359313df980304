"""The process in which an audit with time limits runs. It reports each step to `limits`."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

from auditkit.engine.journal import Journal
from auditkit.engine.outline import outline_of
from auditkit.engine.progress import Item, Progress
from auditkit.engine.workbench import LOADING
from auditkit.errors import InputError
from auditkit.streams import forgive_lost_output


class _Reporter(Journal, Progress):
    def __init__(self, channel: "Connection[Any, Any]", earlier: Journal) -> None:
        super().__init__(earlier.outline, earlier.finished, earlier.stopped)
        self._channel = channel

    def report(self, kind: str, content: object = None) -> None:
        self._channel.send((kind, content))

    def keep(self, method: str, value: Any) -> None:
        super().keep(method, value)
        self.report("kept", (method, value))

    @contextmanager
    def working_on(self, method: str) -> Iterator[None]:
        self.report("method", method)
        yield
        self.report("method")

    @contextmanager
    def stage(self, label: str) -> Iterator[None]:
        self.report("stage", label)
        yield
        self.report("stage")

    def track(self, items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
        for item in items:
            self.report("advanced")
            yield item


def _serve(channel: "Connection[Any, Any]") -> None:
    forgive_lost_output()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    order, journal = channel.recv()
    reporter = _Reporter(channel, journal)
    try:
        with reporter.stage(LOADING):
            work, recipe = pickle.loads(order)
            bench = recipe.rebuild(reporter)
        reporter.report("loaded", outline_of(bench))
        reporter.report("done", work(bench, reporter))
    except InputError as error:
        reporter.report("refused", str(error))


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, even on kill -9
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
