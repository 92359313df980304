"""The ``auditkit`` command. Each subcommand imports what it needs only when it runs."""

import atexit
import gc
import signal
import sys
import traceback
from types import FrameType
from typing import NoReturn

from auditkit.streams import forgive_lost_output

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


def main() -> NoReturn:
    """Left to itself, Python exits 1 on any error, which here would mean that the model fails."""
    # By default the collector takes a sixth of a short run, sweeping what the libraries import.
    gc.set_threshold(100_000, 10, 10)
    atexit.register(gc.freeze)  # nor is a last sweep needed on the way out
    try:
        signal.signal(signal.SIGTERM, _interrupt)
        forgive_lost_output()
        from auditkit.cli.dispatch import dispatch

        code = dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        code = EXIT_INTERRUPTED
    except BaseException:
        traceback.print_exc()
        code = EXIT_CODES["inconclusive"]
    sys.exit(code)


def _interrupt(_number: int, _frame: FrameType | None) -> NoReturn:
    """A scheduler's stop unwinds like Ctrl-C, so that a half-written folder is removed."""
    raise KeyboardInterrupt
