"""Standard streams that cannot fail, for auditkit's own processes. A log is not worth an audit."""

import io
import os
import select
import sys
from typing import Any


class _Outlet(io.FileIO):
    has_failed = False

    def write(self, content: Any) -> int:
        try:
            while (written := super().write(content)) is None:  # non-blocking, and full
                select.select([], [self], [])
        except OSError:
            self.has_failed = True
            return len(content)
        return written


def forgive_lost_output() -> None:
    """From now on, what cannot be printed is dropped, whoever prints it."""
    # A closed stream's number would go to the next file opened, and libraries would print into it.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    for descriptor, name in [(1, "stdout"), (2, "stderr")]:
        if (stream := getattr(sys, name)) is getattr(sys, f"__{name}__"):
            outlet = _Outlet(descriptor, "w", closefd=False)
            outlet.has_failed = stream is None
            text = io.TextIOWrapper(
                io.BufferedWriter(outlet),
                getattr(stream, "encoding", "utf-8"),
                errors="backslashreplace",
                line_buffering=True,
            )
            setattr(sys, name, text)


def output_was_lost() -> bool:
    sys.stdout.flush()
    outlet = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return isinstance(outlet, _Outlet) and outlet.has_failed
